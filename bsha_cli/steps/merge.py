"""`bsha merge`: join the files that `--part` wrote."""

from collections import Counter
from pathlib import Path

from bsha_cli.common.errors import InputError, UsageError, some
from bsha_cli.declarations.settings import Runtime, Settings
from bsha_cli.formats import PathLike, Space, store
from bsha_cli.jobs import Job, Paths, as_paths


def merge(parts: Paths, out: PathLike, settings: Settings = Settings(), *, runtime: Runtime = Runtime()) -> Path:
    """Write the file that the whole step would have, from all its parts in any order.

    Parameters
    ----------
    parts : Every part.
    out : The file to write, whose path is returned.
    settings : Unused, as this command has none.
    runtime : Threads, memory and the like, which do not change the result.

    Examples
    --------
    >>> api.merge(["part1.h5", "part2.h5"], "posterior.h5")
    """
    if not as_paths(parts):
        raise UsageError("Give the parts to join.")
    with Job("merge", out, settings, runtime, parts=parts) as job:
        files = _in_order([job.open(path, parts=True) for path in as_paths(parts)])
        job.output.guard_file(job.out, store.kind_of(job.out) == files[0].kind)
        job.continue_from(files[0])
        step = job.command.step
        if "piece" in files[0]:
            step.finish(job, Space.from_tree(files[0]["space"]), [file["piece"] for file in files])
        else:
            step.merge(job, files)
    return job.out


def _in_order(files: list[store.Stored]) -> list[store.Stored]:
    for file in files:
        if not file.about["part"]:
            raise InputError(f"{file.path} is a whole result, not a --part. Give only the parts.")
    shares = [Runtime(part=file.about["part"]).share for file in files]
    count = shares[0][1]
    for file, share in zip(files, shares, strict=True):
        if file.about["fingerprint"] != files[0].about["fingerprint"] or share[1] != count:
            raise InputError(
                f"{file.path} and {files[0].path} are not parts of one job: their commands, inputs, settings or "
                "numbers of parts differ. Run them again alike."
            )
    given = Counter(index for index, _ in shares)
    if repeated := [f"{index}/{count}" for index, times in given.items() if times > 1]:
        raise InputError(f"Part {some(repeated)} is given more than once. Give each part once.")
    if missing := [f"{index}/{count}" for index in range(1, count + 1) if index not in given]:
        raise InputError(f"Part {some(missing)} is missing. Run it, and merge again.")
    return [file for _, file in sorted(zip(shares, files, strict=True), key=lambda pair: pair[0])]

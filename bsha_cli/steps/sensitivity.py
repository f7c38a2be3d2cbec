"""`bsha sensitivity`: how the selected voxels change with the priors."""

import filecmp
from pathlib import Path

import numpy as np

from bsha_cli.common.errors import InputError
from bsha_cli.declarations.settings import Runtime, Settings
from bsha_cli.formats import Result
from bsha_cli.formats.files import PathLike, draft_of, publish, target_of
from bsha_cli.formats.seals import BLANK_SEAL, seal
from bsha_cli.formats.tables import write_tsv
from bsha_cli.jobs import Job, Paths, as_paths
from bsha_cli.runtime import log

PRIORS = ("mu1", "mu2", "phi1", "phi2")
_HEADER = (*PRIORS, "n_selected", "n_gained", "n_lost", "dice", "mean_h2_selected")


def sensitivity(
    posteriors: Paths, out: PathLike, settings: Settings = Settings(), *, runtime: Runtime = Runtime()
) -> Path:
    """Tabulate each posterior's selected voxels against the first one's.

    Parameters
    ----------
    posteriors : Outputs of `bsha sample`; the first is the baseline.
    out : The file to write, whose path is returned.
    settings : Unused, as this command has none.
    runtime : Threads, memory and the like, which do not change the result.

    Examples
    --------
    >>> api.sensitivity(["default.h5", "sparser.h5"], "sensitivity.tsv")
    """
    with Job("sensitivity", out, settings, runtime, posteriors=posteriors) as job:
        job.output.guard_text(job.out.is_file() and _starts_with(job.out, "\t".join(_HEADER).encode()))
        results = [Result.read(job.open(path, "posterior")) for path in as_paths(posteriors)]
        baseline, rows = results[0].selected, []
        for path, result in zip(as_paths(posteriors), results, strict=True):
            if not np.array_equal(result.space.places, results[0].space.places):
                raise InputError(f"{path} has other voxels than the first posterior. Sample one projected file.")
            selected = result.selected
            count, gained, lost = (int(each.sum()) for each in (selected, selected & ~baseline, baseline & ~selected))
            dice = 1 - (gained + lost) / max(count + int(baseline.sum()), 1)
            mean = float(result.maps["h2"][selected].mean()) if count else None
            rows.append([*(result.step.settings[name] for name in PRIORS), count, gained, lost, dice, mean])
            priors = ", ".join(f"{name} = {result.step.settings[name]:g}" for name in PRIORS)
            log.info(f"{priors}: {count:,} voxels, {gained:,} gained and {lost:,} lost (Dice {dice:.2f}).")
        with draft_of(target_of(job.out)) as draft:
            write_tsv(draft, [*_HEADER, "seal"], ([*row, BLANK_SEAL] for row in rows))
            seal(draft)
            if not (job.out.exists() and filecmp.cmp(draft, job.out, shallow=False)):
                publish(draft, target_of(job.out))
    return job.out


def _starts_with(path: Path, text: bytes) -> bool:
    with path.open("rb") as file:
        return file.read(len(text)) == text

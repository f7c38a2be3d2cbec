"""Outputs of many files. `summary.json` lists them and is written last, so it is Make's target."""

import json
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from bsha_cli.common.errors import InputError
from bsha_cli.formats.files import draft_of, target_of
from bsha_cli.formats.seals import BLANK_SEAL, checksum, edited, seal, seal_is_broken
from bsha_cli.formats.store import FORMAT_VERSION, Step, to_json

SUMMARY = "summary.json"
_BEING_REPLACED = ".summary.json.replaced"
Summary = dict[str, Any]


def read_summary(folder: Path, name: str = SUMMARY) -> Summary:
    """The summary of one of our folders; empty for any other."""
    with suppress(OSError, ValueError):
        summary = json.loads((folder / name).read_text("utf-8"))
        if isinstance(summary, dict) and {"format_version", "files", "fingerprint"} <= set(summary):
            return summary
    return {}


def history_summary(history: list[Step]) -> Summary:
    """Every step's warnings, settings and losses."""
    kept = ("command", "settings", "losses", "versions")
    return {
        "cautions": list(dict.fromkeys(caution for step in history for caution in step.cautions)),
        "history": [{name: getattr(step, name) for name in kept} for step in history],
    }


def own_files(folder: Path, summary: Summary) -> dict[Path, bool]:
    """The files of an earlier output that are still there, and whether each is as it was written.

    Format version 1 has no checksums. There, a file newer than the summary has been edited.
    """
    paths = {name: folder / name for name in summary.get("files", ())}
    paths = {n: p for n, p in paths.items() if p.is_file() and p.parent.resolve().is_relative_to(folder.resolve())}
    if "checksums" in summary:
        found = {path: checksum(path) in summary["checksums"].get(name, "").split() for name, path in paths.items()}
    else:
        written = (folder / SUMMARY).stat().st_mtime + 2 if (folder / SUMMARY).exists() else float("inf")
        found = {path: path.stat().st_mtime <= written for path in paths.values()}
    return found | {path: not seal_is_broken(path) for path in [folder / SUMMARY] if summary and path.exists()}


@contextmanager
def folder_output(out: Path, summary: Summary, force: bool, refuse_input: Callable[[Path], None]) -> Iterator[Path]:
    """A folder to fill, whose files then replace an earlier output's. Other files in `out` are left alone."""
    if out.exists() and not out.is_dir():
        raise InputError(f"{out} is a file, and a folder is to be written. Choose another name.")
    earlier = read_summary(out) or read_summary(out, _BEING_REPLACED)
    earlier = earlier if earlier.get("command") == summary["command"] else {}
    if earlier and earlier.get("kind") != summary.get("kind") and not force:
        raise InputError(
            f"{out} holds the maps of another kind of result ({earlier['kind']}). Say --force to replace them."
        )
    ours = own_files(out, earlier)
    for path, intact in ours.items():
        refuse_input(path)
        if not (intact or force):
            raise edited(path)
    with draft_of(out / "new" if out.is_dir() else target_of(out)) as draft:
        draft.mkdir()
        yield draft
        files = sorted(path.relative_to(draft).as_posix() for path in draft.rglob("*") if path.is_file())
        listing = {"files": files, "checksums": {name: checksum(draft / name) for name in files}, "seal": BLANK_SEAL}
        text = to_json({**summary, "format_version": FORMAT_VERSION, **listing}, indent=1)
        (draft / SUMMARY).write_text(text + "\n", "utf-8")
        seal(draft / SUMMARY)
        if not out.is_dir():
            draft.rename(target_of(out))
            return
        for path in (out / name for name in (*files, SUMMARY)):
            refuse_input(path)
            if path.is_dir() or (path.exists() and path not in ours and not force):
                remedy = "Move it." if path.is_dir() else "Say --force to replace it."
                raise InputError(f"{path} is not from an earlier `bsha {summary['command']}`. {remedy}")
        _move_in(draft, out, list(ours))


def _move_in(draft: Path, out: Path, ours: list[Path]) -> None:
    # From here until the summary is back, a kill leaves a folder that is plainly unfinished, and still ours.
    new = read_summary(draft)
    old = {path.relative_to(out).as_posix(): checksum(path) for path in ours if path != out / SUMMARY}
    either = {name: f"{old.get(name, '')} {new['checksums'].get(name, '')}" for name in {*old, *new["files"]}}
    (draft / _BEING_REPLACED).write_text(to_json({**new, "files": sorted(either), "checksums": either}), "utf-8")
    (draft / _BEING_REPLACED).replace(out / _BEING_REPLACED)
    (out / SUMMARY).unlink(missing_ok=True)
    for name in set(old).difference(new["files"]):
        (out / name).unlink(missing_ok=True)
    for name in (*new["files"], SUMMARY):
        (out / name).parent.mkdir(exist_ok=True)
        (draft / name).replace(out / name)
    (out / _BEING_REPLACED).unlink()

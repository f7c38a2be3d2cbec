"""Outputs of many files. `summary.json` lists them and is written last, so it is Make's target."""

import json
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from bsha_cli.errors import InputError
from bsha_cli.formats.files import draft_of
from bsha_cli.formats.store import FORMAT_VERSION, to_json

SUMMARY = "summary.json"
_BEING_REPLACED = ".summary.json.replaced"


def read_summary(folder: Path, name: str = SUMMARY) -> dict[str, Any]:
    """The summary of one of our folders; empty for any other."""
    with suppress(OSError, ValueError):
        summary = json.loads((folder / name).read_text("utf-8"))
        if isinstance(summary, dict) and {"format_version", "files", "fingerprint"} <= set(summary):
            return summary
    return {}


def history_summary(history: list[dict[str, Any]]) -> dict[str, Any]:
    """Every step's warnings, settings and losses. Paths are left out, as they may hold people's IDs."""
    return {
        "cautions": list(dict.fromkeys(caution for step in history for caution in step["cautions"])),
        "history": [{name: step[name] for name in ("command", "settings", "losses", "versions")} for step in history],
    }


@contextmanager
def folder_output(out: Path, summary: dict[str, Any], force: bool) -> Iterator[Path]:
    """A folder to fill, whose files then replace an earlier output's. Other files in `out` are left alone."""
    if out.exists() and not out.is_dir():
        raise InputError(f"{out} is a file, and a folder is to be written. Choose another name.")
    with draft_of(out / "new" if out.is_dir() else out) as draft:
        draft.mkdir()
        yield draft
        files = sorted(path.relative_to(draft).as_posix() for path in draft.rglob("*") if path.is_file())
        text = to_json({**summary, "format_version": FORMAT_VERSION, "files": files}, indent=1)
        (draft / SUMMARY).write_text(text + "\n", "utf-8")
        if out.is_dir():
            _move_in(draft, out, files, summary, force)
        else:
            draft.rename(out)


def _move_in(draft: Path, out: Path, files: list[str], summary: dict[str, Any], force: bool) -> None:
    earlier = read_summary(out) or read_summary(out, _BEING_REPLACED)
    command = summary["command"]
    ours = {*earlier["files"], SUMMARY} if earlier.get("command") == command else set()
    if ours and earlier.get("kind") != summary.get("kind") and not force:
        raise InputError(
            f"{out} holds the maps of another kind of result ({earlier['kind']}). Say --force to replace them."
        )
    for name in (*files, SUMMARY):
        if (out / name).exists() and name not in ours and not force:
            raise InputError(f"{out / name} is not from an earlier `bsha {command}`. Say --force to replace it.")
    # From here until the summary is back, a kill leaves a folder that is plainly unfinished, and still ours.
    claim = {**read_summary(draft), "files": sorted({*files, *ours})}
    (draft / _BEING_REPLACED).write_text(to_json(claim), "utf-8")
    (draft / _BEING_REPLACED).replace(out / _BEING_REPLACED)
    (out / SUMMARY).unlink(missing_ok=True)
    for name in ours.difference(files):
        if (out / name).parent.resolve().is_relative_to(out.resolve()):
            (out / name).unlink(missing_ok=True)
    for name in (*files, SUMMARY):
        (out / name).parent.mkdir(exist_ok=True)
        (draft / name).replace(out / name)
    (out / _BEING_REPLACED).unlink()

"""What a step reads, and the fingerprint that says whether its output is still current."""

import hashlib
import os
import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path
from typing import Any

from bsha_cli import __version__
from bsha_cli.common.errors import InputError
from bsha_cli.declarations.commands import COMMANDS
from bsha_cli.declarations.settings import Runtime, Settings
from bsha_cli.formats import imagelists, store
from bsha_cli.formats.files import PathLike, require_file, with_suffix
from bsha_cli.formats.folders import own_files, read_summary
from bsha_cli.formats.grm import GCTA_SUFFIXES, OutsideGrm
from bsha_cli.formats.plink import find_filesets
from bsha_cli.formats.seals import checksum, seal_is_broken
from bsha_cli.runtime import pmap

Paths = PathLike | Sequence[PathLike] | None
Input = dict[str, Any]
_PAIRED = {".img": ".hdr", ".hdr": ".img"}
_REPORT_MARK = re.compile(r'<meta name="bsha-fingerprint" content="(\w+)">')


def as_paths(given: Paths) -> list[Path]:
    """None, one path or several, as a list."""
    return [Path(given)] if isinstance(given, str | os.PathLike) else [Path(each) for each in given or ()]


def digest(*things: Any) -> str:
    return hashlib.sha256(store.to_json(things).encode()).hexdigest()[:32]


def files_read(command: str, paths: Mapping[str, Paths], settings: Settings) -> list[tuple[str, Path | None]]:
    """Each file that a step reads, with its role. A word that stands for a file has a role alone."""
    found: list[tuple[str, Path | None]] = []
    for each in COMMANDS[command].inputs:
        for path in as_paths(paths.get(each.name)) if each.read else ():
            if str(path).lower() in each.words:
                found.append((f"{each.key} {path}", None))
            elif each.name in ("bfile", "pfile"):
                filesets = find_filesets([path], "bed" if each.name == "bfile" else "pgen")
                found += [(each.key, file) for fileset in filesets for file in fileset.files]
            elif each.name == "import_":
                found += [(each.key, file) for file in OutsideGrm.find(path).files]
            elif each.name == "pattern":
                people, files = imagelists.from_pattern(path)
                found += [(f"image {name}", file) for name, own in zip(people.iid, files, strict=True) for file in own]
            else:
                found.append((each.key, path))
                if each.name == "list_":
                    _, files = imagelists.from_list(path, vars(settings)["id_column"], vars(settings)["where"])
                    found += [("image", file) for own in files for file in own]
    pairs = [(role, path.with_suffix(_PAIRED[path.suffix])) for role, path in found if path and path.suffix in _PAIRED]
    return found + pairs


def files_to_spare(command: str, paths: Mapping[str, Paths], settings: Settings) -> list[Path]:
    return [path for _, path in files_read(command, paths, settings) if path] + as_paths(paths.get("reuse"))


def describe(role: str, path: Path | None, known: Mapping[str, Input]) -> Input:
    """A file's checksum, which is `known` already where its stamp has not changed.

    A size and a time can be copied to another file, but its inode and the time at which that changed cannot.
    """
    if path is None:
        return {"role": role, "checksum": None}
    status = require_file(path).stat()
    stamp = [status.st_size, status.st_mtime_ns, status.st_ctime_ns, status.st_ino]
    record = {"role": role, "path": str(path.absolute()), "stamp": stamp}
    if (earlier := known.get(str(path.absolute()), {})).get("stamp") == stamp:
        return {**record, "checksum": earlier["checksum"]}
    if path.suffix not in (".gz", ".bed", ".nii") and store.kind_of(path):
        with store.Stored(path, parts=True) as file:
            return {**record, "checksum": file.about["fingerprint"]}
    return {**record, "checksum": checksum(path)}


def export_checksums(prefix: Path) -> str:
    """Of the files of `grm --gcta`."""
    return " ".join(checksum(path) for suffix in GCTA_SUFFIXES if (path := with_suffix(prefix, suffix)).is_file())


def describe_all(
    command: str, paths: Mapping[str, Paths], settings: Settings, known: Sequence[Input] = ()
) -> list[Input]:
    by_path = {each["path"]: each for each in known if "path" in each}
    return pmap(lambda file: describe(*file, by_path), files_read(command, paths, settings))


def fingerprint(command: str, settings: Settings, inputs: Sequence[Input]) -> str:
    """The same for the same work, wherever the files lie and however it is split."""
    return digest(__version__, command, asdict(settings), [(each["role"], each["checksum"]) for each in inputs])


def record_of(out: Path) -> dict[str, Any]:
    """What an earlier output says of itself: its `fingerprint`, and perhaps its `inputs` and `part`."""
    with suppress(InputError, OSError):
        if out.is_dir():
            summary = read_summary(out)
            return summary if all((out / name).exists() for name in summary.get("files", ())) else {}
        if store.kind_of(out):
            with store.Stored(out, parts=True) as file:
                return {**file.about, **file["provenance"], "exported": file.file.attrs.get("exported")}
        with out.open(encoding="utf-8", errors="replace") as page:
            if found := _REPORT_MARK.search(page.read(2000)):
                return {"fingerprint": found[1]}
    return {}


def _was_edited(out: Path, record: dict[str, Any]) -> bool:
    return not all(own_files(out, record).values()) if out.is_dir() else not store.kind_of(out) and seal_is_broken(out)


def is_current(command: str, out: Path, settings: Settings, paths: Mapping[str, Paths], runtime: Runtime) -> bool:
    """Whether `out` is what this step would write now. The user's edits to it stand, unless `force` is given."""
    record = record_of(out)
    if not record or record.get("part") != runtime.part:
        return False
    if any(record.get("exported") != export_checksums(prefix) for prefix in as_paths(paths.get("gcta"))):
        return False
    if runtime.force and _was_edited(out, record):
        return False
    inputs = describe_all(command, paths, settings, record.get("inputs", ()))
    return bool(record["fingerprint"] == fingerprint(command, settings, inputs))

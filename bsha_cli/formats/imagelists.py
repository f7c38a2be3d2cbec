"""Whose image is which: a list of paths, or a pattern."""

import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from pathlib import Path

from bsha_cli.common.errors import InputError, some
from bsha_cli.formats.cells import read_cells
from bsha_cli.formats.files import match_pattern, require_field
from bsha_cli.formats.layouts import MISSING
from bsha_cli.formats.people import People
from bsha_cli.formats.tables import read_tables
from bsha_cli.runtime import log

_IMAGE_ENDINGS = (".nii", ".nii.gz", ".img", ".hdr", ".img.gz", ".hdr.gz", ".mgh", ".mgz", ".gii", ".gii.gz")
_FREESURFER_FILE = re.compile(r"(^|[/._])[lr]h[._][^/]+$")
_ADNI_ID = re.compile(r"\d{3}_S_\d{4,}")
_VISIT = re.compile(
    r"(ses|run|acq|rec|task|space|desc|visit|session|wave|tp|time|v|m)-?\d|[a-z]+-|bl$|(19|20)\d\d-?[01]\d-?[0-3]\d",
    re.IGNORECASE,
)
# Each person's file, or two for the hemispheres.
ImageFiles = tuple[People, list[tuple[Path, ...]]]


def _is_image(cell: str) -> bool:
    return cell.lower().endswith(_IMAGE_ENDINGS) or _FREESURFER_FILE.search(cell) is not None


def from_list(path: Path, id_columns: Sequence[str], where: Sequence[str] = ()) -> ImageFiles:
    """A relative path is taken from the list's own folder or, where no file is there, from the working one."""
    width = max(sum(map(_is_image, row)) for row in read_cells(path).head) or 1
    (table,) = read_tables([path], id_columns, where, values=width)
    columns = [cells for cells in table.columns.values() if any(map(_is_image, cells))]
    if not 1 <= len(columns) <= 2:
        raise InputError(f"{path} needs one column of image paths, or two for hemispheres, and has {len(columns)}.")
    rows = list(zip(*columns, strict=True))
    kept = [row for row, cells in enumerate(rows) if MISSING.isdisjoint(map(str.casefold, cells))]
    if len(kept) < len(rows):
        log.info(f"{path} gives no image for {len(rows) - len(kept):,} people.")
    files = [tuple(Path(cell).expanduser() for cell in rows[row]) for row in kept]
    beside = [tuple(path.parent / each for each in own) for own in files]
    if any(own[0].exists() for own in beside) or not any(own[0].exists() for own in files):
        files = beside
    owners = defaultdict(list)
    for row, own in zip(kept, files, strict=True):
        owners[own[0]].append(table.people.iid[row])
    for file, names in owners.items():
        if len(names) > 1:
            raise InputError(f"{path} gives the same image, {file}, to {some(names)}. Mend the list.")
    return table.people[kept], files


def _whole_ids(pattern: str, matches: list[tuple[dict[str, str], Path]], each: int) -> list[str]:
    """In `{id}_*`, an ID that holds underscores could end at any of them. It ends once all the people differ."""
    shortest = [fields["id"] for fields, _ in matches]
    if not (joint := re.search(r"\{id\}([-_.])\*", pattern)):
        return shortest
    longest = [fields["id"] for fields, _ in match_pattern(pattern, "id", "hemi", greedy=True)]
    if all(adni := [_ADNI_ID.match(name) for name in longest]):
        return [found[0] for found in adni if found]
    if sum(times == each for times in Counter(shortest).values()) > 0.75 * len(set(shortest)):
        return shortest  # any who repeat have several visits
    parts = [name.split(joint[1]) for name in longest]
    for count in range(1, max(map(len, parts)) + 1):
        if any(_VISIT.match(part) for own in parts for part in own[1:count]):
            break
        names = [joint[1].join(own[:count]) for own in parts]
        if max(Counter(names).values()) == each:
            return names
    return shortest


def from_pattern(pattern: Path) -> ImageFiles:
    require_field(str(pattern), "id", "sub-{id}_gm.nii.gz")
    matches, each = match_pattern(str(pattern), "id", "hemi"), 2 if "{hemi}" in str(pattern) else 1
    if not matches:
        raise InputError(f"No file matches {pattern}. Quote the pattern, and check the folder.")
    files = defaultdict(list)
    for name, (_, path) in zip(_whole_ids(str(pattern), matches, each), matches, strict=True):
        files[name].append(path)
    for name, own in files.items():
        if len(own) != each:
            raise InputError(f"{pattern} matches {some(own)} for {name!r}, who needs {each}. Narrow the pattern.")
    return People.of(list(files), None, pattern), [tuple(own) for own in files.values()]

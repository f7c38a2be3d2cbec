"""`--keep` and `--remove`: lists that choose people."""

import re
from collections.abc import Callable, Sequence
from itertools import takewhile
from pathlib import Path

import numpy as np

from bsha_cli.common.arrays import Array
from bsha_cli.common.errors import InputError, some
from bsha_cli.formats.cells import read_cells
from bsha_cli.formats.files import PathLike
from bsha_cli.formats.layouts import Layout
from bsha_cli.formats.people import People
from bsha_cli.formats.tables import ids_of
from bsha_cli.runtime import log

_FAM_WIDTH = 6


def listed(
    people: People,
    keep: PathLike | None,
    remove: PathLike | None,
    id_columns: Sequence[str],
    caution: Callable[[str], None],
) -> list[tuple[Array, str]]:
    """For each list that is given, the mask of the `people` whom it allows, and why the others are lost."""
    allowed = []
    if keep:
        if not len(wanted := _read(Path(keep), id_columns, people)):
            raise InputError(f"{keep} lists nobody, so --keep would leave nobody.")
        rows = wanted.match(people)
        _name_absent(np.delete(wanted.iid, rows[rows >= 0]), wanted, people)
        allowed.append((rows >= 0, "they are not in --keep"))
    if remove and len(unwanted := _read(Path(remove), id_columns, people)):
        found = people.find(unwanted)
        people.refuse_lost_zeros(unwanted, found, tolerated=0)
        _name_absent(unwanted.iid[found < 0], unwanted, people)
        if np.all(found < 0):
            caution("Nobody in --remove is in the study, so nobody was removed.")
        allowed.append((~np.isin(np.arange(len(people)), found), "they are in --remove"))
    return allowed


def _name_absent(absent: Array, asked: People, people: People) -> None:
    if len(absent):
        log.info(
            f"{len(absent):,} of the {len(asked):,} in {asked.source} are not in {people.source}: {some(absent, 20)}."
        )


def _read(path: Path, id_columns: Sequence[str], study: People) -> People:
    """A table, PLINK's FID and IID, or IDs as typed. Which of the last two it is, the `study`'s own IDs tell."""
    cells = read_cells(path, comments=True, may_be_empty=True)
    layout, names = Layout.find(cells, id_columns), set(study.iid.tolist())
    if layout and len(cells.head) > layout.start and len(list(filter(None, layout.header))) > 1:
        return ids_of(cells, id_columns, repeats=True)
    numbered = all(re.search(r"\d", name) for name in names)
    rows = []
    for row in cells.rows[layout.start if layout else 0 :]:
        words = [word for cell in row for word in ([cell] if cell in names else re.split(r"[\s,;]+", cell)) if word]
        if words and not words[0].startswith("#"):  # where IDs have digits, a plain word after one starts a note
            rows.append(words[:1] + list(takewhile(lambda word: not numbered or re.search(r"\d", word), words[1:])))
    known = set(study.pairs) if any(study.fid) else set()
    if rows and all(len(row) > 1 for row in rows):
        first, second = (_share_known([row[place] for row in rows], study) for place in (0, 1))
        paired = np.mean([row[0] in (row[1], "0") or (row[0], row[1]) in known for row in rows])
        as_plink = len(rows) > 1 and len(set(map(len, rows))) == 1 and second > 0.5 > first
        if paired >= 0.5 or as_plink or (second > first == 0 and _are_plinks(rows)):
            fid, iid = zip(*dict.fromkeys((row[0], row[1]) for row in rows), strict=True)
            return People.of(iid, fid, path)
        if len(rows) > 1 and min(first, second) > 0.5 and all(len(row) in (2, _FAM_WIDTH) for row in rows):
            raise InputError(
                f"{path} has two IDs on a line, as in {' '.join(rows[0][:2])!r}, and both are people of the study. "
                "If they are a family and a person, head the columns FID and IID. Otherwise put one ID on a line."
            )
        if len(rows) > 1 and not _share_known([word for row in rows for word in row[1:]], study):
            rows = [row[:1] for row in rows]  # each with a note beside it
    return People.of(list(dict.fromkeys(word for row in rows for word in row)), None, path)


def _share_known(names: list[str], study: People) -> float:
    distinct = list(dict.fromkeys(names))
    everybody = People(np.unique(study.iid), np.full(len(set(study.iid)), ""), study.source)
    return float(np.mean(everybody.find(People.of(distinct, None, ""), quietly=True) >= 0))


def _are_plinks(rows: list[list[str]]) -> bool:
    """FID and IID, or a .fam with its code for sex."""
    return all(len(row) == 2 or (len(row) == _FAM_WIDTH and row[4] in ("0", "1", "2")) for row in rows)

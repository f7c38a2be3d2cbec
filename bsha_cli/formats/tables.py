"""Tables with a row for each person: their IDs, and their columns as numbers or labels."""

import csv
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from functools import cached_property
from itertools import islice
from pathlib import Path
from unicodedata import normalize

import numpy as np

from bsha_cli.common.arrays import Array
from bsha_cli.common.errors import Advice, InputError, some
from bsha_cli.formats.cells import Cells, Row, read_cells
from bsha_cli.formats.codes import is_plinks_missing, missing_codes
from bsha_cli.formats.layouts import MISSING, Layout, has_column, is_number, simplified
from bsha_cli.formats.people import People
from bsha_cli.runtime import log
from bsha_cli.runtime.limits import MAX_PEOPLE, require_at_most

_THOUSANDS = re.compile(r"[-+]?[1-9]\d{0,2}[.,]\d{3}")
_LOOKS_NUMERIC = re.compile(r"[-+(<>~'$€£]?\s?\d[\d.,'\s]*[%)€-]?")
_NOT_IN_NUMBERS = re.compile(r"[^-+.,0-9eE]")
IDS_ALONE = ("\0 no column has this name",)  # as `only`
_CELLS_IN_BATCH = 200_000
# Told of the rows, columns and bytes held so far, and the share of the file that is read. It may refuse to go on.
Watch = Callable[[int, int, int, float], None]


def _label(cell: str) -> str:
    label = " ".join(normalize("NFKC", cell).casefold().split())
    if re.fullmatch(r"-?\d+[.,]0*", label):
        return label.rstrip("0")[:-1]
    return "" if label in MISSING else label


def matching(names: Sequence[str], patterns: Iterable[str]) -> list[str]:
    """The `names` that `patterns` mean, whatever their case or punctuation. * and ? are wild."""
    found: list[str] = []
    for pattern in patterns:
        if pattern in names:
            found.append(pattern)
        elif {"*", "?"} & set(pattern):
            found += [name for name in names if fnmatchcase(name.casefold(), pattern.casefold().replace("[", "[[]"))]
        else:
            found += [name for name in names if simplified(name) == simplified(pattern)][:1]
    return list(dict.fromkeys(found))


class Columns(Mapping[str, list[str]]):
    """Each column's cells. They are held as a few long strings, as a string for each takes eight times the room."""

    def __init__(self, path: Path, names: list[str], pieces: Mapping[str, list[str]]) -> None:
        self._path, self._counts, self._pieces = path, Counter(names), pieces

    def __getitem__(self, name: str) -> list[str]:
        if self._counts[name] > 1:
            raise InputError(f"{self._path} has more than one column named {name!r}. Rename or remove one.")
        return [cell.strip() for piece in self._pieces[name] for cell in piece.split("\0")]

    def __contains__(self, name: object) -> bool:
        return name in self._counts

    def __iter__(self) -> Iterator[str]:
        return iter(self._counts)

    def __len__(self) -> int:
        return len(self._counts)


@dataclass(frozen=True)
class Table:
    """`columns` holds the text of every column but the IDs. In `plink` tables, -9 may be missing too.

    Its rows are those of the file that are `chosen` by the `conditions` of `--where`.
    """

    cells: Cells
    people: People
    columns: Columns
    lines: Array
    plink: bool
    conditions: tuple[str, ...]
    chosen: Array

    @property
    def path(self) -> Path:
        return self.cells.path

    def named(self, *names: str) -> str | None:
        """The first of `names` that is a column here."""
        return next(iter(self.matching(names)), None)

    def matching(self, patterns: Iterable[str]) -> list[str]:
        return matching(list(self.columns), patterns)

    def labels(self, name: str) -> Array:
        """A column's text without regard to case or spacing; missing values are empty."""
        cells = self.columns[name]
        folded = {cell: _label(cell) for cell in set(cells)}
        folded |= {cell: "" for cell, label in folded.items() if self.plink and label == "-9"}
        return np.array([folded[cell] for cell in cells], str)

    def numbers(self, name: str) -> Array | None:
        """A column's values with NaN for missing ones, or None where it holds labels."""
        cells = self.columns[name]
        present = [row for row, cell in enumerate(cells) if cell.casefold() not in MISSING]
        text = [cells[row].replace("−", "-") for row in present]
        values = np.full(len(cells), np.nan)
        try:
            if _NOT_IN_NUMBERS.search("".join(text)):
                raise ValueError
            values[present] = [float(cell.replace(",", ".")) for cell in text]
        except ValueError:
            odd = [row for row, cell in zip(present, text, strict=True) if not (cell.isascii() and is_number(cell))]
            # "1", "2" and "3T" may be labels, but a column of measurements with a slip in it is not.
            if len(present) - sum(not _LOOKS_NUMERIC.fullmatch(cells[row]) for row in odd) <= len(present) / 2:
                return None
            raise InputError(
                f"{self.path}, line {self.lines[odd[0]]}: {cells[odd[0]]!r} in the numeric column {name!r} is "
                "not a plain number. Mend it or leave it empty.",
                Advice("--categorical", "If the column holds labels, name it in --categorical.", repeats=True),
            ) from None
        self._refuse_ambiguous(name, text)
        if np.isinf(values).any():
            raise InputError(f"{self.path}: the column {name!r} has a number too large to hold.")
        if self.plink and np.any(values == -9) and is_plinks_missing(values[present], text):
            values[values == -9] = np.nan
        return values

    @cached_property
    def _decimal_marks(self) -> set[str]:
        """The marks that are plainly decimal in some column of the first rows. One stray cell shows nothing."""
        marked = (
            (place, cell) for row in self.cells.head for place, cell in enumerate(row) if "," in cell or "." in cell
        )
        marks = Counter(
            (place, "," if "," in cell else ".")
            for place, cell in marked
            if is_number(cell) and not _THOUSANDS.fullmatch(cell)
        )
        return {mark for (_, mark), count in marks.items() if count > (len(self.cells.head) > 10)}

    def _refuse_ambiguous(self, name: str, text: list[str]) -> None:
        """1,234 is a thousand times more in some countries than in others."""
        with_comma = [cell for cell in text if "," in cell]
        with_point = [cell for cell in text if "." in cell]
        doubtful = with_comma if with_comma and with_point else []
        if with_comma and all(map(_THOUSANDS.fullmatch, with_comma)):
            marks = self._decimal_marks
            doubtful = doubtful if marks == {","} or (self.cells.separator == ";" and not marks) else with_comma
        elif with_point and all(map(_THOUSANDS.fullmatch, with_point)) and "," in self._decimal_marks:
            doubtful = with_point
        if doubtful:
            raise InputError(
                f"{self.path}: in the column {name!r}, the mark in {doubtful[0]!r} could be a decimal mark or "
                "could separate thousands. Save the table with decimal points and no thousands separators."
            )


def without_codes(table: Table, name: str, values: Array) -> Array:
    """A column's `values`, with NaN for codes such as -9999."""
    if (coded := missing_codes(values)).any():
        codes = ", ".join(f"{code:.12g}" for code in np.unique(values[coded]))
        log.info(f"In the column {name!r} of {table.path}, {codes} is read as missing ({coded.sum():,} times).")
    return np.where(coded, np.nan, values)


def read_tables(
    paths: Sequence[Path | Cells],
    id_columns: Sequence[str] = (),
    where: Sequence[str] = (),
    only: Sequence[str] = (),
    values: int | None = None,
    watch: Watch | None = None,
) -> list[Table]:
    """Tables that between them have each of the `id_columns` and each column of `where`. See `table_of`."""
    opened = [read_cells(each) if isinstance(each, Path) else each for each in paths]
    for flag, name in [("--id-column", name) for name in id_columns] + [
        ("--where", c.partition("=")[0]) for c in where
    ]:
        if not any(has_column(cells, name) for cells in opened):
            if not opened:
                raise InputError(f"{flag} names the column {name!r}, but no table is given.")
            header = max(opened[0].head[:5], key=len)
            names = " or ".join(str(cells.path) for cells in opened)
            raise InputError(f"{names} has no column {name!r} ({flag}). It has {some(header, 20)}.")
    return [table_of(cells, id_columns, where, only, values, watch=watch) for cells in opened]


def table_of(
    cells: Cells,
    id_columns: Sequence[str] = (),
    where: Sequence[str] = (),
    only: Sequence[str] = (),
    values: int | None = None,
    repeats: bool = False,
    watch: Watch | None = None,
) -> Table:
    """A table with a header, or without one as `Layout.assume` reads it.

    It has the rows that meet those conditions of `where` whose columns are here. If `only` names columns, no
    other is kept. With `repeats`, a person may have several rows, and the first counts.
    """
    path = cells.path
    layout = Layout.find(cells, id_columns) or Layout.assume(cells, id_columns, values)
    if not (where or repeats) and cells.length > 2 * MAX_PEOPLE + 100:  # rows may have blank lines between them
        require_at_most(cells.length, MAX_PEOPLE, "lines", path)
    header, id_places = layout.header, [layout.iid, *([] if layout.fid is None else [layout.fid])]
    if header.count(header[layout.iid]) > 1:
        raise InputError(f"{path} has more than one column named {header[layout.iid]!r}. Rename or remove one.")
    names = _names(cells, layout)
    wanted = set(matching(list(names.values()), only) if only else names.values())
    places = [place for place, name in names.items() if name in wanted]
    choice = _Choice(path, header, where)
    if any(simplified(each.partition("=")[0]) == simplified(header[layout.iid]) for each in where):
        raise InputError(  # settings are copied into results, which hold no IDs
            f"--where cannot choose by {header[layout.iid]}, the ID column of {path}.",
            Advice("--keep", "List the people in a file for --keep."),
        )
    lines, pieces = _gather(cells, layout, choice, id_places + places, watch)
    iid, *fid = ([cell.strip() for piece in own for cell in piece.split("\0")] for own in pieces[: len(id_places)])
    if "" in iid:
        raise InputError(f"{path}, line {lines[iid.index('')]}: this row has no ID. Mend or remove it.")
    source = f"{path} (no header, so read as {' '.join(header[:2])} …)" if layout.assumed and values is None else path
    if repeats:
        iid, *fid = map(list, zip(*dict.fromkeys(zip(iid, *fid, strict=True)), strict=True))
    people = People.of(iid, fid[0] if fid else None, source)
    held = dict(zip((names[place] for place in places), pieces[len(id_places) :], strict=True))
    plink = bool(fid) or simplified(header[layout.iid]) == "iid"
    columns = Columns(path, list(names.values()), held)
    return Table(cells, people, columns, np.array(lines), plink, choice.conditions, np.array(choice.chosen))


def _names(cells: Cells, layout: Layout) -> dict[int, str]:
    """The columns of values, by place. A first one with no name is the row numbers that R and pandas add."""
    filled = {place for row in cells.head[layout.start :] for place, cell in enumerate(row) if cell}
    return {
        place: name or f"column{place + 1}"
        for place, name in enumerate(layout.header)
        if place not in (layout.iid, layout.fid) and name != "#" and (name or (place > 0 and place in filled))
    }


class _Choice:
    """Which rows meet the conditions of `--where` that apply to a table. Values for one column are alternatives."""

    def __init__(self, path: Path, header: list[str], where: Sequence[str]) -> None:
        self._path, self._header = path, header
        self._texts: dict[int, list[str]] = {}
        simple = [simplified(name) for name in header]
        for column, _, text in (each.partition("=") for each in where):
            if simplified(column) in simple:
                self._texts.setdefault(simple.index(simplified(column)), []).append(text)
        self.conditions = tuple(f"{header[place]}={','.join(texts)}" for place, texts in self._texts.items())
        self._wanted = {
            place: {_label(value) for text in texts for value in (text, *text.split(","))}
            for place, texts in self._texts.items()
        }
        self._held: dict[int, dict[str, str]] = {place: {} for place in self._texts}
        self.chosen: list[bool] = []

    def takes(self, row: list[str]) -> bool:
        taken = True
        for place, held in self._held.items():
            if (label := held.get(row[place])) is None:
                label = held[row[place]] = _label(row[place])
            taken &= label in self._wanted[place]
        self.chosen.append(taken)
        return taken

    def check(self) -> None:
        """A value that no row has is a slip."""
        if not self.chosen:
            raise InputError(f"{self._path} has a header but no rows.")
        for place, texts in self._texts.items():
            held = set(self._held[place].values())
            if absent := [
                v for text in texts if _label(text) not in held for v in text.split(",") if _label(v) not in held
            ]:
                raise InputError(
                    f"No row of {self._path} has {self._header[place]} = {some(absent)} (--where). "
                    f"It has {some(self._held[place], 10)}."
                )
        if not any(self.chosen):
            raise InputError(f"No row of {self._path} has {' and '.join(self.conditions)} (--where).")
        if self.conditions:
            log.info(f"--where keeps {sum(self.chosen):,} of the {len(self.chosen):,} rows of {self._path}.")


def _body(cells: Cells, layout: Layout) -> Iterator[Row]:
    """The people's rows at the header's width. Only trailing empty cells may be added or lost."""
    header, iid = layout.header, layout.iid
    starts_with_value = 0 not in (iid, layout.fid) and bool(header[0])  # which may be #N/A
    for line, row in islice(cells.stream(), layout.start, None):
        if row[0].lstrip().startswith("#") and not (starts_with_value and len(row) == len(header)):
            continue
        if len(row) != len(header):
            if any(map(str.strip, row[len(header) :])) or any(header[len(row) :]):
                raise InputError(
                    f"{cells.path}, line {line}: this row has {len(row)} cells where {len(header)} are expected. "
                    "Write NA for missing values, quote cells that hold the separator, and remove any notes."
                )
            row = (row + [""] * len(header))[: len(header)]
        if row[iid].strip() != header[iid] or [cell.strip() for cell in row] != header:
            yield line, row


def _gather(
    cells: Cells, layout: Layout, choice: _Choice, places: list[int], watch: Watch | None
) -> tuple[list[int], list[list[str]]]:
    """The lines of the chosen rows, and for each of `places` its cells as `Columns` holds them."""
    lines, size = list[int](), 0
    pieces: list[list[str]] = [[] for _ in places]
    rows = ((line, [row[place] for place in places]) for line, row in _body(cells, layout) if choice.takes(row))
    while batch := list(islice(rows, max(_CELLS_IN_BATCH // len(places), 20))):
        lines += [line for line, _ in batch]
        require_at_most(len(lines), MAX_PEOPLE, "or more people", cells.path)
        for own, column in zip(pieces, zip(*(row for _, row in batch), strict=True), strict=True):
            own.append("\0".join(column))
            size += len(own[-1])
            if own[-1].count("\0") >= len(batch):
                raise InputError(f"{cells.path} is damaged: it holds null bytes. Copy or save it again.")
        if watch:
            watch(len(lines), len(places), size, min(lines[-1] / max(cells.length, 1), 1))
    choice.check()
    return lines, pieces


def read_ids(path: Path, id_columns: Sequence[str] = ()) -> People:
    """People in order: bare IDs, FID and IID, a .fam file, or any table with an ID column."""
    cells = read_cells(path, comments=True)
    if len(cells.head) == 1 and len(cells.head[0]) > 2:  # typed on one line
        return People.of(list(filter(None, cells.head[0])), None, path)
    return ids_of(cells, id_columns)


def ids_of(cells: Cells, id_columns: Sequence[str], repeats: bool = False) -> People:
    rows = [row for row in cells.head if not row[0].startswith("#")]
    width = max((place + 1 for row in rows for place, cell in enumerate(row) if cell), default=1)
    return table_of(cells, id_columns, only=IDS_ALONE, values=max(width - 2, 0), repeats=repeats).people


def write_columns(path: Path, columns: Mapping[str, Iterable[object]]) -> None:
    write_tsv(path, list(columns), zip(*columns.values(), strict=True))


def write_tsv(path: Path, header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Write a table in which text stays text: a name that a spreadsheet would run gets a leading apostrophe."""

    def shown(value: object) -> str:
        if isinstance(value, str):
            text = re.sub(r"[\t\r\n]", " ", value)
            return "'" + text if text.lstrip().startswith(("=", "+", "-", "@")) else text
        if value is None or value != value:
            return "NA"
        return f"{value:.9g}" if isinstance(value, float | np.floating) else str(value)

    with path.open("w", encoding="utf-8", newline="") as file:
        writer = csv.writer(file, delimiter="\t", lineterminator="\n")
        writer.writerows([shown(value) for value in row] for row in (header, *rows))

"""Tables with a row for each person: their header, their IDs, and their columns as numbers or labels."""

import csv
import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from functools import cached_property
from itertools import compress
from pathlib import Path
from unicodedata import normalize

import numpy as np

from bsha_cli.arrays import Array
from bsha_cli.errors import InputError, some
from bsha_cli.formats.cells import Cells, read_cells
from bsha_cli.formats.codes import is_plinks_missing, missing_codes
from bsha_cli.formats.people import People
from bsha_cli.progress import log

# As `simplified` leaves them, the preferred first.
ID_COLUMNS = (
    *("iid", "participantid", "subjectid", "srcsubjectid", "subject", "eid", "feid", "id"),
    *("subjectkey", "subjid", "participant"),
)
MISSING = frozenset(("", "na", "n/a", "nan", ".", "#n/a", "null", "<na>"))
_NUMBER = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?")
_THOUSANDS = re.compile(r"[-+]?[1-9]\d{0,2}[.,]\d{3}")
_LOOKS_NUMERIC = re.compile(r"[-+(<>~'$€£]?\s?\d[\d.,'\s]*[%)€-]?")


def simplified(name: str) -> str:
    """A column's name without case, spaces or punctuation."""
    return re.sub(r"[\W_]", "", name.casefold())


def is_number(text: str) -> bool:
    return _NUMBER.fullmatch(text.replace(",", ".")) is not None


def _label(cell: str) -> str:
    label = " ".join(normalize("NFKC", cell).casefold().split())
    if re.fullmatch(r"-?\d+[.,]0*", label):
        return label.rstrip("0")[:-1]
    return "" if label in MISSING else label


@dataclass(frozen=True)
class Table:
    """`columns` holds the text of every column but the IDs. In `plink` tables, -9 may be missing too.

    Its rows are those of the file that are `chosen` by the `conditions` of `--where`.
    """

    path: Path
    people: People
    columns: Mapping[str, Sequence[str]]
    lines: list[int]
    separator: str
    plink: bool
    conditions: tuple[str, ...]
    chosen: Array

    def named(self, *names: str) -> str | None:
        """The first of `names` that is a column here, whatever its case or punctuation."""
        spellings = (
            [name] if name in self.columns else [c for c in self.columns if simplified(c) == simplified(name)]
            for name in names
        )
        return next((found[0] for found in spellings if found), None)

    def matching(self, patterns: Iterable[str]) -> list[str]:
        """The columns that `patterns` name, in their order. Where no column has such a name, * and ? are wild."""
        found = []
        for pattern in patterns:
            if pattern not in self.columns and {"*", "?"} & set(pattern):
                wild = pattern.casefold().replace("[", "[[]")
                found += [name for name in self.columns if fnmatchcase(name.casefold(), wild)]
            elif name := self.named(pattern):
                found.append(name)
        return list(dict.fromkeys(found))

    def labels(self, name: str) -> Array:
        """A column's text without regard to case or spacing; missing values are empty."""
        folded = {cell: _label(cell) for cell in set(self.columns[name])}
        folded |= {cell: "" for cell, label in folded.items() if self.plink and label == "-9"}
        return np.array([folded[cell] for cell in self.columns[name]], str)

    def numbers(self, name: str) -> Array | None:
        """A column's values with NaN for missing ones, or None where it holds labels."""
        cells = self.columns[name]
        present = [row for row, cell in enumerate(cells) if cell.casefold() not in MISSING]
        text = [cells[row].replace("−", "-") for row in present]
        odd = [row for row, cell in zip(present, text, strict=True) if not is_number(cell)]
        if odd:
            # "1", "2" and "3T" may be labels, but a column of measurements with a slip in it is not.
            numeric = len(present) - sum(not _LOOKS_NUMERIC.fullmatch(cells[row]) for row in odd)
            if numeric <= len(present) / 2:
                return None
            raise InputError(
                f"{self.path}, line {self.lines[odd[0]]}: {cells[odd[0]]!r} in the numeric column {name!r} is "
                "not a plain number. Mend it or leave it empty; if the column holds labels, say --categorical."
            )
        self._refuse_ambiguous(name, text)
        values = np.full(len(cells), np.nan)
        values[present] = [float(cell.replace(",", ".")) for cell in text]
        if np.isinf(values).any():
            raise InputError(f"{self.path}: the column {name!r} has a number too large to hold.")
        if self.plink and np.any(values == -9) and is_plinks_missing(values[present], text):
            values[values == -9] = np.nan
        return values

    @cached_property
    def _decimal_marks(self) -> set[str]:
        """The marks that are plainly decimal somewhere in this table."""
        marked = (cell for cells in self.columns.values() for cell in cells if "," in cell or "." in cell)
        plain = (cell for cell in marked if is_number(cell) and not _THOUSANDS.fullmatch(cell))
        return {"," if "," in cell else "." for cell in plain}

    def _refuse_ambiguous(self, name: str, text: list[str]) -> None:
        """1,234 is a thousand times more in some countries than in others."""
        with_comma = [cell for cell in text if "," in cell]
        with_point = [cell for cell in text if "." in cell]
        doubtful = with_comma if with_comma and with_point else []
        if with_comma and all(map(_THOUSANDS.fullmatch, with_comma)):
            marks = self._decimal_marks
            doubtful = doubtful if marks == {","} or (self.separator == ";" and not marks) else with_comma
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
        codes = ", ".join(f"{code:.0f}" for code in np.unique(values[coded]))
        log.info(f"In the column {name!r} of {table.path}, {codes} is read as missing ({coded.sum():,} times).")
    return np.where(coded, np.nan, values)


def read_table(
    path: Path,
    id_column: str | None = None,
    values: int | None = None,
    repeats: bool = False,
    where: Sequence[str] | None = None,
) -> Table:
    """Read a table with a header, or GCTA's FID, IID and values without one.

    `values` is how many columns must follow the IDs in a table with no header, where that is known. With
    `repeats`, a person may have several rows, and the first counts. Only rows that meet those conditions of
    `where` whose columns are here are kept; it is None for commands that have no --where.
    """
    cells = read_cells(path)
    named = _find_header(cells, id_column)
    header, start = named or _assume_header(cells, id_column, values)
    if named and id_column and simplified(id_column) not in map(simplified, header):
        raise InputError(f"{path} has no column {id_column!r} (--id-column). It has {some(header, 20)}.")
    body = [
        (line, row)
        for line, row in zip(cells.lines[start:], cells.rows[start:], strict=True)
        if row != header and not row[0].startswith("#")
    ]
    if named and body and sum(" " in cell and not is_number(cell[0]) for cell in body[0][1]) > 0.8 * len(header) > 2:
        body = body[1:]  # NDA's row of descriptions
    if not body:
        raise InputError(f"{path} has a header but no rows.")
    if all(len(row) == len(header) + 1 and row[-1] for _, row in body):
        header = ["", *header]  # R's row names
    rows = [_fitted(row, line, header, cells) for line, row in body]
    lines = [line for line, _ in body]
    simple = [simplified(name) for name in header]
    iid = simple.index(next(name for name in _id_names(id_column) if name in simple))
    fid = simple.index("fid") if "fid" in simple and simple.index("fid") != iid else None
    conditions, chosen = _choose_rows(path, header, rows, where or ())
    rows, lines = list(compress(rows, chosen)), list(compress(lines, chosen))
    if repeats:
        firsts = {(row[iid], row[iid if fid is None else fid]): place for place, row in reversed(list(enumerate(rows)))}
        kept = sorted(firsts.values())
        rows, lines = [rows[place] for place in kept], [lines[place] for place in kept]
    by_place = list(zip(*rows, strict=True))
    if "" in by_place[iid]:
        raise InputError(f"{path}, line {lines[by_place[iid].index('')]}: this row has no ID. Mend or remove it.")
    places = [place for place in range(len(header)) if place not in (iid, fid)]
    # A first column with no name is the row numbers that R and pandas add.
    places = [place for place in places if header[place] or (place > 0 and any(by_place[place]))]
    names = [header[place] or f"column{place + 1}" for place in places]
    if repeated := [name for name, count in Counter([*names, header[iid]]).items() if count > 1]:
        raise InputError(f"{path} has more than one column named {some(repeated)}. Rename or remove one.")
    source = path if named or values is not None else f"{path} (no header, so read as {' '.join(header[:2])} …)"
    people = People.of(by_place[iid], None if fid is None else by_place[fid], source, has_where=where is not None)
    columns = {name: by_place[place] for name, place in zip(names, places, strict=True)}
    return Table(
        path, people, columns, lines, cells.separator, fid is not None or simple[iid] == "iid", conditions, chosen
    )


def _choose_rows(
    path: Path, header: list[str], rows: list[list[str]], where: Sequence[str]
) -> tuple[tuple[str, ...], Array]:
    """The conditions that apply, and a mask of the rows that meet them. Values for one column are alternatives."""
    chosen, applied = np.ones(len(rows), bool), list[str]()
    for place, column in enumerate(header):
        if own := [each for each in where if simplified(each.partition("=")[0]) == simplified(column)]:
            texts = [each.partition("=")[2] for each in own]
            held = {cell: _label(cell) for cell in dict.fromkeys(row[place] for row in rows)}
            wanted = [v for text in texts for v in ([text] if _label(text) in held.values() else text.split(","))]
            if absent := [value for value in wanted if _label(value) not in held.values()]:
                raise InputError(f"No row of {path} has {column} = {some(absent)} (--where). It has {some(held, 10)}.")
            labels = set(map(_label, wanted))
            chosen, applied = chosen & [held[row[place]] in labels for row in rows], applied + own
    if not chosen.any():
        raise InputError(f"No row of {path} has {' and '.join(applied)} (--where).")
    if applied:
        log.info(f"--where keeps {chosen.sum():,} of the {len(rows):,} rows of {path}.")
    return tuple(applied), chosen


def read_tables(
    paths: Sequence[Path], id_column: str | None, where: Sequence[str] = (), values: int | None = None
) -> list[Table]:
    """Tables of which at least one has the `id_column`, if that is given, and each column of `where`."""
    own = [id_column if has_column(path, id_column) else None for path in paths]
    for condition in where:
        if not any(has_column(path, condition.partition("=")[0]) for path in paths):
            tables = " or ".join(map(str, paths)) or "any table, as none is given"
            raise InputError(f"--where {condition} names a column that is not in {tables}.")
    names = own if any(own) else [id_column] * len(paths)
    return [read_table(path, name, values, where=where) for path, name in zip(paths, names, strict=True)]


def has_column(path: Path, name: str | None) -> bool:
    return bool(name) and any(simplified(name or "") in map(simplified, row) for row in read_cells(path).rows[:30])


def _id_names(id_column: str | None) -> tuple[str, ...]:
    return (simplified(id_column), *ID_COLUMNS) if id_column else ID_COLUMNS


def _find_header(cells: Cells, id_column: str | None) -> tuple[list[str], int] | None:
    """The last of the leading rows that names an ID column, so that a title above it is passed over."""
    wanted = set(_id_names(id_column))
    found = [place for place, row in enumerate(cells.rows[:30]) if wanted.intersection(map(simplified, row))]
    if not found:
        return None
    place = max(
        found,
        key=lambda place: (len(cells.rows[place]) == len(cells.rows[-1]), sum(map(bool, cells.rows[place])), -place),
    )
    return cells.rows[place], place + 1


def _assume_header(cells: Cells, id_column: str | None, values: int | None) -> tuple[list[str], int]:
    path = cells.path
    start = next((place for place, row in enumerate(cells.rows) if not row[0].startswith("#")), 0)
    first, *rest = cells.rows[start:]
    width = max((place + 1 for row in cells.rows[start:] for place, cell in enumerate(row) if cell), default=0)
    is_text = [bool(cell) and not is_number(cell) and cell.casefold() not in MISSING for cell in first]
    numeric = [
        2 * sum(place < len(row) and is_number(row[place]) for row in rest[:20]) > len(rest[:20])
        for place in range(len(first))
    ]
    ids = width - values if values is not None else min(width - 1, 2)
    words = [text and (place >= ids or first[place].isalpha()) for place, text in enumerate(is_text)]
    headed = width > 1 and any(word and number for word, number in zip(words, numeric, strict=True))
    repetitive = 1 <= ids <= 2 and 2 * len({tuple(row[:ids]) for row in rest}) < len(rest)
    if headed or repetitive or ids > 2 or sum(map(bool, first)) < min(width, 2):
        asked = f"no column {id_column!r}" if id_column else "no ID column that bsha knows"
        raise InputError(f"{path} has {asked}: it starts with {some(first)}. Name the column with --id-column.")
    if ids < 1:
        raise InputError(f"{path} has no IDs beside its values. People are matched by ID, so add an ID column.")
    stem = path.name.split(".")[0]
    return [*["FID", "IID"][2 - ids :], *(f"{stem}_{number + 1}" for number in range(width - ids))], start


def _fitted(row: list[str], line: int, header: list[str], cells: Cells) -> list[str]:
    """`row` at the header's width. Only trailing empty cells may be added or lost."""
    if len(row) == len(header):
        return row
    if any(row[len(header) :]) or any(header[len(row) :]):
        raise InputError(
            f"{cells.path}, line {line}: this row has {len(row)} cells where {len(header)} are expected. "
            "Write NA for missing values, quote cells that hold the separator, and remove any notes."
        )
    return (row + [""] * len(header))[: len(header)]


def read_ids(
    path: Path, id_column: str | None = None, repeats: bool = False, where: Sequence[str] | None = None
) -> People:
    """A list of people: bare IDs, FID and IID, a .fam file, or any table with an ID column."""
    cells = read_cells(path)
    if _find_header(cells, id_column):
        return read_table(path, id_column, repeats=repeats, where=where).people
    rows = [row for row in cells.rows if not row[0].startswith("#")]
    width = max((place + 1 for row in rows for place, cell in enumerate(row) if cell), default=1)
    return read_table(path, id_column, max(width - 2, 0), repeats).people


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

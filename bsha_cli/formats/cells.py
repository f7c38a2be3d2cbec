"""Any text table or workbook as rows of text. Every table that bsha reads comes through here."""

import csv
import io
import re
import warnings
import zipfile
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import islice
from pathlib import Path
from typing import Self

from bsha_cli.common.errors import InputError
from bsha_cli.formats.files import open_bytes, require_file
from bsha_cli.runtime.limits import MAX_LINE_BYTES, MAX_TABLE_BYTES, require_at_most

_HEAD_ROWS, _HEAD_CHARACTERS = 200, 4_000_000
_SEPARATORS = ("\t", ";", ",", "|", " ")
_COMMENT = re.compile(r"(?<=\S)[\s,;]+#.*")
Row = tuple[int, list[str]]  # the line that it starts on, and its cells


@dataclass(frozen=True)
class Text:
    """A text file in UTF-8, UTF-16 or Windows-1252, of about `length` lines."""

    path: Path
    encoding: str
    length: int

    @classmethod
    def open(cls, path: Path) -> Self:
        """Skims the whole file, so that one past a limit is refused before any of it is parsed."""
        require_at_most(require_file(path).stat().st_size, MAX_TABLE_BYTES, "bytes", path)
        size, length, telling = 0, 0, b""
        with open_bytes(path) as stream:
            while block := stream.read(MAX_LINE_BYTES):
                breaks = block.count(b"\n") or block.count(b"\r")
                size, length = size + len(block), length + breaks
                require_at_most(size, MAX_TABLE_BYTES, "or more bytes", path)
                require_at_most(len(block) * (not breaks), MAX_LINE_BYTES - 1, "or more bytes on one line", path)
                if not telling and not block.isascii():
                    telling = block + stream.readline(1000)
        return cls(path, _encoding(telling) if telling else "utf-8", length)

    def lines(self) -> Iterator[str]:
        try:
            with open_bytes(self.path) as stream, io.TextIOWrapper(stream, self.encoding) as lines:
                if "\0" in (first := lines.readline().removeprefix("\ufeff")):
                    raise UnicodeError
                yield first
                yield from lines
        except UnicodeError:
            raise InputError(f"{self.path} is not a text table. Save it as UTF-8 CSV or TSV, or as .xlsx.") from None


def _encoding(sample: bytes) -> str:
    """That of a byte-order mark, or else the first that is valid. Scoring them would take some UTF-8 for 1252."""
    from bs4 import UnicodeDammit  # slow to import, and most tables are ASCII

    whole = sample[: len(sample) // 2 * 2] if b"\0" in sample else sample
    return UnicodeDammit(whole, user_encodings=["utf-8", "windows-1252", "latin-1"]).original_encoding or "utf-8"


@dataclass(frozen=True)
class Cells:
    """A table of about `length` lines. Each call of `stream` goes through its rows that are not blank, unstripped."""

    path: Path
    separator: str
    length: int
    stream: Callable[[], Iterator[Row]]

    def numbered(self) -> Iterator[Row]:
        return ((line, [cell.strip() for cell in row]) for line, row in self.stream())

    @cached_property
    def head(self) -> list[list[str]]:
        """The first rows, which tell the layout."""
        rows, cells = [], 0
        for _, row in islice(self.numbered(), _HEAD_ROWS):
            rows.append(row)
            if (cells := cells + len(row)) > _HEAD_CHARACTERS // 8 and len(rows) > 5:
                break
        return rows

    @cached_property
    def rows(self) -> list[list[str]]:
        """All of them, for tables that are small."""
        return [row for _, row in self.numbered()]


def read_cells(path: Path, comments: bool = False, may_be_empty: bool = False) -> Cells:
    """With `comments`, a # after a cell ends its line."""
    if path.suffix.lower() in (".xlsx", ".xlsm"):
        rows = _read_workbook(path)
        cells = Cells(path, "\t", len(rows), rows.__iter__)
    else:
        text = Text.open(path)

        def lines() -> Iterator[str]:
            return map(partial(_COMMENT.sub, ""), text.lines()) if comments else text.lines()

        head, size = [], 0
        for line in islice(lines(), 5 * _HEAD_ROWS):
            head.append(line)
            if (size := size + len(line)) > _HEAD_CHARACTERS:
                break
        separator = max(_SEPARATORS, key=partial(_fit, head))
        cells = Cells(path, separator, text.length, lambda: _well_formed(path, lines(), separator))
    if not (cells.head or may_be_empty):
        raise InputError(f"{path} is empty.")
    return cells


def _well_formed(path: Path, lines: Iterable[str], separator: str) -> Iterator[Row]:
    try:
        yield from _split(lines, separator, strict=True)
    except csv.Error as error:
        raise InputError(f"{path} is not a well-formed table ({error}). Is a quote left open?") from None


def _split(lines: Iterable[str], separator: str, strict: bool = False) -> Iterator[Row]:
    """A space stands for any run of white space."""
    source = (" ".join(line.split()) for line in lines) if separator == " " else lines
    reader = csv.reader(source, delimiter=separator, skipinitialspace=True)
    start = 1
    for row in reader:
        if any(map(str.strip, row)):
            # A note may run over lines, but one that holds a row's separators has swallowed the next person.
            further = reader.line_num - start
            if strict and further and (further > 20 or _holds_rows(row, separator)):
                raise csv.Error(f"the row on line {start} runs on to line {reader.line_num}")
            yield start, row
        start = reader.line_num + 1


def _holds_rows(row: list[str], separator: str) -> bool:
    return separator == " " or any(cell.partition("\n")[2].count(separator) >= max(len(row) - 1, 1) for cell in row)


def _fit(lines: list[str], separator: str) -> tuple[bool, float]:
    """Whether `separator` splits most rows, and the share that it splits evenly. The first best one wins."""
    try:
        rows = [(len(row), row[0].strip()) for _, row in islice(_split(lines, separator), 60)]
    except csv.Error:
        return False, 0.0
    # The widest of equally common widths, as a short table may have as many title rows as people.
    width, count = max(Counter(size for size, _ in rows).items(), key=lambda item: item[::-1], default=(1, 0))
    if width == 1:
        return False, 0.0
    if separator == " ":
        return True, 0.6
    # Headed by `FID IID value` or `id age`, a table's tabs or commas are not its only separator.
    mixed = separator == "\t" and all(" " in first for _, first in rows)
    below_header = separator == "," and rows[0][0] == 1 and len(rows[0][1].split()) == len(rows[-1][1].split()) > 1
    return True, 0.5 if mixed or below_header else 1.0 if count > 0.5 * len(rows) else 0.55


def _read_workbook(path: Path) -> list[tuple[int, list[str]]]:
    import openpyxl

    try:
        with zipfile.ZipFile(require_file(path)) as archive:
            require_at_most(sum(each.file_size for each in archive.infolist()), MAX_TABLE_BYTES, "bytes", path)
        with warnings.catch_warnings(action="ignore"):
            book = openpyxl.load_workbook(path, read_only=True, data_only=True)
            sheets = {}
            for sheet in book.worksheets:
                sheet.reset_dimensions()  # some programs record them wrongly
                rows = ([_shown(cell) for cell in row] for row in sheet.iter_rows())
                sheets[sheet.title] = [(line, row) for line, row in enumerate(rows, 1) if any(row)]
            book.close()
    except (zipfile.BadZipFile, KeyError, ValueError, SyntaxError):
        raise InputError(f"{path} is not a readable .xlsx workbook. Save it again.") from None
    tables = {name: rows for name, rows in sheets.items() if any(len(row) > 1 for _, row in rows)} or sheets
    filled = [name for name, rows in tables.items() if rows]
    if len(filled) > 1:
        raise InputError(f"{path} has tables on sheets {', '.join(filled)}. Save the one you mean by itself.")
    numbered = tables[filled[0]] if filled else []
    width = max((len(row) for _, row in numbered), default=0)
    return [(line, row + [""] * (width - len(row))) for line, row in numbered]


def _shown(cell: object) -> str:
    """A workbook's cell as text; the number 7 formatted as 007 is the ID 007."""
    value, style = getattr(cell, "value", None), getattr(cell, "number_format", None) or ""
    if isinstance(value, int | float) and not isinstance(value, bool) and value == int(value):
        return str(int(value)).zfill(len(style) if set(style) == {"0"} else 0)
    return "" if value is None else str(value).strip()

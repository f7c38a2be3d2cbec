"""Any text table or workbook as rows of text. Every table that bsha reads comes through here."""

import csv
import io
import warnings
import zipfile
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

from bsha_cli.errors import InputError
from bsha_cli.formats.files import open_bytes, require_file
from bsha_cli.limits import MAX_TABLE_BYTES, require_at_most

_SAMPLE_ROWS = 60
_SEPARATORS = ("\t", ";", ",", "|", " ")


@dataclass(frozen=True)
class Cells:
    """The `rows` that are not blank, each cell stripped, and the `lines` of the file that they start on."""

    path: Path
    rows: list[list[str]]
    lines: list[int]
    separator: str


def read_text(path: Path) -> str:
    require_at_most(require_file(path).stat().st_size, MAX_TABLE_BYTES, "bytes", path)
    with open_bytes(path) as stream:
        data = stream.read(MAX_TABLE_BYTES + 1)
    require_at_most(len(data), MAX_TABLE_BYTES, "or more bytes", path)
    import charset_normalizer  # slow to import, and most steps read no text

    text = charset_normalizer.from_bytes(data, cp_isolation=["utf_8", "utf_16", "cp1252"], threshold=2).best()
    if text is None or "\0" in str(text):
        raise InputError(f"{path} is not a text table. Save it as UTF-8 CSV or TSV, or as .xlsx.")
    return str(text)


def is_blank(path: Path) -> bool:
    return require_file(path).stat().st_size < 100 and not read_text(path).strip()


def read_cells(path: Path) -> Cells:
    if path.suffix.lower() in (".xlsx", ".xlsm"):
        separator, numbered = "\t", _read_workbook(path)
    else:
        text = read_text(path)
        try:
            separator = max(_SEPARATORS, key=lambda each: _fit(text[:4_000_000], each))
            numbered = list(_split(text, separator, strict=True))
        except csv.Error as error:
            raise InputError(f"{path} is not a well-formed table ({error}). Is a quote left open?") from None
    if not numbered:
        raise InputError(f"{path} is empty.")
    return Cells(path, [row for _, row in numbered], [line for line, _ in numbered], separator)


def _split(text: str, separator: str, strict: bool = False) -> Iterator[tuple[int, list[str]]]:
    """Rows with their line numbers. A space stands for any run of white space."""
    lines = io.StringIO(text, newline=None)
    source = (" ".join(line.split()) for line in lines) if separator == " " else lines
    reader = csv.reader(source, delimiter=separator, skipinitialspace=True)
    start = 1
    for row in reader:
        if any(cells := [cell.strip() for cell in row]):
            if strict and reader.line_num - start > 20:
                raise csv.Error(f"the row on line {start} runs on for {reader.line_num - start} lines")
            yield start, cells
        start = reader.line_num + 1


def _fit(text: str, separator: str) -> tuple[bool, float]:
    """Whether `separator` splits most rows, and the share that it splits evenly. The first best one wins."""
    try:
        rows = [row for _, row in islice(_split(text, separator), _SAMPLE_ROWS)]
    except csv.Error:
        return False, 0.0
    # The widest of equally common widths, as a short table may have as many title rows as people.
    width, count = max(Counter(map(len, rows)).items(), key=lambda item: item[::-1], default=(1, 0))
    if width == 1:
        return False, 0.0
    if separator == " ":
        return True, 0.6
    # Headed by `FID IID value` or `id age`, a table's tabs or commas are not its only separator.
    mixed = separator == "\t" and all(" " in row[0] for row in rows)
    below_header = separator == "," and len(rows[0]) == 1 and len(rows[0][0].split()) == len(rows[-1][0].split()) > 1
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

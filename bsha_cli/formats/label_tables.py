"""Tables that name an atlas's regions: FSL's and SPM's XML, colour tables, spreadsheets and plain lists."""

import re
from collections import Counter
from pathlib import Path
from xml.etree import ElementTree

import numpy as np

from bsha_cli.common.arrays import Array
from bsha_cli.common.errors import InputError, some
from bsha_cli.formats.cells import read_cells
from bsha_cli.formats.images import readable
from bsha_cli.formats.layouts import is_number, simplified
from bsha_cli.runtime import log
from bsha_cli.runtime.limits import require_at_most

_BACKGROUND = re.compile(
    r"background|unknown|unclassified|unlabell?ed|unassigned|clearlabel|none|outside|bg|air|.*medialwall|"
)
_WHOLE = re.compile(r"(\d+)([.,]0*)?")
_COLOUR = re.compile(r"(#|0x)[0-9a-f]{3,8}|rgba?\(.*\)", re.IGNORECASE)
_CODE_HEADER = re.compile(r"(label|region|roi|parcel)?(index|idx|id|code|value|number|no|intensity)|label|roi")
_NAME_HEADER = re.compile(r"(label|region|roi|parcel|structure)?name|label|region|structure|roi")
_MOST_CELLS = 2_000_000
Pairs = list[tuple[int, str]]


def is_background(name: str) -> bool:
    return _BACKGROUND.fullmatch(simplified(name)) is not None


def read_names(path: Path, codes: Array) -> dict[int, str]:
    """Names by code, for an image that holds these `codes`."""
    codes = codes[codes > 0]
    pairs = _from_xml(path, codes) if path.suffix.lower() == ".xml" else _from_table(path, codes)
    if not pairs:
        raise InputError(f"{path} is not a table of labels. Each row needs a code and a name.")
    if repeated := [code for code, count in Counter(code for code, _ in set(pairs)).items() if count > 1]:
        names = (name for code, name in pairs if code == repeated[0])
        raise InputError(f"{path} gives the code {repeated[0]} to {some(names)}. Give each region a code of its own.")
    return {code: " ".join(name.split()) for code, name in pairs}  # nobody types a no-break space in --regions


def _from_xml(path: Path, codes: Array) -> Pairs:
    try:
        with readable(path):
            atlas = ElementTree.parse(path)
    except ElementTree.ParseError as error:
        raise InputError(f"{path} is not well-formed XML ({error}).") from None
    # A probabilistic atlas of FSL's numbers its volumes, and their voxels in the maxprob image hold one more.
    kind = atlas.findtext("header/type", "").strip().lower()
    shift = kind in ("probabilistic", "probabalistic")
    entries = [
        (_WHOLE.fullmatch((label.get("index") or label.findtext("index", "")).strip()), label)
        for label in atlas.iter("label")
    ]
    pairs = [(int(code[1]) + shift, (e.findtext("name") or e.text or "").strip()) for code, e in entries if code]
    return pairs if kind else _counted_from_one(path, pairs, codes)


def _from_table(path: Path, codes: Array) -> Pairs:
    cells = read_cells(path)
    require_at_most(cells.length * max(map(len, cells.head)), _MOST_CELLS, "cells", path)
    rows = [row for row in map(_before_comment, cells.rows) if row]
    words = [" ".join(row).split() for row in rows]
    if len(rows) > 1 and len(rows) % 2 == 0 and all(len(row) == 5 and all(map(is_number, row)) for row in words[1::2]):
        return [(int(key[0]), " ".join(name)) for name, key in zip(words[::2], words[1::2], strict=True)]  # Workbench's
    coded = [row for row in rows if any(map(_WHOLE.fullmatch, row))]
    if 2 * len(coded) <= len(rows) or (cells.separator == " " and _is_list_of_names(rows, codes)):
        return _from_list(
            path, [(", " if cells.separator == "," else " ").join(filter(None, row)) for row in rows], codes
        )
    above = rows[: rows.index(coded[0])]
    # With spaces between the cells, only a second number tells R's row names from a name of two words.
    row_names = cells.separator != " " or all(_WHOLE.fullmatch(cell) for cell in coded[0][:2])
    header = above[-1] if above and len(coded[0]) - len(above[-1]) in (0, row_names) else []
    header = [""] * (len(coded[0]) - len(header)) + header if header else []  # R leaves its row names unheaded
    if cells.separator == " " and not (header and len(set(map(len, coded))) == 1):
        header, coded = [], _with_names_joined(coded)
    coded = [row + [""] * (max(map(len, coded)) - len(row)) for row in coded]
    columns = dict(enumerate(zip(*coded, strict=True)))
    headings = dict(enumerate(map(simplified, header)))
    names, numbers = _name_column(columns, headings), _code_column(path, columns, headings, codes)
    return _counted_from_one(path, [(code, name) for code, name in zip(numbers, names, strict=False) if name], codes)


def _before_comment(row: list[str]) -> list[str]:
    starts = (n for n, cell in enumerate(row) if cell.startswith("#") and not (n and _COLOUR.fullmatch(cell)))
    return row[: next(starts, None)]


def _is_list_of_names(rows: list[list[str]], codes: Array) -> bool:
    """Such as "Area 4" and "Area 6", whose numbers are not the image's codes."""
    last = {int(found[1]) for row in rows if (found := _WHOLE.fullmatch(row[-1]))}
    fits = len({tuple(row[:-1]) for row in rows}) == len(rows) <= len(last) + 1 and set(codes.tolist()) <= last
    return not fits and not any(_WHOLE.fullmatch(row[0]) for row in rows) and len(rows) - codes.max(initial=0) in (0, 1)


def _from_list(path: Path, names: list[str], codes: Array) -> Pairs:
    """One name a line, for the codes from 1."""
    if names and (is_background(names[0]) or _NAME_HEADER.fullmatch(simplified(names[0]))):
        names = names[1:]
    if len(names) != codes.max(initial=0):
        raise InputError(
            f"{path} lists {len(names):,} names without codes, but the atlas's codes run to {codes.max(initial=0):,}. "
            "Put each region's code before its name."
        )
    return list(enumerate(names, 1))


def _with_names_joined(rows: list[list[str]]) -> list[list[str]]:
    """Rows split at spaces, with each name as one cell between the numbers that all the rows have around it."""

    def numbers(cells: list[str]) -> int:
        return next((n for n, cell in enumerate(cells) if not (is_number(cell) or _COLOUR.fullmatch(cell))), len(cells))

    before, after = min(map(numbers, rows)), min(numbers(row[::-1]) for row in rows)
    alike = 2 * len({tuple(row[before : len(row) - after]) for row in rows}) <= len(rows)
    if before and ((after == 1 and not _are_other_codes([row[-1] for row in rows], rows)) or (after > 3 and alike)):
        after -= 1  # "1 Area 4", perhaps with a colour after it
    return [[*row[:before], " ".join(row[before : len(row) - after]), *row[len(row) - after :]] for row in rows]


def _are_other_codes(numbers: list[str], rows: list[list[str]]) -> bool:
    """Whether the `numbers` after the names are a second coding, as AAL's 2001 to 9170 are, and no part of them."""
    names = {tuple(cell for cell in row if not is_number(cell)) for row in rows}
    return len(names) == len(rows) and all(len(number) > 2 or not number.isdecimal() for number in numbers)


def _name_column(columns: dict[int, tuple[str, ...]], headings: dict[int, str]) -> tuple[str, ...]:
    """Of the columns of text, one that is headed as names, and then the one that tells most regions apart."""
    text = {
        place: column
        for place, column in columns.items()
        if 2 * sum(bool(cell) and not is_number(cell) and not _COLOUR.fullmatch(cell) for cell in column) > len(column)
        and not re.search("colou?r|hex|rgb", headings.get(place, ""))
    }

    def merit(place: int) -> tuple[bool, int]:
        return bool(_NAME_HEADER.fullmatch(headings.get(place, ""))), len(set(text[place]))

    return text[max(text, key=merit)] if text else ()


def _code_column(path: Path, columns: dict[int, tuple[str, ...]], headings: dict[int, str], codes: Array) -> list[int]:
    """Of the columns of whole numbers, the one that holds most of the image's `codes`."""
    whole = {
        place: [int(found[1]) for cell in column if (found := _WHOLE.fullmatch(cell))]
        for place, column in columns.items()
        if all(map(_WHOLE.fullmatch, column))
    }
    if len(whole) > 1 and headings.get(0) in ("", "x", "unnamed0"):  # the row numbers of R or pandas
        whole.pop(0, None)
    if len(whole) > 3 and not headings:
        whole = dict(list(whole.items())[:1])  # the rest are its colour
    fit = {place: int(np.isin(codes, column).sum()) for place, column in whole.items()}
    best = [place for place in whole if fit[place] == max(fit.values())]
    best = [place for place in best if _CODE_HEADER.fullmatch(headings.get(place, ""))] or best
    rivals = {tuple(whole[place]) for place in best if len(set(whole[place])) == len(whole[place]) and fit[place]}
    if len(rivals) > 1:
        raise InputError(
            f"{path} has several columns of numbers that could be the atlas's codes, and they disagree. "
            "Keep one, or head it `index`."
        )
    return whole[best[0]] if best else []


def _counted_from_one(path: Path, pairs: Pairs, codes: Array) -> Pairs:
    """0 is the image's background, so a table that gives it a region may count its rows from 0."""
    names = dict(pairs)
    if 0 not in names or is_background(names[0]) or sorted(names) != list(range(len(names))):
        return pairs
    if codes.max(initial=0) != len(names):
        raise InputError(
            f"{path} gives the code 0, which is the background, to {names[0]!r}. If it counts regions from 0 and "
            "the image from 1, add 1 to its codes. Otherwise remove that row."
        )
    log.info(f"{path} counts its regions from 0, and the image from 1.")
    return [(code + 1, name) for code, name in pairs]

"""Connectivity matrices between the regions of an atlas."""

from pathlib import Path

import numpy as np

from bsha_cli.common.arrays import Array
from bsha_cli.common.errors import Advice, InputError, some
from bsha_cli.formats.atlases import Labels
from bsha_cli.formats.cells import read_cells
from bsha_cli.formats.layouts import MISSING, is_number


def read_connectome(path: Path, atlas: Labels, chosen: Labels) -> tuple[Array, bool]:
    """Symmetric weights among the `chosen` regions of `atlas`, and whether they were matched by name."""
    weights, names = _read_matrix(path)
    place = {name: number for number, name in enumerate(names)}
    counted = any(names == list(map(str, range(first, first + len(names)))) for first in (0, 1))  # or nameless
    by_name = not counted and (bool(chosen.names) or all(map(str.isdecimal, names)))
    if by_name:
        found = [place.get(chosen.name(code).casefold(), place.get(str(code), -1)) for code in chosen.codes]
        if lacking := [chosen.name(code) for code, row in zip(chosen.codes, found, strict=True) if row < 0]:
            raise InputError(f"{path} lacks the regions {some(lacking)}. It has {some(names, 3)}.")
    elif len(weights) == len(chosen.codes):
        found = list(range(len(weights)))
    elif len(weights) == len(atlas.codes):
        found = [atlas.codes.index(code) for code in chosen.codes]
    else:
        raise InputError(
            f"{path} connects {len(weights)} regions, but the atlas has {len(chosen.codes)}. They must be the same.",
            Advice("--regions", "--regions chooses among the atlas's."),
        )
    weights = weights[np.ix_(found, found)]
    return (weights + weights.T) / 2, by_name


def _read_matrix(path: Path) -> tuple[Array, list[str]]:
    """A square matrix, and the names that it has above it, beside it or both, in lower case."""
    cells = read_cells(path)
    rows = [row[:-1] if row[-1] == "" and not any(r[-1] for r in cells.rows) else row for row in cells.rows]
    while len(rows) > 1 and sum(map(bool, rows[0])) < len(rows[-1]) / 2:  # a title
        rows = rows[1:]

    def is_name(cell: str) -> bool:
        return not is_number(cell) and cell.casefold() not in MISSING

    named_rows = (
        all(is_name(row[0]) for row in rows[1:]) or rows[0][0] == "" or is_name(rows[0][0]) > is_name(rows[0][-1])
    )
    size = len(rows[-1]) - named_rows
    header, body = (rows[0][-size:], rows[1:]) if len(rows) == size + 1 else ([], rows)
    if len(body) != size or any(len(row) != size + named_rows for row in body):
        raise InputError(f"{path} is not a square matrix: it has {len(body)} rows and {size} columns.")
    if stray := [cell for row in body for cell in row[named_rows:] if is_name(cell)]:
        raise InputError(f"{path} has {stray[0]!r} where a connection's weight belongs.")
    weights = np.array([[float(c.replace(",", ".")) if is_number(c) else 0 for c in row[named_rows:]] for row in body])
    header = [name.casefold() for name in header]
    names = [row[0].casefold() for row in body] if named_rows else header
    if len(set(names)) < len(names) or (header and sorted(header) != sorted(names)):
        raise InputError(f"{path} must name each region once, with the same names for its rows and its columns.")
    return weights[:, [header.index(name) for name in names]] if header else weights, names

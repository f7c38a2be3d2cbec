"""`--keep` and `--remove`: lists that choose people."""

from collections.abc import Callable
from pathlib import Path

import numpy as np

from bsha_cli.arrays import Array
from bsha_cli.errors import some
from bsha_cli.formats.cells import is_blank
from bsha_cli.formats.files import PathLike
from bsha_cli.formats.people import People
from bsha_cli.formats.tables import has_column, read_ids
from bsha_cli.progress import log


def listed(
    people: People,
    keep: PathLike | None,
    remove: PathLike | None,
    id_column: str | None,
    caution: Callable[[str], None],
) -> list[tuple[Array, str]]:
    """For each list that is given, the mask of the `people` whom it allows, and why the others are lost."""
    allowed = []
    if keep:
        allowed.append((_read(keep, id_column).match(people) >= 0, "they are not in --keep"))
    if remove and not is_blank(Path(remove)):
        unwanted = _read(remove, id_column)
        found = people.find(unwanted)
        people.refuse_lost_zeros(unwanted, found, tolerated=0)
        if len(absent := unwanted.iid[found < 0]):
            log.info(f"{len(absent):,} of the {len(found):,} in {remove} are not in {people.source}: {some(absent)}.")
        if len(absent) == len(found):
            caution("Nobody in --remove is in the study, so nobody was removed.")
        allowed.append((~np.isin(np.arange(len(people)), found), "they are in --remove"))
    return allowed


def _read(path: PathLike, id_column: str | None) -> People:
    return read_ids(Path(path), id_column if has_column(Path(path), id_column) else None, repeats=True)

"""People's IDs, and matching them between files. Never by position."""

import re
from collections import Counter
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from bsha_cli.common.arrays import Array
from bsha_cli.common.errors import Advice, InputError, some
from bsha_cli.runtime import log
from bsha_cli.runtime.limits import MAX_PEOPLE, require_at_most

_BIDS = "sub-"


def _as_label(name: str) -> str:
    """BIDS allows only letters and digits, so 002_S_0295 becomes sub-002S0295."""
    return re.sub(r"[\W_]", "", name.removeprefix(_BIDS))


_SPELLINGS = (
    (lambda name: name.removeprefix(_BIDS), "the 'sub-' of BIDS"),
    (_as_label, "the 'sub-' of BIDS, or punctuation"),
    (lambda name: _as_label(name).removeprefix("NDARINV"), "'sub-', 'NDAR_INV' or punctuation"),
)


@dataclass(frozen=True)
class People:
    """IDs as they were typed in `source`. `fid` is empty text where a file has no family ID."""

    iid: Array
    fid: Array
    source: str

    @classmethod
    def of(cls, iid: Sequence[str] | Array, fid: Sequence[str] | Array | None, source: object) -> Self:
        """People who must each be listed once."""
        require_at_most(len(iid), MAX_PEOPLE, "people", source)
        people = cls(np.array(iid, str), np.array([""] * len(iid) if fid is None else fid, str), str(source))
        if repeated := [key[1] for key, count in Counter(people.pairs).items() if count > 1]:
            raise InputError(
                f"{source} lists {some(repeated)} more than once. Keep one row for each person.",
                Advice("--where", "--where COLUMN=VALUE chooses one visit."),
            )
        return people

    @classmethod
    def from_tree(cls, tree: dict[str, Any], source: object) -> Self:
        return cls(tree["iid"], tree["fid"], str(source))

    def tree(self) -> dict[str, Array]:
        return {"iid": self.iid, "fid": self.fid}

    def __len__(self) -> int:
        return len(self.iid)

    def __getitem__(self, chosen: Any) -> Self:
        return type(self)(self.iid[chosen], self.fid[chosen], self.source)

    @property
    def pairs(self) -> list[tuple[str, str]]:
        return list(zip(self.fid.tolist(), self.iid.tolist(), strict=True))

    def canonical_order(self) -> Array:
        """An order that does not depend on any file's."""
        return np.lexsort((self.fid, self.iid))

    def find(self, wanted: "People", quietly: bool = False) -> Array:
        """The row here of each of the `wanted`, or -1. Family IDs count only where IIDs repeat."""
        ours, theirs = self.iid.tolist(), wanted.iid.tolist()
        distinct, how = [len(set(names)) for names in (ours, theirs)], ""
        for respell, meaning in _SPELLINGS if any(name.startswith((_BIDS, "NDAR")) for name in ours + theirs) else ():
            bare = [list(map(respell, names)) for names in (ours, theirs)]
            if [len(set(names)) for names in bare] == distinct and _shared(*bare) > _shared(ours, theirs):
                (ours, theirs), how = bare, meaning
        if how and not quietly:
            log.info(f"Matching {self.source} with {wanted.source} without {how}.")
        repeated = {name for names in (ours, theirs) for name, count in Counter(names).items() if count > 1}
        if ambiguous := sorted(repeated.intersection(ours, theirs)):
            for side in (self, wanted):
                if not any(side.fid):
                    raise InputError(
                        f"Several families have a person {some(ambiguous)}, and {side.source} has no FID "
                        "to tell them apart. Add an FID column to it, or make the IIDs unique."
                    )

        def keys(names: list[str], people: People) -> list[Hashable]:
            return [(f, i) if i in repeated else i for f, i in zip(people.fid.tolist(), names, strict=True)]

        row = {key: place for place, key in enumerate(keys(ours, self))}
        return np.array([row.get(key, -1) for key in keys(theirs, wanted)], np.intp)

    def match(self, wanted: "People") -> Array:
        """`find`, where the two must have somebody in common."""
        rows = self.find(wanted)
        if not np.any(rows >= 0):
            raise InputError(
                f"{self.source} has no ID in common with {wanted.source}: it has {some(self.iid, 3)}, against "
                f"{some(wanted.iid, 3)}. Check that these are the IDs, and that a spreadsheet has not dropped "
                "leading zeros.",
                Advice("--id-column", "--id-column names a table's column of IDs."),
            )
        self.refuse_lost_zeros(wanted, rows, tolerated=max(2, int(np.sum(rows < 0)) // 2))
        return rows

    def refuse_lost_zeros(self, wanted: "People", rows: Array, tolerated: int) -> None:
        """Of IDs 001 to 120 saved by a spreadsheet, 100 to 120 still match and the rest would vanish."""
        spare = {name.removeprefix(_BIDS).lstrip("0"): name for name in np.delete(self.iid, rows[rows >= 0])}
        lost = [(spare[key], name) for name in wanted.iid[rows < 0] if (key := _number(name)) in spare]
        if len(lost) > tolerated:
            raise InputError(
                f"{len(lost):,} IDs differ only in leading zeros: {self.source} has {str(lost[0][0])!r} where "
                f"{wanted.source} has {str(lost[0][1])!r}. Restore the zeros that a spreadsheet dropped."
            )


def _number(name: str) -> str | None:
    digits = name.removeprefix(_BIDS)
    return digits.lstrip("0") if digits.isdecimal() else None


def _shared(ours: list[str], theirs: list[str]) -> int:
    return len(set(ours).intersection(theirs))

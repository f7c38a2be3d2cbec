"""Numbers that stand for a missing value, such as ABIDE's -9999, ADNI's -4 and ABCD's 777 and 999."""

import re
from collections.abc import Sequence

import numpy as np

from bsha_cli.common.arrays import Array

_SHORT = [*range(-9, 0), -77, -88]
_LONG = re.compile(r"9{2,}|([5-9])\1{2,}|9{2,}[5-8]")  # the digits of 99, 777, 999.9 or 9998
_STEPS_APART = 3


def missing_codes(values: Array) -> Array:
    """The mask of `values` that are one of the usual codes, and that stand apart from all the rest.

    A code stands apart if it is further from the rest than they are wide. A negative one among values that are
    never negative need only be several of their steps away, so that -1, 0, 1 stay numbers.
    """
    distinct = np.unique(values[~np.isnan(values)])
    # Only the outermost can stand apart, and ABIDE's codes are known by their repeats.
    tried = [*distinct[:6], *distinct[-6:], -999, -9999, -99999]
    long = np.isin(values, [v for v in tried if abs(v) >= 99 and _LONG.fullmatch(f"{abs(v):.12g}".replace(".", ""))])
    coded = np.isin(values, _SHORT) | long
    if not coded.any() or not len(rest := np.unique(values[~coded & ~np.isnan(values)])):
        return np.zeros(len(values), bool)
    distance = np.maximum(rest[0] - values, values - rest[-1])
    step = max(np.median(np.diff(rest)), np.ptp(rest) / 100) if len(rest) > 1 else abs(rest[0])
    apart = (distance > _STEPS_APART * step) | ((values <= -99) & (rest[0] >= 0))
    # A centred scale, such as -5, -4, … 5, leads up to the rest.
    centred = np.isin([-2, -1], values).all() and rest[0] <= 1
    negative = (values < 0) & (rest[0] >= 0) & (rest[-1] > 0) & (not centred)
    repeated = np.isin(
        values, [code for code in np.unique(values[coded]) if code <= -999 and np.sum(values == code) > 2]
    )
    repeated &= len(rest) > 0.9 * np.sum(~coded & ~np.isnan(values))  # where other values hardly ever are
    return repeated | (coded & apart & (negative | (long & (distance > np.ptp(rest)))))


def is_plinks_missing(values: Array, cells: Sequence[str]) -> bool:
    """Whether the -9s among `values`, written as `cells`, are PLINK's code and not measurements.

    They are measurements if the other values reach that far, and if they are neither too many nor written otherwise.
    """
    coded = values == -9
    rest, counts = np.unique(values[~coded], return_counts=True)
    if len(rest) < 5 or not rest[0] - np.ptp(rest) / 10 <= -9 <= rest[-1]:
        return True
    whole = np.array(["." not in cell and "," not in cell for cell in cells])
    spelled_apart = whole[coded].all() and not whole[~coded].any()
    return bool(spelled_apart or coded.sum() > 3 * counts.max() + 2)

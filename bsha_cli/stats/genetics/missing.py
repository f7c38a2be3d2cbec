"""Counting the SNPs that both people of a pair lack."""

import numpy as np

from bsha_cli.arrays import Array
from bsha_cli.stats.kernels import kernel


@kernel
def count_pairs(person: Array, firsts: Array, by_person: Array, start: int, both_missing: Array) -> None:
    """Gap g is `person[g]`'s, and its SNP's gaps begin at `firsts[g]`. One person's row is filled at a time."""
    for gap in by_person:
        if person[gap] >= start:
            row = np.uint32(person[gap] - start)
            for other in range(np.uint64(firsts[gap]), np.uint64(gap + 1)):
                both_missing[row, person[other]] += 1

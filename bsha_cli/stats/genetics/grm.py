"""PLINK's GRM: the mean of (x_j - 2p)(x_k - 2p) / 2p(1 - p) over the SNPs called in both people."""

import math
import threading
from dataclasses import dataclass, field
from itertools import pairwise
from typing import Self

import numpy as np

from bsha_cli.arrays import Array, blocks

_STRIP = 1024


def equal_bands(people: int, count: int, rows: range | None = None) -> list[range]:
    """`rows` of the lower triangle (by default all), cut into `count` bands of about equal area."""
    rows = range(people) if rows is None else rows
    cuts = [round(math.sqrt(area)) for area in np.linspace(rows.start**2, rows.stop**2, count + 1)]
    return [range(start, stop) for start, stop in pairwise(cuts)]


def standardise(calls: Array, frequency: Array) -> Array:
    """(SNPs, people) calls as float32 scores; 0 where missing, and for a SNP that does not vary."""
    variance = 2 * frequency * (1 - frequency)
    scale = (np.divide(1, np.sqrt(variance), where=variance > 0, out=np.zeros(len(variance)))).astype(np.float32)
    mean = (2 * frequency).astype(np.float32)
    scores = np.empty(calls.shape, np.float32)
    for block in blocks(len(calls), max(1, 2**16 // calls.shape[1])):  # pieces that stay in the cache
        piece = scores[block]
        piece[:] = calls[block]
        piece -= mean[block, None]
        piece *= scale[block, None]
    return scores


@dataclass
class GrmBand:
    """Running sums for the rows from `start` on, against every column up to the last of them.

    Products are taken in float32, a block of SNPs at a time, and summed in float64. Threads may share one.
    """

    start: int
    sums: Array
    both_missing: Array
    missing: Array
    snps: int = 0
    _lock: threading.Lock = field(default_factory=threading.Lock)

    @classmethod
    def empty(cls, rows: range) -> Self:
        shape = (len(rows), rows.stop)
        return cls(rows.start, np.zeros(shape), np.zeros(shape, np.int32), np.zeros(rows.stop, np.int32))

    def state(self) -> dict[str, object]:
        return {name: value for name, value in vars(self).items() if name != "_lock"}

    def add(self, block: tuple[Array, Array]) -> int:
        """Add (SNPs, people) calls, of which negative ones are missing, with their frequencies; returns the SNPs."""
        people = len(self.missing)
        calls, frequency = block[0][:, :people], block[1]
        scores = standardise(calls, frequency)
        if calls.min() < 0:
            gaps = np.flatnonzero(calls < 0)
            scores.ravel()[gaps] = 0
            self._count_missing(gaps)
        for strip in blocks(people, _STRIP, self.start):
            own, rows = scores[:, strip], slice(strip.start - self.start, strip.stop - self.start)
            square, left = own.T @ own, own.T @ scores[:, : strip.start]  # NumPy takes the first by syrk
            with self._lock:
                self.sums[rows, strip] += square
                self.sums[rows, : strip.start] += left
        with self._lock:
            self.snps += len(calls)
        return len(calls)

    def _count_missing(self, gaps: Array) -> None:
        # Complete genotypes are spared numba's start-up.
        from bsha_cli.stats.genetics.missing import count_pairs

        snp, person = np.divmod(gaps, len(self.missing))
        by_person = np.argsort(person.astype(np.min_scalar_type(len(self.missing))), kind="stable")
        firsts = np.searchsorted(snp, np.arange(snp[-1] + 1))[snp]
        with self._lock:
            self.missing += np.bincount(person, minlength=len(self.missing))
            count_pairs(person.astype(np.uint32), firsts, by_person, self.start, self.both_missing)

    def triangle(self) -> tuple[Array, Array]:
        """The band's entries and their counts of SNPs, row by row up to the diagonal, as float32."""
        size = sum(range(self.start + 1, len(self.missing) + 1))
        values, counts = np.empty((2, size), np.float32)
        place = 0
        for i, row in enumerate(range(self.start, len(self.missing))):
            shared = self.both_missing[i, : row + 1] - self.missing[: row + 1] + (self.snps - self.missing[row])
            counts[place : place + row + 1] = shared
            values[place : place + row + 1] = self.sums[i, : row + 1] / np.maximum(shared, 1)
            place += row + 1
        return values, counts

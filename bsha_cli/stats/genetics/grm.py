"""PLINK's GRM: the mean of (x_j - 2p)(x_k - 2p) / 2p(1 - p) over the SNPs called in both people."""

import math
import threading
from dataclasses import dataclass, field
from itertools import pairwise
from types import ModuleType
from typing import Any, Self

import numpy as np

from bsha_cli.common.arrays import Array, blocks
from bsha_cli.runtime.devices import fetch, on_gpu

_STRIP = 1024
_COST_OF_A_PAIR = 250  # of missing calls, when it is listed; in terms of a dense product
_SUMS = ("sums", "both_missing", "missing")


def equal_bands(people: int, count: int, rows: range | None = None) -> list[range]:
    """`rows` of the lower triangle (by default all), cut into `count` bands of about equal area."""
    rows = range(people) if rows is None else rows
    cuts = [round(math.sqrt(area)) for area in np.linspace(rows.start**2, rows.stop**2, count + 1)]
    return [range(start, stop) for start, stop in pairwise(cuts)]


def standardise(calls: Array, frequency: Array) -> Array:
    """(SNPs, people) calls as float32 scores; 0 for a SNP that does not vary."""
    variance = 2 * frequency * (1 - frequency)
    scale = np.divide(1, np.sqrt(variance), where=variance > 0, out=np.zeros(len(variance)))
    mean, scale = np.asarray(np.array([2 * frequency, scale], np.float32), like=calls)
    scores = calls.astype(np.float32, order="C")
    scores -= mean[:, None]
    scores *= scale[:, None]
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
    def empty(cls, rows: range, library: ModuleType = np) -> Self:
        """With CuPy as the `library`, the sums are kept and computed on the GPU."""
        shape, zeros = (len(rows), rows.stop), library.zeros
        return cls(rows.start, zeros(shape), zeros(shape, np.int32), zeros(rows.stop, np.int32))

    def state(self) -> dict[str, Any]:
        return {"start": self.start, "snps": self.snps} | {name: fetch(getattr(self, name)) for name in _SUMS}

    @classmethod
    def resumed(cls, state: dict[str, Any], library: ModuleType) -> Self:
        return cls(**state | {name: library.asarray(state[name]) for name in _SUMS})

    def add(self, block: tuple[Array, Array]) -> int:
        """Add (SNPs, people) calls, of which negative ones are missing, with their frequencies; returns the SNPs."""
        calls = np.asarray(block[0][:, : len(self.missing)], like=self.sums)
        scores = standardise(calls, block[1])
        if calls.min() < 0:
            gaps = np.flatnonzero(calls < 0)
            scores.ravel()[gaps] = 0
            self._count_missing(calls, gaps)
        self._add_products(scores, self.sums)
        with self._lock:
            self.snps += len(calls)
        return len(calls)

    def _add_products(self, scores: Array, sums: Array) -> None:
        for strip in blocks(scores.shape[1], _STRIP, self.start):
            own, rows = scores[:, strip], slice(strip.start - self.start, strip.stop - self.start)
            square, left = own.T @ own, own.T @ scores[:, : strip.start]  # NumPy takes the first by syrk
            with self._lock:
                for into, product in ((sums[rows, strip], square), (sums[rows, : strip.start], left)):
                    np.add(into, product, out=into, casting="unsafe")

    def _count_missing(self, calls: Array, gaps: Array) -> None:
        """Count the SNPs that each person lacks, and that both of each pair lack. `gaps` are places in `calls`."""
        people = len(self.missing)
        snp, person = np.divmod(gaps, people)
        with self._lock:
            self.missing += np.bincount(person, minlength=people)
        if on_gpu(calls) or _COST_OF_A_PAIR * np.square(np.bincount(snp)).sum() > calls.size * people:
            self._add_products((calls < 0).astype(np.float32), self.both_missing)
            return
        # A gap is paired with those of its SNP up to itself. Going person by person keeps their row in the cache.
        partners = np.arange(1, len(gaps) + 1) - np.searchsorted(snp, np.arange(snp[-1] + 1))[snp]
        by_person = np.argsort(person.astype(np.min_scalar_type(people)), kind="stable")
        for block in blocks(len(gaps), 1024, int(np.sum(person < self.start))):
            own = by_person[block]
            counts = partners[own]
            others = np.arange(counts.sum()) + np.repeat(own + 1 - np.cumsum(counts), counts)
            places = np.repeat((person[own] - self.start) * people, counts) + person[others]
            with self._lock:
                np.add.at(self.both_missing.ravel(), places, np.int32(1))

    def triangle(self) -> tuple[Array, Array]:
        """The band's entries and their counts of SNPs, row by row up to the diagonal, as float32."""
        size = sum(range(self.start + 1, len(self.missing) + 1))
        values, counts = np.empty((2, size), np.float32)
        sums, both_missing, missing = (fetch(getattr(self, name)) for name in _SUMS)
        place = 0
        for i, row in enumerate(range(self.start, len(self.missing))):
            shared = both_missing[i, : row + 1] - missing[: row + 1] + (self.snps - missing[row])
            counts[place : place + row + 1] = shared
            values[place : place + row + 1] = sums[i, : row + 1] / np.maximum(shared, 1)
            place += row + 1
        return values, counts

"""Shuffling MZ and DZ labels among same-sex twin pairs. Other relatives stay as they are."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from bsha_cli.common.arrays import Array
from bsha_cli.designs.families.stats.moments import Kind
from bsha_cli.designs.families.stats.pedigree import Pedigree
from bsha_cli.runtime import cached
from bsha_cli.stats.kernels import kernel
from bsha_cli.stats.study import Scheme, Shuffles


@dataclass(frozen=True)
class TwinLabels(Scheme):
    """The `pairs` (numbers in `Pedigree.pairs`) whose label `mz` may be shuffled within each of `strata`."""

    pairs: Array
    first: Array
    second: Array
    mz: Array
    strata: list[Array]
    name, flops, is_standard = "MZ and DZ labels", 0, False

    @classmethod
    def of(cls, pedigree: Pedigree) -> Self:
        """Sexes are shuffled apart."""
        pairs, sex, chosen = pedigree.pairs, pedigree.sex, pedigree.same_sex_twins
        first = pairs.first[chosen]
        strata = [np.flatnonzero(sex[first] == each) for each in np.unique(sex[first])]
        return cls(chosen, first, pairs.second[chosen], pairs.mz[chosen], strata)

    def shuffled(self, shuffles: Shuffles) -> Array:
        """(shuffles, pairs) labels, 1 for MZ."""
        labels = np.tile(self.mz.astype(np.float32), (len(shuffles), 1))
        for row, rng in zip(labels, shuffles, strict=True):
            for stratum in self.strata:
                row[stratum] = rng.permutation(row[stratum]) if rng else row[stratum]
        return labels

    def scores(self, study: Any, shuffles: Shuffles) -> Array:
        labels = self.shuffled(shuffles)
        return study.by_blocks(len(labels), lambda residuals: self._scores(residuals, labels))

    def _scores(self, residuals: Array, labels: Array) -> Array:
        """(shuffles, V) scores for A under `labels`, close to the signed root of the likelihood ratio.

        C ≥ 0 caps A by the correlation of all the pairs. Scores past that cap count for less, as they do in
        the likelihood ratio, which quiets the noise wherever twins are unalike. No shuffle changes the cap.
        """
        terms, r = self.score_terms(residuals)
        z, share = labels @ terms, self.mz.mean()
        error = 2 * (1 - r * r) / np.sqrt(len(self.mz) * share * (1 - share))
        cap = (2 * r / (1 + share) / error).astype(np.float32)
        return np.minimum(z, np.sqrt(cap * (2 * np.maximum(z, cap) - cap)))

    def score_terms(self, residuals: Array) -> tuple[Array, Array]:
        """(pairs, V) terms whose sum over the MZ pairs has variance 1 under shuffling; and all pairs' correlation.

        A pair's term is the slope of its log likelihood in its correlation, at that of all the pairs. That is
        the null model's fit, and no shuffle changes it, so a shuffle costs one product.
        """
        r = np.clip(self._all.correlation(residuals), 0, 0.99)
        terms, variance = np.empty((len(self.mz), len(r)), np.float32), np.zeros(len(r))
        for stratum in self.strata:
            size, mz = len(stratum), int(self.mz[stratum].sum())
            squares = _centred_slopes(residuals, self.first, self.second, stratum, r, terms)
            variance += squares * (mz * (size - mz) / size / max(size - 1, 1))
        terms *= (np.maximum(variance, 1e-30) ** -0.5).astype(np.float32)
        return terms, r

    @cached
    def _all(self) -> Kind:
        return Kind(1.0, self.first, self.second, np.full(len(self.mz), 1 / max(len(self.mz), 1)), 1.0)


@kernel
def _centred_slopes(residuals: Array, first: Array, second: Array, stratum: Array, r: Array, terms: Array) -> Array:
    """Fills the `stratum`'s rows of `terms`, and returns their sums of squares. A pair with a gap has no slope."""
    total, squares = np.zeros(len(r)), np.zeros(len(r))
    for p in stratum:
        a, b, row = residuals[first[p]], residuals[second[p]], terms[p]
        for v in range(len(r)):
            cross = a[v] * b[v]
            row[v] = cross + r[v] * (r[v] * cross - a[v] * a[v] - b[v] * b[v]) if cross != 0 else cross
            total[v] += row[v]
    for p in stratum:
        row, share = terms[p], 1 / len(stratum)
        for v in range(len(r)):
            row[v] -= total[v] * share
            squares[v] += row[v] * row[v]
    return squares

"""APACE's whole-image summaries of the NNLS map, and its aggregate heritability."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, reduce

import numpy as np

from bsha_cli.common.arrays import Array, blocks
from bsha_cli.designs.families.stats.nnls import A
from bsha_cli.designs.families.stats.study import TwinStudy
from bsha_cli.runtime import imap, pmap
from bsha_cli.stats.study import BLOCK, Shuffles


@dataclass(frozen=True)
class ApaceSummaries:
    """`variances` are the voxels' own, in the images' units."""

    study: TwinStudy
    variances: Array

    @cached_property
    def pair_correlations(self) -> Array:
        """The correlation of each pair's whole residual images."""
        pairs = self.study.pedigree.pairs
        scale = np.sqrt(self._relative_variances, dtype=np.float64)

        def sums(block: slice) -> Array:
            image = self.study.residuals(block) * scale[block]
            a, b = image[pairs.first], image[pairs.second]
            return np.stack([term.sum(axis=1) for term in (a, b, a * a, b * b, a * b)])

        a, b, aa, bb, ab = reduce(np.add, imap(sums, blocks(len(scale), BLOCK))) / len(scale)
        return (ab - a * b) / np.sqrt(np.maximum((aa - a * a) * (bb - b * b), 1e-300))

    @cached_property
    def _relative_variances(self) -> Array:
        return (self.variances / self.variances.mean()).astype(np.float32)

    def shuffled(self, shuffles: Shuffles) -> Array:
        """(shuffles, summaries), with the MZ and DZ labels shuffled."""
        pairs, labels = self.study.pedigree.pairs, self.study.scheme
        member = self.study.classes.member
        change = np.zeros((len(shuffles), 1, len(pairs.first)), np.float32)
        change[:, 0, labels.pairs] = labels.shuffled(shuffles) - labels.mz
        towards_mz = member[:, pairs.mz.argmax()].astype(np.float32) - member[:, pairs.dz.argmax()]
        people = np.ones((len(shuffles), len(self.study.pedigree)), np.float32)
        return self._summarise(
            member + change * towards_mz[:, None], people, pairs.mz + change[:, 0], pairs.dz - change[:, 0]
        )

    def resampled(self, generators: Sequence[np.random.Generator]) -> Array:
        """(generators, summaries), with whole families drawn again within MZ, DZ and the rest."""
        pedigree = self.study.pedigree
        times = np.zeros((len(generators), len(pedigree.family_kind)), np.float32)
        for row, rng in zip(times, generators, strict=True):
            for kind in np.unique(pedigree.family_kind):
                families = np.flatnonzero(pedigree.family_kind == kind)
                np.add.at(row, rng.choice(families, len(families)), 1)
        people = times[:, pedigree.family_number]
        each = people[:, pedigree.pairs.first]
        return self._summarise(
            each[:, None] * self.study.classes.member, people, each * pedigree.pairs.mz, each * pedigree.pairs.dz
        )

    def _summarise(self, member: Array, people: Array, mz: Array, dz: Array) -> Array:
        """For B versions of the study, in which pairs count (B, classes, pairs) times and people (B, N)."""
        study, pairs = self.study, self.study.pedigree.pairs
        solver = study.classes.solver(member, people.sum(axis=1, dtype=float), study.free)
        per_freedom = people / (people.sum(axis=1, keepdims=True) - study.design.shape[1])
        h2 = np.empty((len(people), study.n_voxels), np.float32)

        def fit(block: slice) -> Array:
            """Fills in `h2`, and returns the sums of the genetic variance and of the whole."""
            residuals = study.residuals(block).astype(np.float32, copy=False)
            variance = per_freedom @ np.square(residuals)
            differences = np.square(residuals[pairs.first] - residuals[pairs.second])
            own = solver.shares(differences, variance, components=1)[:, A]
            h2[:, block] = own = own if study.gaps is None else np.minimum(own / study.gaps[block].coverage, 1)
            return np.array([each @ self._relative_variances[block] for each in (own * variance, variance)], float)

        genetic, whole = reduce(np.add, imap(fit, blocks(study.n_voxels, 2 * BLOCK)))
        mean, *rest = np.transpose(pmap(_describe, h2))
        r = self.pair_correlations
        aggregate = mz @ r / mz.sum(axis=1) - dz @ r / dz.sum(axis=1)
        return np.column_stack([mean, genetic / whole, *rest, aggregate])


def _describe(h2: Array) -> list[float]:
    """The mean, the median, the upper quartile, and the means above those two."""
    ordered = np.sort(h2)
    places = np.clip(np.array([0.5, 0.75]) * len(h2) - 0.5, 0, len(h2) - 1)  # MATLAB's quantiles, as APACE's
    below, part = places.astype(int), places % 1
    cuts = ordered[below] + part * (ordered[np.minimum(below + 1, len(h2) - 1)] - ordered[below])
    tops = [ordered[np.searchsorted(ordered, np.float32(cut), "right") :] for cut in cuts]
    above = [top.mean() if len(top) else cut for top, cut in zip(tops, cuts, strict=True)]
    return [h2.mean(), *cuts, *above]

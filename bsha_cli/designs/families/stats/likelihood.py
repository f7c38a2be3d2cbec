"""The restricted likelihood of families, exact with covariates, at a cost that does not grow with people.

A family's covariance is A·kinship + C + T·[twins] + E·I. Families of one shape share its inverse W, whose
entries take only P different values w. So r'Wr, X'Wr and X'WX are sums over P terms that are gathered once.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np

from bsha_cli.common.arrays import Array, blocks
from bsha_cli.designs.families.stats import reml
from bsha_cli.designs.families.stats.pedigree import Pedigree
from bsha_cli.runtime import cached

_MOST_NUMBERS = 2_000_000  # in one array


@dataclass(frozen=True)
class FamilyLikelihood:
    """Entry class p is made of the pairs of people `ends[p]` (2, n), a person with themselves included."""

    shapes: reml.Shapes
    design: Array
    ends: list[Array]

    @classmethod
    def of(cls, pedigree: Pedigree, design: Array) -> Self:
        sizes, kinships, twins, inverses, ends = [], [], [], [], []
        for members in pedigree.members:
            size = members.shape[1]
            a, b = np.repeat(members, size, axis=1), np.tile(members, size)
            patterns = np.hstack([pedigree.kinship(a, b), pedigree.birth[a] == pedigree.birth[b]])
            distinct, which = np.unique(patterns, axis=0, return_inverse=True)
            for number, pattern in enumerate(distinct):
                kinship, born_together = pattern.reshape(2, size, size)
                alike = which.ravel() == number
                sizes.append((size, alike.sum()))
                kinships.append(kinship.ravel())
                twins.append(born_together.ravel())
                # Entries that are equal at one arbitrary point are equal by symmetry, so everywhere.
                arbitrary = 0.4371 * kinship + 0.2113 + 0.1291 * born_together + 0.2225 * np.eye(size)
                inverses.append(np.linalg.inv(arbitrary).ravel())
                ends += list(np.stack([a[alike].T, b[alike].T], axis=1))
        entry_class = np.unique(np.concatenate(inverses).round(11), return_inverse=True)[1]
        grouped = [np.hstack([ends[e] for e in np.flatnonzero(entry_class == p)]) for p in range(entry_class.max() + 1)]
        shapes = reml.Shapes(
            np.array(sizes, np.int64),
            np.concatenate(kinships),
            np.concatenate(twins),
            entry_class.astype(np.int64),
            np.stack([design[a].T @ design[b] for a, b in grouped]),
            float(len(design) - design.shape[1]),
        )
        return cls(shapes, design, grouped)

    def gather(self, residuals: Array) -> Array:
        """(V, P, q + 1): for each entry class, the terms of X'Wr and last of r'Wr, from (N, V) `residuals`."""
        residuals = np.asarray(residuals, np.float64)
        terms = np.empty((residuals.shape[1], len(self.ends), self.design.shape[1] + 1))
        for p, (a, b) in enumerate(self.ends):
            theirs = residuals[b]
            terms[:, p, :-1] = theirs.T @ self.design[a]
            terms[:, p, -1] = np.einsum("nv,nv->v", residuals[a], theirs)
        return terms

    def on_grid(self, shares: Array) -> "GridLikelihood":
        """The profile likelihood at (G, 3) shares of A, C and T, for many voxels at once."""
        return GridLikelihood(*reml.weights_at(self.shapes, shares), self.shapes)


@dataclass(frozen=True)
class GridLikelihood:
    """With hundreds of covariates the whole grid's matrices would not fit, so it goes a few points at a time."""

    weights: Array
    log_determinants: Array
    shapes: reml.Shapes

    def _factorise(self, points: slice) -> tuple[Array, Array]:
        """The inverse Cholesky factors of X'WX, and the whole log determinants."""
        factors = np.linalg.cholesky(np.tensordot(self.weights[points], self.shapes.cross, 1))
        own = 2 * np.log(np.diagonal(factors, axis1=1, axis2=2)).sum(axis=1)
        return np.linalg.inv(factors), self.log_determinants[points] + own

    @cached
    def _whole_grid(self) -> tuple[Array, Array]:
        return self._factorise(slice(None))

    def __call__(self, terms: Array) -> Array:
        """(V, G) log likelihoods, less that of the grid's first point."""
        voxels, classes, width = terms.shape
        by_class = terms.transpose(1, 2, 0).reshape(classes, -1)
        loglik, fits = np.empty((len(self.weights), voxels)), len(self.weights) * width**2 <= _MOST_NUMBERS
        for points in blocks(len(loglik), max(_MOST_NUMBERS // (width * max(width, voxels)), 1)):
            whiteners, determinants = (each[points] for each in self._whole_grid) if fits else self._factorise(points)
            sums = (self.weights[points] @ by_class).reshape(len(whiteners), width, voxels)
            explained = whiteners @ sums[:, :-1]
            squares = sums[:, -1] - np.einsum("gqv,gqv->gv", explained, explained)
            loglik[points] = self.shapes.freedom * np.log(np.maximum(squares, 1e-300)) + determinants[:, None]
        return ((loglik[0] - loglik) / 2).T

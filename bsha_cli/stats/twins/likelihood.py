"""The restricted likelihood of families, exact with covariates, at a cost that does not grow with people.

A family's covariance is A·kinship + C + T·[twins] + E·I. Families of one shape share its inverse W, whose
entries take only P different values w. So r'Wr, X'Wr and X'WX are sums over P terms that are gathered once.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np

from bsha_cli.arrays import Array
from bsha_cli.stats.twins import reml
from bsha_cli.stats.twins.pedigree import Pedigree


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
        weights, log_determinants = reml.weights_at(self.shapes, shares)
        factors = np.linalg.cholesky(np.tensordot(weights, self.shapes.cross, 1))
        log_determinants += 2 * np.log(np.diagonal(factors, axis1=1, axis2=2)).sum(axis=1)
        return GridLikelihood(weights, np.linalg.inv(factors), log_determinants, self.shapes.freedom)


@dataclass(frozen=True)
class GridLikelihood:
    weights: Array
    whiteners: Array
    log_determinants: Array
    freedom: float

    def __call__(self, terms: Array) -> Array:
        """(V, G) log likelihoods, less that of the grid's first point."""
        voxels, classes, width = terms.shape
        sums = (self.weights @ terms.transpose(1, 2, 0).reshape(classes, -1)).reshape(-1, width, voxels)
        explained = self.whiteners @ sums[:, :-1]
        squares = sums[:, -1] - np.einsum("gqv,gqv->gv", explained, explained)
        loglik = self.freedom * np.log(np.maximum(squares, 1e-300)) + self.log_determinants[:, None]
        return ((loglik[0] - loglik) / 2).T

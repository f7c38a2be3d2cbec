"""Non-negative least squares on squared differences (Grimes and Harvey; Chen and Nichols), in closed form.

Two people's squared difference has expectation 2A (1 - kinship) + 2C [other family] + 2T [not twins] + 2E.
Pairs of one class share that row, so the regression over all pairs needs only each class's sum. The class of
unrelated pairs is never listed: its sum is what the others leave of the total.
"""

from dataclasses import dataclass
from itertools import combinations
from typing import Self

import numpy as np

from bsha_cli.common.arrays import Array
from bsha_cli.designs.families.stats.pedigree import Pairs
from bsha_cli.stats.kernels import kernel

# The components in order: genes, the family's environment, an environment that only twins share; then E.
A, C, T, E = range(4)


@dataclass(frozen=True)
class PairClasses:
    """`member` (classes, pairs) marks each class's pairs; `rows` (classes + 1, 4) ends with unrelated pairs."""

    member: Array
    rows: Array

    @classmethod
    def of(cls, pairs: Pairs, twin_environment: bool) -> Self:
        kinds, which = np.unique(
            np.column_stack([pairs.kinship, pairs.twins | (not twin_environment)]), axis=0, return_inverse=True
        )
        rows = [[2 * (1 - kinship), 0, 2 * (1 - twins), 2] for kinship, twins in kinds]
        return cls(which.ravel() == np.arange(len(kinds))[:, None], np.array([*rows, [2, 2, 2, 2]], float))

    def solver(self, member: Array, people: Array, free: tuple[int, ...]) -> "Solver":
        """For the models with E and any of the components `free`, in each of B versions of the study.

        A version has so many `people`, and counts each pair `member` (B, classes, pairs) times in each class.
        """
        counts = member.sum(axis=2, dtype=float)
        weights = np.column_stack([counts, people * (people - 1.0) / 2 - counts.sum(axis=1)])
        models = [[*subset, E] for size in range(len(free)) for subset in combinations(free, size + 1)]
        inverses = np.zeros((len(member), len(models), 4, 4))
        for number, model in enumerate(models):
            normal = self.rows[:, model].T * weights[:, None] @ self.rows[:, model]
            inverses[:, number, np.array(model)[:, None], model] = np.linalg.pinv(normal, 1e-13)
        contrasts = (self.rows[:-1] - self.rows[-1]).T[:E] @ member
        return Solver(contrasts.astype(np.float32), 2 * contrasts.sum(axis=2), inverses)


@dataclass(frozen=True)
class Solver:
    """The normal equations of each model, for what E alone leaves unexplained.

    That is small, so the models can be compared even among millions of pairs.
    """

    contrasts: Array
    expected: Array
    inverses: Array

    def shares(self, squared_differences: Array, variance: Array, components: int = 4) -> Array:
        """(B, `components`, V) shares of the best model with no negative one, from (pairs, V) and (B, V)."""
        versions, dtype = len(variance), squared_differences.dtype
        sums = (self.contrasts.reshape(3 * versions, -1) @ squared_differences).reshape(versions, 3, -1)
        shares = np.empty((versions, components, sums.shape[2]), dtype)
        _best_feasible(self.inverses.astype(dtype), self.expected.astype(dtype), sums, variance, shares)
        return shares


@kernel
def _best_feasible(inverses: Array, expected: Array, sums: Array, variance: Array, shares: Array) -> None:
    """Each model in turn is tried on all the voxels, in a loop that vectorises."""
    number, size = shares.dtype.type, shares.shape[2]
    a, c, t = np.empty(size, number), np.empty(size, number), np.empty(size, number)
    e, gain = np.empty(size, number), np.empty(size, number)
    for b in range(len(shares)):
        for k in range(3):
            row, own, mean = sums[b, k], variance[b], expected[b, k]
            for v in range(size):
                row[v] = row[v] / own[v] - mean
        x, y, z = sums[b, A], sums[b, C], sums[b, T]
        for v in range(size):
            a[v], c[v], t[v], e[v], gain[v] = 0, 0, 0, 1, 0
        for m in inverses[b]:
            aa, ac, at, cc, ct, tt = m[A, A], m[A, C], m[A, T], m[C, C], m[C, T], m[T, T]
            ea, ec, et = m[E, A], m[E, C], m[E, T]
            for v in range(size):
                p, q = aa * x[v] + ac * y[v] + at * z[v], ac * x[v] + cc * y[v] + ct * z[v]
                r, s = at * x[v] + ct * y[v] + tt * z[v], ea * x[v] + ec * y[v] + et * z[v] + number(1)
                explained = p * x[v] + q * y[v] + r * z[v]
                if (p >= number(0)) & (q >= number(0)) & (r >= number(0)) & (s > number(-1e-6)) & (explained > gain[v]):
                    a[v], c[v], t[v], e[v], gain[v] = p, q, r, abs(s), explained
        for k in range(shares.shape[1]):
            component, out = (a, c, t, e)[k], shares[b, k]
            for v in range(size):
                out[v] = component[v] / (a[v] + c[v] + t[v] + e[v])

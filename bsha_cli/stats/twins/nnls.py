"""Non-negative least squares on squared differences (Grimes and Harvey; Chen and Nichols), in closed form.

Two people's squared difference has expectation 2A (1 - kinship) + 2C [other family] + 2T [not twins] + 2E.
Pairs of one class share that row, so the regression over all pairs needs only each class's sum. The class of
unrelated pairs is never listed: its sum is what the others leave of the total.
"""

from dataclasses import dataclass
from itertools import combinations
from typing import Self

import numpy as np

from bsha_cli.arrays import Array
from bsha_cli.stats.kernels import kernel
from bsha_cli.stats.twins.pedigree import Pairs

# The components in order: genes, the family's environment, an environment that only twins share; then E.
A, C, T, E = range(4)
_TILE = 256


@dataclass(frozen=True)
class PairClasses:
    """`member` (classes, pairs) marks each class's pairs; `rows` (classes + 1, 4) ends with unrelated pairs."""

    member: Array
    rows: Array

    @classmethod
    def of(cls, pairs: Pairs, twin_environment: bool) -> Self:
        kinds, which = np.unique(
            np.column_stack([pairs.kinship, pairs.twins | (not twin_environment)]),
            axis=0,
            return_inverse=True,
        )
        rows = [[2 * (1 - kinship), 0, 2 * (1 - twins), 2] for kinship, twins in kinds]
        return cls(which.ravel() == np.arange(len(kinds))[:, None], np.array([*rows, [2, 2, 2, 2]], float))

    def solver(self, counts: Array, people: int, free: tuple[int, ...]) -> "Solver":
        """For `counts` of pairs in each class, and the models with E and any of the components `free`."""
        weights = np.append(counts, people * (people - 1) / 2 - counts.sum(dtype=float))
        models = [[*subset, E] for size in range(len(free) + 1) for subset in combinations(free, size)]
        solutions = np.zeros((len(models), 4, len(counts)))
        contrasts = (self.rows[:-1] - self.rows[-1]).T
        for solution, model in zip(solutions, models, strict=True):
            normal = self.rows[:, model].T * weights @ self.rows[:, model]
            solution[model] = np.linalg.pinv(normal, 1e-13) @ contrasts[model]
        return Solver(2.0 * counts.astype(float), solutions, contrasts.T @ solutions)


@dataclass(frozen=True)
class Solver:
    """Each model's components and explained sum of squares, as linear and quadratic forms.

    They act on the classes' sums less what E alone would give. Those are small numbers, so the models can be
    compared even among millions of pairs.
    """

    expected: Array
    solutions: Array
    explained: Array

    def shares(self, sums: Array, variance: Array) -> Array:
        """(4, V) shares of the best model with no negative component, from (classes, V) `sums`."""
        shares = np.empty((4, len(variance)))
        excess = sums - self.expected[:, None] * variance
        _best_feasible(self.solutions, self.explained, excess, np.asarray(variance, np.float64), shares)
        return shares


@kernel
def _best_feasible(solutions: Array, explained: Array, excess: Array, variance: Array, shares: Array) -> None:
    """Every inner loop runs over a tile of voxels, so that it vectorises."""
    trial, best = np.empty((5, _TILE)), np.empty((5, _TILE))  # the four components, and the gain over E alone
    for first in range(0, len(variance), _TILE):
        own = variance[first : first + _TILE]
        for model in range(len(solutions)):
            into = trial if model else best
            for v in range(len(own)):
                into[A, v], into[C, v], into[T, v], into[E, v], into[4, v] = 0.0, 0.0, 0.0, own[v], 0.0
            for i in range(len(excess) if model else 0):
                x = excess[i, first : first + _TILE]
                for k in range(4):
                    weight = solutions[model, k, i]
                    for v in range(len(own) if weight else 0):
                        trial[k, v] += weight * x[v]
                for j in range(len(excess)):
                    weight, y = explained[model, i, j], excess[j, first : first + _TILE]
                    for v in range(len(own)):
                        trial[4, v] += weight * x[v] * y[v]
            for k in range(5 if model else 0):  # the gain last, as it decides
                for v in range(len(own)):
                    feasible = (trial[A, v] >= 0) & (trial[C, v] >= 0) & (trial[T, v] >= 0) & (trial[E, v] > -1e-9)
                    best[k, v] = trial[k, v] if feasible & (trial[4, v] > best[4, v]) else best[k, v]
        for k in range(4):
            out = shares[k, first : first + _TILE]
            for v in range(len(own)):
                out[v] = abs(best[k, v]) / (best[A, v] + best[C, v] + best[T, v] + best[E, v])

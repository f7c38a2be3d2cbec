"""The poster's four estimators, each with its restricted likelihood-ratio test of A."""

from dataclasses import dataclass
from itertools import product

import numpy as np

from bsha_cli.common.arrays import Array
from bsha_cli.designs.families.stats import reml
from bsha_cli.designs.families.stats.likelihood import FamilyLikelihood
from bsha_cli.designs.families.stats.nnls import A, C, E, PairClasses, T
from bsha_cli.designs.families.stats.pedigree import Pairs
from bsha_cli.runtime import cached

_VANISHED = 1e-6  # under SPM's prior a component is never exactly 0


@dataclass(frozen=True)
class Fitter:
    """Fits the components `free` and E to (N, V) `residuals` of variance 1."""

    residuals: Array
    pairs: Pairs
    classes: PairClasses
    likelihood: FamilyLikelihood
    free: tuple[int, ...]

    @cached
    def _terms(self) -> Array:
        return self.likelihood.gather(self.residuals)

    @cached
    def _squared_differences(self) -> Array:
        return np.square(self.residuals[self.pairs.first] - self.residuals[self.pairs.second])

    def _least_squares(self, free: tuple[int, ...]) -> Array:
        people, voxels = self.residuals.shape
        solver = self.classes.solver(self.classes.member[None], np.array([people]), free)
        return solver.shares(self._squared_differences, np.ones((1, voxels)))[0].T

    def _maps(self, shares: Array, lrt: Array) -> dict[str, Array]:
        maps = {"h2": shares[:, A], "c2": shares[:, C] + shares[:, T], "e2": shares[:, E]}
        if T in self.free:
            maps["t2"] = shares[:, T]
        return {**maps, "lrt": np.maximum(lrt, 0) * (shares[:, A] > _VANISHED)}

    def tested(self, shares: Array) -> dict[str, Array]:
        """APACE's test of (V, 4) `shares`: against the NNLS fit without A, at the least-squares variance."""
        full, null = (
            reml.loglik_at(self.likelihood.shapes, self._terms, each)
            for each in (shares, self._least_squares(self.free[1:]))
        )
        return self._maps(shares, 2 * (full - null))

    def nnls(self) -> dict[str, Array]:
        return self.tested(self._least_squares(self.free))

    def _two_stages(self, free: tuple[int, ...]) -> tuple[Array, Array]:
        """Newton's method from the NNLS fit; then, where that failed or a grid beats it, from the grid's best."""
        shapes, start = self.likelihood.shapes, self._least_squares(free)
        shares, loglik = reml.maximise(shapes, self._terms, start + np.eye(4)[E] * (start[:, [E]] < 0.01) * 0.01, free)
        steps = [np.arange(10) / 10 if component in free else [0] for component in (A, C, T)]
        points = np.array([(*point, 1 - sum(point)) for point in product(*steps) if sum(point) < 0.95])
        on_grid = self.likelihood.on_grid(points[:, :3])(self._terms)
        independent = reml.maximise(shapes, self._terms, np.tile(points[0], (len(start), 1)), ())[1]
        again = ~(loglik > independent + on_grid.max(axis=1) - 1e-6)
        best = points[on_grid[again].argmax(axis=1)]
        shares[again], loglik[again] = reml.maximise(shapes, self._terms[again], best, free)
        return shares, loglik

    def reml(self, se: float | None = None) -> dict[str, Array]:
        """With a rough `se`, also the interval of h². A voxel that does not converge is NaN in every map."""
        (shares, full), (null_shares, null) = self._two_stages(self.free), self._two_stages(self.free[1:])
        shares = np.where((null > full)[:, None], null_shares, shares)
        maps = self._maps(shares, 2 * (full - null))
        if se is not None:
            ends = reml.h2_interval(self.likelihood.shapes, self._terms, shares, self.free, se)
            maps["h2_lower"], maps["h2_upper"] = ends.T
        return {name: np.where(np.isnan(full - null), np.nan, values) for name, values in maps.items()}

    def bayes_reml(self, prior: tuple[float, float]) -> dict[str, Array]:
        """SPM's fit: the mode under a normal `prior` (mean, variance) on each log component.

        Like SPM it descends from equal components, as there is always a second mode at the prior's mean.
        """
        start = np.full((len(self._terms), 4), 0.5)
        (shares, full), (_, null) = (
            reml.maximise(self.likelihood.shapes, self._terms, start, free, prior)
            for free in (self.free, self.free[1:])
        )
        maps = self._maps(shares, 2 * (full - null))
        return {name: np.where(np.isnan(full - null), np.nan, values) for name, values in maps.items()}

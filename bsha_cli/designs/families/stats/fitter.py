"""REML under each model, and the poster's other estimators, each with its restricted likelihood-ratio test."""

import math
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from bsha_cli.common.arrays import Array
from bsha_cli.designs.families.stats import reml
from bsha_cli.designs.families.stats.nnls import Solver
from bsha_cli.designs.families.stats.surface import Surface
from bsha_cli.designs.families.stats.weighting import Weighting
from bsha_cli.stats.pvalues import logp_of_lrt

SHARES = {"a": "h2", "c": "c2", "d": "d2"}
_ROUNDING = 1e-7
_VANISHED = 1e-6  # under SPM's prior a component is never exactly 0


class _Fit(NamedTuple):
    surface: Surface
    places: Array
    loglik: Array


@dataclass(frozen=True)
class Fitter:
    """Fits (N, V) `residuals` of variance 1, which are 0 for anybody not `present`.

    A model is named by its `components` besides E, such as "ac".
    """

    residuals: Array
    weighting: Weighting
    surfaces: dict[str, Surface]
    components: str
    present: Array
    _fits: dict[str, _Fit] = field(default_factory=dict)

    def _surface(self, model: str) -> Surface:
        return self.surfaces.get(model[-1:]) or next(iter(self.surfaces.values()))

    def _best(self, model: str) -> _Fit:
        """Newton's method from the best node. A model with one component less may still beat that."""
        if model not in self._fits:
            surface, free = self._surface(model), ("a" in model, model[-1:] in ("c", "d"))
            if not model:
                return _Fit(surface, np.full((self.residuals.shape[1], 2), -1.0), np.zeros(self.residuals.shape[1]))
            places, loglik = reml.maximise(surface, surface.best_node(*free), *free)
            for smaller in (self._best(model.replace(name, "")) for name in model):
                better = smaller.loglik >= loglik - _ROUNDING
                places[better], loglik[better] = smaller.places[better], smaller.loglik[better]
            self._fits[model] = _Fit(surface, places, loglik)
        return self._fits[model]

    def _named(self, model: str, shares: Array) -> dict[str, Array]:
        return {"h2": shares[0], "d2" if "d" in model else "c2": shares[1], "e2": shares[2]}

    def _ratio(self, model: str, without: str) -> Array:
        return 2 * (self._best(model).loglik - self._best(model.replace(without, "")).loglik)

    def reml(self, intervals: bool = False, everything: bool = False) -> dict[str, Array]:
        """The shares and the test of the first; with `intervals`, also that of h²; with `everything`, the rest.

        A voxel that does not converge is NaN in every map.
        """
        model, (surface, places, loglik) = self.components, self._best(self.components)
        shares = surface.axes.shares(places)
        maps = self._named(model, shares) | {"lrt": self._ratio(model, model[0])}
        for which, name in enumerate(list(maps)[: 3 if everything else intervals]):
            if name == "e2" and len(model) == 1:
                ends = 1 - np.array([maps[f"{SHARES[model]}_{end}"] for end in ("upper", "lower")])
            elif name == "e2" or name in map(SHARES.get, model):
                ends = reml.interval(surface, shares, loglik, which, len(model) == 1)
            else:
                continue
            maps[f"{name}_lower"], maps[f"{name}_upper"] = ends
        if everything:
            maps |= {"variance": np.exp(surface.log_variance(places, loglik))} | self._comparison()
        failed = np.isnan(maps["lrt"])
        return {name: np.where(failed, np.nan, values) for name, values in maps.items()} if failed.any() else maps

    def effect(self) -> dict[str, Array]:
        """That of the last covariate, with the shares at which it is found."""
        surface, places, _ = self._best(self.components)
        return self._named("ac", surface.axes.shares(places)) | dict(
            zip(("beta", "se"), surface.effect_at(places), strict=True)
        )

    def _comparison(self) -> dict[str, Array]:
        """The tests of C and D, and each model's -2 log L, AIC and shares, which are named as in "ace.h2"."""
        seconds = [name for name in self.surfaces if self.weighting.identifies(f"a{name}")]
        maps = {f"lrt_{name}": self._ratio(f"a{name}", name) for name in seconds}
        maps |= {f"logp_{name}": logp_of_lrt(maps[f"lrt_{name}"]) for name in seconds}
        for model in (*(f"a{name}" for name in seconds), *filter(self.weighting.identifies, "ac"), ""):
            surface, places, loglik = self._best(model)
            deviance = surface.freedom * (math.log(2 * math.pi) + 1) - 2 * loglik
            maps |= {f"minus2ll_{model}e": deviance, f"aic_{model}e": deviance + 2 * (len(model) + 1)}
            maps |= {f"{model}e.{name}": own for name, own in self._named(model, surface.axes.shares(places)).items()}
        return maps

    def _least_squares(self, model: str) -> Array:
        pairs, present = self.weighting.pedigree.pairs, self.present
        used = (self.weighting.pair_weights > 0) & present[pairs.first] & present[pairs.second]
        shared, weights = self.weighting.regressors("ac")[None, :, used], self.weighting.pair_weights[None, used]
        differences = np.square(np.subtract(*self.residuals[[pairs.first[used], pairs.second[used]]], dtype=float))
        variance = np.full((1, self.residuals.shape[1]), 1 / present.mean())
        return Solver.of(shared, weights, present.sum(keepdims=True), model).shares(differences, variance)[0]

    def _loglik_at(self, places: Array) -> Array:
        return reml.maximise(self._surface("c"), places, False, False)[1]

    def _with_test(self, shares: Array, lrt: Array) -> dict[str, Array]:
        return self._named("ac", shares) | {"lrt": np.maximum(lrt, 0) * (shares[0] > _VANISHED)}

    def tested(self, shares: Array) -> dict[str, Array]:
        """APACE's test of (3, V) `shares`: against the NNLS fit without A, at the least-squares variance."""
        surface, logliks = self._surface("c"), []
        for a, c, _ in (shares, self._least_squares(self.components[1:])):
            best = self._loglik_at(places := surface.axes.places(a, c))
            excess = surface.log_variance(places, best)
            logliks.append(best - surface.freedom / 2 * (np.expm1(excess) - excess))
        return self._with_test(shares, 2 * (logliks[0] - logliks[1]))

    def nnls(self) -> dict[str, Array]:
        return self.tested(self._least_squares(self.components))

    def bayes_reml(self, prior: tuple[float, float]) -> dict[str, Array]:
        """SPM's fit: the mode under a normal `prior` (mean, variance) on each log component."""
        surface = self._surface("c")
        full, null = (reml.mode(surface, first, "c" in self.components, prior) for first in (True, False))
        lrt = 2 * (self._loglik_at(full) - self._loglik_at(null))
        return self._with_test(surface.axes.shares(full) + 0 * lrt, lrt)

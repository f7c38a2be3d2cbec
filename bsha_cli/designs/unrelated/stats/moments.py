"""MMHE (Ge et al. 2017) and MEGHA (Ge et al. 2015). Both rest on the score statistic."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy import special

from bsha_cli.common.arrays import Array


@dataclass(frozen=True)
class ScoreTest:
    """Each voxel's standardised `score` and the `se` of its h², from `size` eigenvalues with this `mean`.

    `coverage` is the share of people who have it, where the others' residuals were taken as 0.
    """

    score: Array
    se: Array
    mean: Array
    size: Array
    coverage: Array

    @classmethod
    def of(cls, score: Array, se: float, mean: float, size: int) -> Self:
        return cls(score, *(np.full(len(score), each) for each in (se, mean, size, 1.0)))

    def h2(self) -> Array:
        """Unclipped. The line through z² against λ has slope g and intercept e, and h² = g / (g + e)."""
        slope = self.score * self.se
        return slope / np.maximum(1 + slope * (1 - self.mean), 1e-3) / self.coverage


def mmhe(test: ScoreTest) -> dict[str, Array]:
    """Moment matching with negative components set to 0, and its Wald test."""
    h2, se = np.clip(test.h2(), 0, 1), test.se / test.coverage
    return _with_interval(h2, se, np.where(h2 > 0, special.log_ndtr(-h2 / se), 0.0))


def megha(test: ScoreTest) -> dict[str, Array]:
    """The score test against a scaled χ², and the h² whose Wald test would give the same p."""
    trace, spread, se = test.mean * test.size, 2 / test.se**2, test.se / test.coverage
    score = trace / 2 + test.score / test.se
    log_p = _log_gamma_tail(trace**2 / spread / 2, np.maximum(score, 0) * trace / spread)
    return _with_interval(np.clip(-se * special.ndtri_exp(log_p), 0, 1), se, log_p)


def _log_gamma_tail(shape: Array, x: Array) -> Array:
    """log of the regularised upper gamma function; by its asymptotic form where that underflows."""
    tail = special.gammaincc(shape, x)
    far = tail < 1e-300
    log_tail, shape, x = np.log(np.where(far, 1, tail)), shape[far], x[far]
    log_tail[far] = shape * np.log(x) - x - special.gammaln(shape) - np.log(x - shape + 1)
    return log_tail


def _with_interval(h2: Array, se: Array, log_p: Array) -> dict[str, Array]:
    return {
        "h2": h2,
        "se": se,
        "h2_lower": np.clip(h2 - 1.96 * se, 0, 1),
        "h2_upper": np.clip(h2 + 1.96 * se, 0, 1),
        "logp": -log_p / np.log(10) + 0.0,
    }

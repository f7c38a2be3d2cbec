"""MMHE (Ge et al. 2017) and MEGHA (Ge et al. 2015). Both rest on the score statistic."""

import numpy as np
from scipy import special

from bsha_cli.arrays import Array
from bsha_cli.stats.unrelated.study import UnrelatedStudy


def mmhe(study: UnrelatedStudy) -> dict[str, Array]:
    """Moment matching with negative components set to 0, and its Wald test."""
    h2 = np.clip(study.moments()[:, 0], 0, 1).astype(np.float64)
    se = study.standard_error
    return _with_interval(h2, se, np.where(h2 > 0, special.log_ndtr(-h2 / se), 0.0))


def megha(study: UnrelatedStudy) -> dict[str, Array]:
    """The score test against a scaled χ², and the h² whose Wald test would give the same p."""
    se, trace = study.standard_error, study.eigenvalues.sum()
    spread = 2 / se**2
    score = trace / 2 + study.whole_score().astype(np.float64) / se
    log_p = _log_gamma_tail(trace**2 / spread / 2, np.maximum(score, 0) * trace / spread)
    return _with_interval(np.clip(-se * special.ndtri_exp(log_p), 0, 1), se, log_p)


def _log_gamma_tail(shape: float, x: Array) -> Array:
    """log of the regularised upper gamma function; by its asymptotic form where that underflows."""
    tail = special.gammaincc(shape, x)
    far = tail < 1e-300
    log_tail = np.log(np.where(far, 1, tail))
    log_tail[far] = shape * np.log(x[far]) - x[far] - special.gammaln(shape) - np.log(x[far] - shape + 1)
    return log_tail


def _with_interval(h2: Array, se: float, log_p: Array) -> dict[str, Array]:
    return {
        "h2": h2,
        "se": np.full(len(h2), se),
        "h2_lower": np.clip(h2 - 1.96 * se, 0, 1),
        "h2_upper": np.clip(h2 + 1.96 * se, 0, 1),
        "logp": -log_p / np.log(10) + 0.0,
    }

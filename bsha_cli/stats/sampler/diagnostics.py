"""Rank-normalised split R-hat and bulk effective sample size (Vehtari et al. 2021)."""

import numpy as np

from bsha_cli.common.arrays import Array
from bsha_cli.stats.ranks import normal_scores


def _halves(draws: Array) -> Array:
    half = draws.shape[1] // 2
    return np.concatenate([draws[:, :half], draws[:, -half:]])


def _scores(draws: Array) -> Array:
    return normal_scores(draws.reshape(1, -1)).reshape(draws.shape)


def _variances(draws: Array) -> tuple[float, float]:
    """The variance within chains, and the estimate of the whole variance."""
    within = draws.var(axis=1, ddof=1).mean()
    return within, within * (1 - 1 / draws.shape[1]) + draws.mean(axis=1).var(ddof=1)


def r_hat(draws: Array) -> float | None:
    """For (chains, draws); 1 where nothing varies, and None where there are too few draws."""
    if draws.shape[1] < 4:
        return None
    halves = _halves(draws)
    ratios = [1.0] if np.ptp(halves) == 0 else []
    for each in (halves, np.abs(halves - np.median(halves))):
        within, whole = _variances(_scores(each))
        if whole > 1e-12:
            ratios.append(whole / max(within, 1e-12))
    return float(np.sqrt(max(ratios)))


def effective_size(draws: Array) -> float | None:
    """For (chains, draws), by Geyer's initial monotone sequence."""
    if draws.shape[1] < 8:
        return None
    scores = _scores(_halves(draws))
    within, whole = _variances(scores)
    if whole < 1e-12:
        return float(scores.size)
    length = scores.shape[1]
    spectrum = np.abs(np.fft.rfft(scores - scores.mean(axis=1, keepdims=True), 2 * length)) ** 2
    correlation = 1 - (within - np.fft.irfft(spectrum)[:, :length].mean(axis=0) / length) / whole
    correlation[0] = 1
    pairs = correlation[: length // 2 * 2].reshape(-1, 2).sum(axis=1)
    time = 2 * np.maximum(np.minimum.accumulate(pairs), 0).sum() - 1
    return float(scores.size / max(time, 1 / np.log10(scores.size)))

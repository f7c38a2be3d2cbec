"""Posterior summaries from the chains' tallies."""

import numpy as np

from bsha_cli.common.arrays import Array


def quantile(mass: Array, levels: Array, share: float) -> Array:
    """A quantile of h² for each voxel, from its probabilities `mass` (levels, V) of the active levels.

    Level 0 takes whatever is left. Each other level stands for the cell around it, within which the
    quantile is interpolated.
    """
    bounds = np.append((levels[:-1] + levels[1:]) / 2, levels[-1]).astype(np.float32)
    above = np.zeros(mass.shape[1], np.float32)
    value = np.zeros(mass.shape[1], np.float32)
    for level in range(len(levels) - 1, 0, -1):
        if mass[level].any():
            crossing = np.flatnonzero((above <= 1 - share) & (above + mass[level] > 1 - share))
            depth = (1 - share - above[crossing]) / mass[level, crossing]
            value[crossing] = bounds[level] - depth * (bounds[level] - bounds[level - 1])
            above += mass[level]
    return value


def median(mass: Array, levels: Array) -> Array:
    return quantile(mass, levels, 0.5)


def summarise(mass: Array, levels: Array) -> dict[str, Array]:
    """The posterior's median, mean, central 95% interval and probability of being active."""
    return {
        "h2": median(mass, levels),
        "h2_mean": levels.astype(np.float32) @ mass,
        "h2_lower": quantile(mass, levels, 0.025),
        "h2_upper": quantile(mass, levels, 0.975),
        "pip": np.minimum(mass.sum(axis=0), 1),
    }

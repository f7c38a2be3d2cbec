"""Gaussian random fields."""

import numpy as np

from bsha_cli.arrays import Array


def _blur(length: int, fwhm: float) -> Array:
    """Gaussian smoothing as a matrix whose rows have unit length, so that the variance stays 1 at the edges."""
    distance = np.subtract.outer(np.arange(length), np.arange(length))
    weights = 0.5 ** ((2 * distance / fwhm) ** 2)
    weights[weights < 1e-9] = 0
    return (weights / np.linalg.norm(weights, axis=1, keepdims=True)).astype(np.float32)


def fields(count: int, mask: Array, fwhm: float, rng: np.random.Generator) -> Array:
    """(count, voxels of `mask`) independent fields of unit variance, smoothed by `fwhm` voxels."""
    out = np.empty((count, int(mask.sum())), np.float32)
    if not fwhm:
        return rng.standard_normal(dtype=np.float32, out=out)
    x, y, z = (_blur(length, fwhm) for length in mask.shape)
    inside = np.flatnonzero(mask)
    for row in out:
        white = rng.standard_normal(mask.shape, np.float32)
        row[:] = (x @ (y @ white @ z.T).reshape(len(x), -1)).ravel()[inside]
    return out

"""Gaussian random fields."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from bsha_cli.common.arrays import Array, blocks

_FACTORS = 6
_NUMBERS_IN_CACHE = 30_000


def _kernel(length: int, fwhm: float) -> Array:
    """Gaussian smoothing as a matrix whose rows have unit length, so that the variance stays 1 at the edges."""
    distance = np.subtract.outer(np.arange(length), np.arange(length))
    weights = 0.5 ** ((2 * distance / fwhm) ** 2)
    weights[weights < 1e-9] = 0
    return (weights / np.linalg.norm(weights, axis=1, keepdims=True)).astype(np.float32)


def _smoothed(volumes: Array, kernels: list[Array]) -> Array:
    """One volume or several, each as a row."""
    x, y, z = kernels
    several = volumes.shape[:-3]
    return (x @ (y @ volumes @ z.T).reshape(*several, len(x), -1)).reshape(*several, -1)


def fields(count: int, mask: Array, fwhm: float, rng: np.random.Generator, sd: Array | None = None) -> Array:
    """(count, voxels of `mask`) independent fields of unit variance, smoothed by `fwhm` voxels.

    With a volume `sd`, the white noise is multiplied by that before it is smoothed.
    """
    out, inside = np.empty((count, int(mask.sum())), np.float32), np.flatnonzero(mask)
    if not fwhm:
        rng.standard_normal(dtype=np.float32, out=out)
        return out if sd is None else out * sd[mask]
    kernels = [_kernel(length, fwhm) for length in mask.shape]
    for block in blocks(count, max(_NUMBERS_IN_CACHE // mask.size, 1)):
        white = rng.standard_normal((len(out[block]), *mask.shape), np.float32)
        out[block] = _smoothed(white if sd is None else white * sd, kernels).take(inside, axis=1)
    return out


@dataclass(frozen=True)
class Texture:
    """Smooth noise under a sharp map of variances, as the papers simulate it."""

    mask: Array
    fwhm: float

    def blurred(self, variance: Array | float) -> Array:
        """The variance that `draw` gives each voxel."""
        return np.asarray(variance)

    def draw(self, count: int, variance: Array | float, rng: np.random.Generator) -> Array:
        """(count, voxels) independent images of one source of variance."""
        return fields(count, self.mask, self.fwhm, rng) * np.sqrt(variance, dtype=np.float32)


@dataclass(frozen=True)
class LifelikeTexture(Texture):
    """Smoothing comes after the genes, and a few smooth factors with these (factors, V) `loadings` span the mask."""

    loadings: Array

    @classmethod
    def of(cls, mask: Array, fwhm: float, share: float, rng: np.random.Generator) -> Self:
        """With factors that take this `share` of every voxel's variance. The first raises the whole image."""
        loadings = fields(_FACTORS, mask, max(mask.shape) / 2, rng)
        loadings[0] = 1.5
        return cls(mask, fwhm, loadings * np.sqrt(share, dtype=np.float32) / np.linalg.norm(loadings, axis=0))

    def _volume(self, values: Array | float) -> Array:
        volume = np.zeros(self.mask.shape, np.float32)
        volume[self.mask] = values
        return volume

    def _by_squared_kernel(self, values: Array | float) -> Array:
        if not self.fwhm:
            return self._volume(values)[self.mask]
        kernels = [_kernel(length, self.fwhm) ** 2 for length in self.mask.shape]
        return _smoothed(self._volume(values), kernels)[self.mask.ravel()]

    @cached_property
    def _weight(self) -> Array:
        return self._by_squared_kernel(1.0)

    def blurred(self, variance: Array | float) -> Array:
        return self._by_squared_kernel(variance) / self._weight

    def draw(self, count: int, variance: Array | float, rng: np.random.Generator) -> Array:
        local = fields(count, self.mask, self.fwhm, rng, np.sqrt(self._volume(variance)))
        local *= np.sqrt((1 - np.square(self.loadings).sum(axis=0)) / self._weight)
        scores = rng.standard_normal((count, len(self.loadings)), np.float32)
        local += scores @ (self.loadings * np.sqrt(self.blurred(variance)))
        return local

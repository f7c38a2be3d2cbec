"""A map at several smoothing widths, and how much noise each width leaves."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from bsha_cli.common.arrays import Array
from bsha_cli.runtime import imap
from bsha_cli.stats.permutation import generators
from bsha_cli.stats.spatial.anatomy import Anatomy
from bsha_cli.stats.spatial.smoothing import Smoother
from bsha_cli.stats.streams import Stream
from bsha_cli.stats.study import Moments

# FWHM in lengths of an edge: none, and then from 1.4 to 32 in steps of √2.
WIDTHS = np.append(0, np.sqrt(2) ** np.arange(1, 11))
OCTAVES = [0, 1, 3, 5, 7, 9]
NOISE_MAPS = 48


def noise_maps(study: Moments, seed: int, moment: int = 0, count: int = NOISE_MAPS) -> Array:
    return np.ascontiguousarray(study.moment_noise(generators(seed, range(count), Stream.SMOOTHING), moment))


@dataclass(frozen=True)
class Scales:
    """For each of `widths` (in mm) and each voxel, the variance of the `noise` that is `left` and that is `removed`.

    `bands` has that of the difference between each octave and the next; the last is against the image's mean.
    """

    anatomy: Anatomy
    smoother: Smoother
    widths: Array
    noise: Array
    left: Array
    removed: Array
    bands: Array

    @classmethod
    def of(cls, noise: Array, anatomy: Anatomy, widths: Array = WIDTHS, fwhm: float | None = None) -> Self:
        """A `fwhm` in mm is added after the widths."""
        smoother = Smoother.of(anatomy)
        widths = widths * smoother.spacing
        widths = widths if fwhm is None else np.append(widths, fwhm)

        def squares(each: Array) -> Array:
            smoothed = smoother(each, widths)
            return np.square(np.vstack([smoothed, smoothed - each, bands_of(smoothed)]))

        variances = np.maximum(sum(imap(squares, noise)) / len(noise), 1e-20)
        return cls(anatomy, smoother, widths, noise, *np.split(variances, [len(widths), 2 * len(widths)]))

    def __call__(self, values: Array) -> Array:
        return self.smoother(values, self.widths)

    def at(self, values: Array, number: int) -> Array:
        """Smoothed to one of the widths."""
        return self.smoother(values, self.widths[number : number + 1])[0]

    def of_other(self, noise: Array) -> Self:
        """For a moment whose `noise` is as smooth as this one's, but of another size."""
        return replace(self.noisier(float(np.mean(np.square(noise)) / self.left[0].mean())), noise=noise)

    def noisier(self, factor: float) -> Self:
        """For a study whose noise has `factor` times the variance."""
        variances = {name: getattr(self, name) * np.float32(factor) for name in ("left", "removed", "bands")}
        return replace(self, noise=self.noise * np.float32(factor**0.5), **variances)


def bands_of(smoothed: Array) -> Array:
    """Between the octaves among the widths. They add up to the map less its mean."""
    octaves = smoothed[[each for each in OCTAVES if each < len(smoothed)]]
    return -np.diff(octaves, axis=0, append=np.full_like(smoothed[:1], smoothed[0].mean()))

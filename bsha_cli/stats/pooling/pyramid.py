"""The smooth map: a pyramid of bands, each kept where it stands out from its noise.

1. The moment map x is split into bands between smoothing widths an octave apart. A band's multiplier at a voxel
   depends on the local energy there, its own and its coarser parent's, over what noise would give. So edges and peaks
   keep all their bands, and flat places only the coarse ones.
2. That is done to x, and to x less its regions' means, which keeps their borders sharp. The two are blended.
3. A fitted curve sets what is near 0 to 0, and gives back the height that shrinking took.
4. The result is blended with the best single width, which is hard to beat on a map with no edges.

Each step is fitted by least squares without holding people out. If e is a noise map, the *view* x + e/2 and the
*target* x - 2e have independent errors, so the target can judge an estimate that is made from the view.

The constants were chosen on lifelike studies of eight kinds of map, in both designs, at standard errors of 0.02 to
0.4. docs/validation.md reports other seeds and shapes.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import optimize

from bsha_cli.common.arrays import Array
from bsha_cli.runtime import pmap
from bsha_cli.stats.pooling.scales import OCTAVES, WIDTHS, Scales, bands_of

_VIEW = 0.5
# Energies over that of noise, and the multiplier that each is expected to get. The fit is drawn to it.
_ENERGIES, _EXPECTED = np.array([1.2, 3.2, 8], np.float32), np.array([0, 0.5, 1])
_PARENT = 0.3  # its share of the energy
_HEIGHTS = np.array([0, 1.5, 3, 5, 9], np.float32)  # the curve's knots, in standard errors
# How far a multiplier, and a height, are expected to lie from what is expected of them.
_MULTIPLIER_SD, _HEIGHT_SD = 0.3, np.array([0.6, 0.4, 0.15, 0.1, 0.1])
_AS_GOOD = 0.5  # standard errors
_CAUTION = 1.2  # standard errors by which a richer map must be better, as its own fit flatters it


def _hats(values: Array, knots: Array) -> Array:
    """(knots, V) weights that interpolate linearly between the knots."""
    ramps = np.clip((values - knots[:-1, None]) / np.diff(knots)[:, None], 0, 1)
    return -np.diff(ramps, axis=0, prepend=np.float32(1), append=np.float32(0))


@dataclass(frozen=True)
class Pyramid:
    """Its maps are (1 + views, V): the estimate from the `moments` themselves, and from each view."""

    moments: Array
    scales: Scales

    @property
    def _noise(self) -> Array:
        """Each map gives two views. A small image needs more, to average their own noise away."""
        return self.scales.noise[: int(np.clip(100_000 // len(self.moments), 1, 8))]

    @property
    def _targets(self) -> Array:
        return self.moments - np.vstack([self._noise, -self._noise]) / np.float32(_VIEW)

    def _of_views(self, own: Array, noise: Array) -> Array:
        """From a linear function's values at the moments, and at the noise maps."""
        return own + np.float32(_VIEW) * np.concatenate([np.zeros_like(noise[:1]), noise, -noise])

    def _least_squares(
        self, terms: list[Array], targets: Array, expected: Array, sd: Array | float, top: float
    ) -> Array:
        """The maps from (coefficients, V) `terms`, with coefficients from 0 to `top` under a normal prior."""
        own, views = terms[0], terms[1:]
        # A smooth term meets the same noise in many voxels, and so learns less than their number suggests.
        ridge = np.square(own @ self.scales.noise.T).mean(axis=1) / (np.einsum("cv,cv->c", own, own) + 1e-30) / sd**2
        ridge = np.maximum(ridge, self.scales.left[0].mean() / sd**2)
        gram = np.mean([each @ each.T for each in views], axis=0, dtype=float)
        cross = np.mean([each @ target for each, target in zip(views, targets, strict=True)], axis=0, dtype=float)
        root = np.linalg.cholesky(gram + np.diag(ridge + 1e-5 * np.diag(gram)))
        fit = optimize.lsq_linear(root.T, np.linalg.solve(root, cross + ridge * expected), (0, top), "bvls")
        return np.array([fit.x.astype(np.float32) @ each for each in terms])

    def blend(self, simple: Array, rich: Array) -> Array:
        """The `simple` maps, moved towards the `rich` ones as far as that clearly lowers their error."""
        change = rich - simple
        gain = np.einsum("bv,bv->b", change[1:], self._targets - simple[1:]).mean()
        gain -= _CAUTION**2 * np.var(self.scales.noise @ change[0]) / max(gain, 1e-20)  # Breiman's garrote
        return simple + np.float32(np.clip(gain / (np.square(change[1:]).sum(axis=1).mean() + 1e-30), 0, 1)) * change

    def _gated(self, bands: Array, variance: float) -> Array:
        """(bands × energies, V): each band, shared out by its local energy."""
        energy = np.square(bands) / (self.scales.bands * np.float32(variance))
        energy = np.array([self.scales.at(each, OCTAVES[min(j + 2, 3)]) for j, each in enumerate(energy)])
        energy[:-1] += _PARENT * (energy[1:] - energy[:-1])
        return np.vstack([_hats(each, _ENERGIES) * band for each, band in zip(energy, bands, strict=True)])

    @cached_property
    def _smoothed(self) -> Array:
        """(widths, 1 + noise maps, V)."""
        return np.stack(pmap(self.scales, [self.moments, *self._noise]), axis=1)

    def _shrunk(self, by_region: bool) -> Array:
        """What is kept whole is the regions' means, or else the image's."""
        maps, smoothed = [self.moments, *self._noise], self._smoothed.swapaxes(0, 1)
        if by_region:
            whole = np.array([self.scales.anatomy.region_means(each) for each in maps])
            smoothed = smoothed - pmap(self.scales, whole)
        else:
            whole = np.array([np.full_like(each, each.mean()) for each in maps])
        split = np.array([bands_of(each) for each in smoothed])
        bases, bands = self._of_views(whole[0], whole[1:]), self._of_views(split[0], split[1:])
        terms = pmap(lambda view: self._gated(bands[view], 1 + _VIEW**2 if view else 1), range(len(bands)))
        expected = np.tile(_EXPECTED, len(OCTAVES))
        return bases + self._least_squares(terms, self._targets - bases[1:], expected, _MULTIPLIER_SD, 1)

    def _calibrated(self, maps: Array) -> Array:
        error = np.std(maps[1] - maps[1 + len(self._noise)]) / (2 * _VIEW) + np.float32(1e-9)
        terms = [_hats(each / error, _HEIGHTS) * np.maximum(each, 0) for each in maps]
        return self._least_squares(terms, self._targets, np.ones(len(_HEIGHTS)), _HEIGHT_SD, 1.5)

    @cached_property
    def best_width(self) -> int:
        """The number of the single width with the least error, by Mallows' Cp; or a wider one that is as good."""
        scales, smoothed = self.scales, self._smoothed[:, 0]
        errors = np.sum(np.square(smoothed - self.moments) + scales.left - scales.removed, axis=1)[: len(WIDTHS)]
        doubts = 2 * np.std((smoothed - smoothed[errors.argmin()]) @ scales.noise.T, axis=1)
        return int(np.flatnonzero(errors <= errors.min() + _AS_GOOD * doubts[: len(WIDTHS)])[-1])

    def maps(self, by_region: bool = True) -> Array:
        maps, single = self._shrunk(by_region=False), self._smoothed[self.best_width]
        if by_region and np.ptp(self.scales.anatomy.region):
            maps = self.blend(maps, self._shrunk(by_region=True))
        return self.blend(np.maximum(self._of_views(single[0], single[1:]), 0), self._calibrated(maps))

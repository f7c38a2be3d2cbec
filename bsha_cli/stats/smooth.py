"""h² pooled over space: the unclipped moment estimate, smoothed to a width that held-out data choose.

The width may also adapt: a voxel stops widening once its intervals at the widths so far no longer share a
point (Goldenshluger and Nemirovski's rule). The same held-out score says whether that helps.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
from scipy import special

from bsha_cli.common.arrays import Array
from bsha_cli.runtime import imap, pmap
from bsha_cli.stats.permutation import generators
from bsha_cli.stats.spatial.anatomy import Anatomy
from bsha_cli.stats.spatial.graph import Graph
from bsha_cli.stats.spatial.smoothing import Smoother
from bsha_cli.stats.streams import Stream
from bsha_cli.stats.study import FOLDS, Study

# In lengths of an edge: none, then from 1.4 to 32 in steps of √2.
_WIDTHS = np.append(0, np.sqrt(2) ** np.arange(1, 11))
_NOISE_MAPS = 48
_NOISE_SLACK = 1.05  # the bootstrap gives the variance of the noise only to a few percent
_AGREEMENT = 1.75  # standard errors, in the adaptive rule; held-out data say whether the rule is used at all
# Intervals come from the narrowest width that cuts the standard error to this share of a lone voxel's.
_NARROW = 0.3
# Within so many voxels of detail that stands out by so many standard errors, they also hold the voxel's own.
_DETAIL_REACH, _DETAIL_Z = 2, 2.9


def _smoothed(study: Study, smoother: Smoother, widths: Array) -> Array:
    """(widths, V, k) smoothed moments."""
    return np.stack([smoother(column, widths) for column in study.moments().T], axis=-1)


def _widest_agreeing(h2: Array, errors: Array) -> Array:
    """For (widths, V) estimates, the last width up to which each voxel's intervals all overlap."""
    lower = np.maximum.accumulate(h2 - _AGREEMENT * errors, axis=0)
    upper = np.minimum.accumulate(h2 + _AGREEMENT * errors, axis=0)
    return np.maximum(np.sum(lower <= upper, axis=0) - 1, 0)


@dataclass(frozen=True)
class Pooling:
    """Of `widths`, number `chosen` is used.

    For each width and voxel, `errors` is the noise that smoothing leaves and `removed` the noise that it takes.
    """

    study: Study
    graph: Graph
    smoother: Smoother
    widths: Array
    errors: Array
    removed: Array
    chosen: int
    adaptive: bool

    @classmethod
    def of(cls, study: Study, anatomy: Anatomy, seed: int, fwhm: float | None = None) -> Self:
        """With the width that is given, or else the one that predicts held-out data best."""
        smoother = Smoother.of(anatomy)
        widths = _WIDTHS * smoother.spacing
        if fwhm is not None:
            widths = np.append(widths[widths < fwhm], fwhm)
        noise = study.moment_noise(generators(seed, range(_NOISE_MAPS), Stream.SMOOTHING))

        def squares(each: Array) -> Array:
            smoothed = smoother(each, widths)
            return np.square([smoothed, smoothed - each])

        errors, removed = np.sqrt(sum(imap(squares, noise)) / len(noise))
        fixed_width = cls(study, anatomy.graph, smoother, widths, errors, removed, len(widths) - 1, False)
        if fwhm is not None:
            return fixed_width

        first = study.hold_out(0)  # before the threads start, as it computes what all the folds share

        def score(fold: int) -> list[list[float]]:
            training, held_out = study.hold_out(fold) if fold else first
            smoothed = _smoothed(training, smoother, widths)
            stop = _widest_agreeing(smoothed[..., 0], errors * np.float32(np.sqrt(FOLDS / (FOLDS - 1))))
            at_stop = held_out.at(training.constrain(smoothed[stop, np.arange(len(stop))])["h2"])
            fixed = [held_out.at(training.constrain(each)["h2"]) for each in smoothed]
            adapted = [np.where(stop < width, at_stop, each) for width, each in enumerate(fixed)]
            return [[each.sum(dtype=float) for each in maps] for maps in (fixed, adapted)]

        scores = np.sum(pmap(score, range(FOLDS)), axis=0)
        adaptive, chosen = np.unravel_index(scores.argmax(), scores.shape)
        return replace(fixed_width, chosen=int(chosen), adaptive=bool(adaptive))

    @property
    def fwhm(self) -> float:
        return float(self.widths[self.chosen])

    @cached_property
    def _smoothed_by_width(self) -> Array:
        return _smoothed(self.study, self.smoother, self.widths[: self.chosen + 2])

    @cached_property
    def _own_width(self) -> tuple[Array, Array]:
        """An index into the widths for each voxel."""
        voxels = np.arange(self.study.n_voxels)
        if not self.adaptive:
            return np.full(len(voxels), self.chosen), voxels
        return _widest_agreeing(
            self._smoothed_by_width[: self.chosen + 1, :, 0], self.errors[: self.chosen + 1]
        ), voxels

    def h2(self) -> Array:
        return self.study.constrain(self._smoothed_by_width[self._own_width])["h2"]

    def _blurred(self, narrow: int, h2: Array) -> Array:
        """Where smoothing by width number `narrow` takes away more than noise, and so cannot be trusted."""
        smoothed, variance = self._smoothed_by_width[..., 0], np.square(self.errors[: len(self._smoothed_by_width)])
        squared_bias = np.square(smoothed[narrow] - smoothed[0]) - _NOISE_SLACK * np.square(self.removed[narrow])
        if np.average(squared_bias - variance[narrow] / 4, weights=h2 + 1e-9) > 0:
            return np.ones(len(h2), bool)
        spread = np.sqrt(np.maximum(variance[1:-1] - variance[-1], 1e-12))
        detail = np.any(np.abs(smoothed[1:-1] - smoothed[-1]) > _DETAIL_Z * spread, axis=0)
        for _ in range(_DETAIL_REACH):
            detail = self.graph.grow(detail)
        return detail

    def maps(self) -> dict[str, Array]:
        """The best width for a map leaves a bias as large as its error, so tests and intervals use a narrower one."""
        maps = self.study.constrain(self._smoothed_by_width[self._own_width])
        typical = self.errors.mean(axis=1)
        narrow = max(min(self.chosen - 1, int(np.sum(typical > _NARROW * typical[0]))), 0)
        centre, error = self._smoothed_by_width[narrow, :, 0], np.maximum(self.errors[narrow], 1e-12)
        margin = special.stdtrit(_NOISE_MAPS, 0.975) * error
        own_lower, own_upper = np.where(self._blurred(narrow, maps["h2"]), self.study.curves().interval(), maps["h2"])
        return maps | {
            "se": self.errors[self._own_width],
            "h2_lower": np.clip(np.min([centre - margin, own_lower, maps["h2"]], axis=0), 0, 1),
            "h2_upper": np.clip(np.max([centre + margin, own_upper, maps["h2"]], axis=0), 0, 1),
            "logp": -np.log10(np.maximum(special.stdtr(_NOISE_MAPS, -centre / error.astype(float)), 1e-300)) + 0.0,
        }

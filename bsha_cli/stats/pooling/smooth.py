"""`estimate --method smooth`: the map, with its tests and intervals."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from bsha_cli.common.arrays import Array
from bsha_cli.stats.pooling.inference import pooled_interval, pooled_logp
from bsha_cli.stats.pooling.pyramid import Pyramid
from bsha_cli.stats.pooling.scales import Scales, noise_maps
from bsha_cli.stats.spatial.anatomy import Anatomy
from bsha_cli.stats.study import Study

_MAPS_OF_A_BOUND = 16  # of noise; it is not tested


@dataclass(frozen=True)
class Pooling:
    """`scales` has the noise of each of the `study`'s `moments`. With a `fwhm`, that is the last of their widths."""

    study: Study
    moments: Array
    scales: list[Scales]
    fwhm: float | None = None

    @classmethod
    def of(
        cls, study: Study, anatomy: Anatomy, seed: int, fwhm: float | None = None, noise: Array | None = None
    ) -> Self:
        first = Scales.of(noise_maps(study, seed) if noise is None else noise, anatomy, fwhm=fwhm)
        moments = np.ascontiguousarray(study.moments().T)
        others = (noise_maps(study, seed, k, _MAPS_OF_A_BOUND) for k in range(1, len(moments)))
        return cls(study, moments, [first, *map(first.of_other, others)], fwhm)

    def of_fold(self, training: Study, variance: float) -> Self:
        """For some of the people, whose noise is as smooth and has so many times the `variance`."""
        return type(self)(
            training, np.ascontiguousarray(training.moments().T), [each.noisier(variance) for each in self.scales]
        )

    @cached_property
    def pyramids(self) -> list[Pyramid]:
        return [Pyramid(*pair) for pair in zip(self.moments, self.scales, strict=True)]

    def shares(self, quickly: bool = False) -> dict[str, Array]:
        """Where h² has a bound, as the MZ correlation is, the gap between them (c²) may be the flatter and the better
        to pool. The bound less the pooled gap is blended in, as far as that clearly lowers the error of h².
        Done `quickly`, those two ignore the regions' borders.
        """
        if self.fwhm is not None:
            return self.study.constrain(np.column_stack([each.scales(each.moments)[-1] for each in self.pyramids]))
        h2, *bounds = (each.maps(by_region=not (quickly and number)) for number, each in enumerate(self.pyramids))
        for own, moments, scales in zip(bounds, self.moments[1:], self.scales[1:], strict=True):
            noise = scales.noise - self.scales[0].noise[: len(scales.noise)]
            gap = Pyramid(moments - self.moments[0], self.scales[0].of_other(noise)).maps(by_region=not quickly)
            h2 = self.pyramids[0].blend(np.minimum(h2, own), np.maximum(own - gap, 0))
        return self.study.constrain(np.column_stack([each[0] for each in (h2, *bounds)]))

    def maps(self) -> dict[str, Array]:
        """The best map leaves a bias as large as its error, so the tests and intervals choose widths of their own."""
        maps, own, scales = self.shares(), self.study.whole_reml(), self.scales[0]
        maps |= pooled_interval(self.moments[0], scales, np.array([own["h2_lower"], own["h2_upper"]]), maps["h2"])
        if self.fwhm is not None:
            maps["se"] = np.sqrt(scales.left[-1])
        return maps | {"logp": pooled_logp(self.moments[0], scales, self.pyramids[0].best_width)}

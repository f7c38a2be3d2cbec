"""Tests and intervals that gain from pooling, and are still true of the voxel itself.

The constants were chosen with the pyramid's, and also on patches with sharp edges.
"""

import numpy as np
from scipy import special

from bsha_cli.common.arrays import Array
from bsha_cli.stats.pooling.scales import OCTAVES, Scales
from bsha_cli.stats.pvalues import logp_of_t

_HALF = 0.58  # a blurred step is at half its height on its edge; the rest allows for noise
_STANDS_OUT = 3.0  # standard errors above the surroundings
_LEAST_LEFT = 0.1
_BIAS_SLACK = 0.05  # of the noise that smoothing removes, whose variance the bootstrap gives only to a few percent
WIDEST_FOR_INTERVALS = OCTAVES[3]


def pooled_logp(moments: Array, scales: Scales, widest: int) -> Array:
    """-log10 p of h² > 0 at each voxel: by Bonferroni, the best test among the widths that speak of the voxel itself.

    Smoothing lends a patch's signal to the null voxels around it. So a width counts only where the smoothed map has
    half the height of its nearest peak, and the narrower widths show half of that too. A patch that stands out is
    taken away before wider tests, lest it pass for a faint ground. None is wider than the `widest` that suits the map.
    """
    whole, graph = scales(moments)[OCTAVES], scales.anatomy.graph
    found, ceiling, rest = np.zeros(len(moments)), np.full(len(moments), np.inf), np.ones(len(moments), bool)
    for octave, width in enumerate(each for each in OCTAVES if each <= max(widest, OCTAVES[2])):
        smoothed = peak = scales.at(moments * rest, width)
        error = np.sqrt(scales.left[width] * np.clip(scales.at(rest, width), _LEAST_LEFT, 1))
        for _ in range(round(scales.widths[width] / scales.smoother.spacing)):
            peak = graph.spread_maximum(peak)
        narrower = whole[max(octave - 2, 0) : octave].min(axis=0, initial=np.inf)
        own = (smoothed >= _HALF * peak) & (narrower >= _HALF * smoothed) & (smoothed <= ceiling)
        found[own] = np.maximum(
            found[own], logp_of_t(smoothed[own] / error[own], len(scales.noise)) - np.log10(len(OCTAVES))
        )
        ceiling = np.minimum(ceiling, whole[octave] + 2.5 * np.sqrt(scales.left[width]))
        if octave:
            rest &= ~graph.grow(smoothed - np.maximum(whole[-1], 0) > _STANDS_OUT * error)
    return found


def pooled_interval(moments: Array, scales: Scales, own: Array, h2: Array) -> dict[str, Array]:
    """95% intervals around the smoothing, if any, whose noise and bias together are least at each voxel.

    The squared bias is what smoothing removes beyond noise: near the voxel or, if that is more, wherever the
    estimate `h2` is high. Where no width helps, the interval is the voxel's `own`, of (2, V).
    """
    smoothed, centre, variance = scales(moments), moments, scales.left[0]
    for width in (each for each in OCTAVES[1:] if each <= WIDEST_FOR_INTERVALS):
        excess = np.square(smoothed[width] - moments) - scales.removed[width]
        overall = max(np.average(excess, weights=np.square(h2) + 1e-9), 0)
        bias = np.maximum(scales.at(excess, WIDEST_FOR_INTERVALS), overall) + _BIAS_SLACK * scales.removed[width]
        total = scales.left[width] + bias
        centre, variance = np.where(total < variance, smoothed[width], centre), np.minimum(total, variance)
    margin = special.stdtrit(len(scales.noise), 0.975) * np.sqrt(variance)
    ends, pooled = np.clip([centre - margin, centre + margin], 0, 1), variance < scales.left[0]
    # The likelihood can beat pooled moments, as among twins with no shared environment. Choosing the narrower
    # voxel by voxel would cost coverage.
    pooled &= np.ptp(ends, axis=0) @ pooled < np.ptp(own, axis=0) @ pooled
    return dict(zip(("h2_lower", "h2_upper"), np.where(pooled, ends, own), strict=True)) | {"se": np.sqrt(variance)}

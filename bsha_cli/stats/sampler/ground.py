"""Heritable ground: pieces of the brain whose level the mixture, which all the regions share, would miss.

Beside regions of 0.6, the mixture expects 0.6 of an active voxel, and so takes a region of 0.25 for inactive. A
piece whose mean h² is plainly above 0 therefore has its voxels judged by its own weights (see `levels`). The
likelihood and the Ising prior still decide which of them are active.
"""

import numpy as np

from bsha_cli.common.arrays import Array
from bsha_cli.stats.pvalues import logp_fdr, logp_of_t
from bsha_cli.stats.spatial.anatomy import Anatomy, group_means

_SIDES = (8, 16)  # in edges; the Ising prior would switch off a smaller piece of weak evidence anyway
_LOGP = 2.0  # an FDR of 1% at each of the four scales
_FILLED = 0.9  # a piece with more than this share in patches is judged whole
_LENIENT = 1.5  # standard errors


def heritable_ground(moments: Array, noise: Array, anatomy: Anatomy, patches: Array) -> Array:
    """The voxels of the pieces, of any size, that are heritable outside the `patches`."""
    outside, ground = ~anatomy.graph.grow(patches), np.zeros(len(moments), bool)

    def score(piece: Array, chosen: Array) -> Array:
        means = group_means(both, piece, chosen)
        return means[:, 0] / np.maximum(np.sqrt(np.mean(np.square(means[:, 1:]), axis=1)), 1e-30)

    both = np.column_stack([moments, noise.T])
    for piece in (*map(anatomy.pieces, _SIDES), anatomy.region, np.zeros_like(anatomy.region)):
        tested = outside | (np.bincount(piece, patches) > _FILLED * np.bincount(piece))[piece]
        found = logp_fdr(logp_of_t(score(piece, tested), len(noise))) > _LOGP
        # Smaller pieces may explain it all. They took the highest noise, so less is asked of what they left.
        ground |= (found & (score(piece, tested & ~ground) > _LENIENT))[piece]
    return ground

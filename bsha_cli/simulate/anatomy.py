"""Label images to simulate on: the paper's cube, and a brain."""

import numpy as np

from bsha_cli.common.arrays import Array
from bsha_cli.stats.spatial.anatomy import Anatomy
from bsha_cli.stats.spatial.graph import lattice_edges


def cube(side: int = 40, per_side: int = 4) -> Array:
    """A cube cut into `per_side`³ equal regions, labelled from 1."""
    i, j, k = np.indices((side,) * 3) * per_side // side
    return (1 + (i * per_side + j) * per_side + k).astype(np.int16)


def parcellate(mask: Array, per_side: int = 3) -> Array:
    """`mask` cut into `per_side`³ boxes of about equal volume, labelled from 1."""
    voxels = np.argwhere(mask)
    box = np.zeros(len(voxels), int)
    for axis in range(3):
        box *= per_side
        for members in [box == number for number in np.unique(box)]:
            cuts = np.quantile(voxels[members, axis], np.arange(1, per_side) / per_side)
            box[members] += np.searchsorted(cuts, voxels[members, axis])
    labels = np.zeros(mask.shape, np.int16)
    labels[mask] = box + 1
    return labels


def scale_free_edges(size: int, rng: np.random.Generator) -> Array:
    """A Barabási-Albert tree: each new node joins an earlier one, chosen in proportion to its degree."""
    ends = [0, 1]
    for node in range(2, size):
        ends += [ends[rng.integers(len(ends))], node]
    return rng.permutation(size)[np.reshape(ends, (-1, 2))]


def anatomy_of(labels: Array, region_edges: Array | None = None) -> Anatomy:
    """The anatomy of a label image's voxels, in C order."""
    voxels = np.argwhere(labels > 0)
    edges = np.empty((0, 2), int) if region_edges is None else region_edges
    return Anatomy(labels[labels > 0] - 1, lattice_edges(voxels), voxels.astype(float), int(labels.max()), edges)

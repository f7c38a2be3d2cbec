"""Threshold-free cluster enhancement (Smith and Nichols 2009), with E = ½ and H = 2."""

import math

import numpy as np

from bsha_cli.arrays import Array
from bsha_cli.stats.kernels import find_root, kernel
from bsha_cli.stats.spatial.graph import Graph

STEP = 0.1
_LEVELS = 4096
_HEIGHT_SUMS = np.cumsum((np.arange(_LEVELS) * STEP) ** 2 * STEP)


def tfce(z: Array, graph: Graph) -> Array:
    """Σ √(size of the voxel's cluster at t) · t² · STEP, over thresholds t = STEP, 2 STEP, … up to its z."""
    level = np.clip(z * np.float32(1 / STEP), 0, _LEVELS - 1).astype(np.uint16)
    # NumPy sorts 16-bit keys by radix, and a stable sort keeps each level in memory order.
    above = np.flatnonzero(level)
    order = above[np.argsort(~level[above], kind="stable")].astype(np.uint32)
    enhanced = np.zeros(len(z))
    _enhance(order, level, graph.neighbours, _HEIGHT_SUMS, enhanced)
    return enhanced


@kernel
def _enhance(order: Array, level: Array, neighbours: Array, height_sums: Array, value: Array) -> None:
    """Add voxels from the highest down, joining clusters by union-find.

    A root's `value` is what it would end with if its cluster grew no more. A root that is absorbed keeps
    its difference from its absorber, and the differences are added back, last join first.
    """
    absent = np.uint32(len(level))
    parent = np.empty(len(level) + 1, np.uint32)
    parent[:] = absent
    size = np.empty(len(level), np.int32)
    joins = np.empty((len(order), 2), np.uint32)
    found = np.empty(neighbours.shape[1] + 1, np.uint32)
    joined = 0
    for voxel in order:
        below = height_sums[level[voxel]]
        count = np.uint32(0)
        for k in range(neighbours.shape[1]):
            found[count] = parent[neighbours[voxel, k]]
            count += np.uint32(found[count] != absent)
        parent[voxel], size[voxel], value[voxel] = voxel, 1, below
        root = voxel
        for k in range(count):
            other = find_root(parent, found[k])
            if other == root:
                continue
            if size[other] >= size[root]:
                root, other = other, root
            earned = value[root] - math.sqrt(size[root]) * below
            value[other] -= math.sqrt(size[other]) * below + earned
            size[root] += size[other]
            value[root] = earned + math.sqrt(size[root]) * below
            parent[other] = root
            joins[joined, 0], joins[joined, 1] = other, root
            joined += 1
    for j in range(joined - 1, -1, -1):
        value[joins[j, 0]] += value[joins[j, 1]]

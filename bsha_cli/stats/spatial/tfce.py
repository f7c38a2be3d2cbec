"""Threshold-free cluster enhancement (Smith and Nichols 2009), with E = ½ and H = 2."""

import math
from typing import Any

import numpy as np

from bsha_cli.common.arrays import Array
from bsha_cli.stats.kernels import find_root, kernel
from bsha_cli.stats.spatial.graph import Graph

STEP = 0.1
_LEVELS = 4096
_COUNT, _ABSORBER = 0, 1  # slots of a row of `higher`; until it is absorbed, its neighbours' ranks follow the count
_HEIGHT_SUMS = np.cumsum((np.arange(_LEVELS) * STEP) ** 2 * STEP)


def tfce(z: Array, graph: Graph) -> Array:
    """Σ √(size of the voxel's cluster at t) · t² · STEP, over thresholds t = STEP, 2 STEP, … up to its z."""
    voxels, values = _enhanced(z, graph)
    enhanced = np.zeros(len(z))
    enhanced[voxels] = values
    return enhanced


def max_tfce(z: Array, graph: Graph) -> float:
    return float(_enhanced(z, graph)[1].max(initial=0))


def _enhanced(z: Array, graph: Graph) -> tuple[Array, Array]:
    """The voxels above the first threshold, the highest first, and their scores."""
    level = np.clip(z * np.float32(1 / STEP), 0, _LEVELS - 1).astype(np.uint16)
    above = np.flatnonzero(level > 0)
    count, width = len(above), graph.neighbours.shape[1]
    ends, rank = np.zeros(_LEVELS, np.uint32), np.full(len(z) + 1, count, np.uint32)
    voxels, higher = np.empty(count, np.uint32), np.empty((count, width + 2), np.uint32)
    _rank(above, level, graph.neighbours, ends, rank, voxels, higher)
    values = np.empty(count)
    _join(higher, ends, _HEIGHT_SUMS, np.empty(count, np.uint32), np.empty(count, np.int32), values)
    return voxels, values


@kernel
def _rank(
    above: Array, level: Array, neighbours: Array, ends: Array, rank: Array, voxels: Array, higher: Array
) -> None:
    """Sort by counting, and list for each rank how many of its neighbours come before it, and their ranks.

    This pass goes through memory in order, which spares `_join` from waiting on the neighbour table.
    """
    for voxel in above:
        ends[level[voxel] - 1] += 1
    for height in range(len(ends) - 2, -1, -1):
        ends[height] += ends[height + 1]
    for place in range(len(above)):
        voxel = np.uint32(above[place])
        rank[voxel] = ends[level[voxel]]
        ends[level[voxel]] += 1
    for place in range(len(above)):
        voxel = np.uint32(above[place])
        own, count = rank[voxel], np.uint64(0)
        for k in range(neighbours.shape[1]):
            other = rank[neighbours[voxel, k]]
            higher[own, count + np.uint64(1)] = other
            count += np.uint64(other < own)
        higher[own, _COUNT], voxels[own] = count, voxel


@kernel
def _join(higher: Array, ends: Array, height_sums: Array, parent: Array, size: Array, value: Array) -> None:
    """Add voxels from the highest down, joining clusters by union-find.

    With S(t) the sum of t² · STEP up to t, a cluster that has n voxels from threshold t down to t' earns each
    of them √n (S(t) - S(t')), so a score needs work only where its cluster grows. tests/reference/dense.py has
    the plain form, which labels the clusters at every threshold.

    A root's `value` is what it would end with if its cluster grew no more. One that is absorbed keeps its
    difference from its absorber, which always ranks before it, and the differences are added back at the end.
    """
    height = len(ends) - 1
    for own in range(np.uint32(len(parent))):
        while own >= ends[height]:
            height -= 1
        below = height_sums[height]
        root: Any = np.uint32(own)
        parent[own] = root
        members, earned = 1, 0.0
        for k in range(1, higher[own, _COUNT] + 1):
            other = find_root(parent, higher[own, k])
            if other != root:
                theirs = value[other] - math.sqrt(size[other]) * below
                first, last = min(root, other), max(root, other)
                value[last] = earned - theirs if other < root else theirs - earned
                parent[last] = higher[last, _ABSORBER] = first
                root, members, earned = first, members + size[other], theirs if other < root else earned
        size[root], value[root] = members, earned + math.sqrt(members) * below
    for own in range(np.uint32(len(parent))):
        if parent[own] != own:
            value[own] += value[higher[own, _ABSORBER]]

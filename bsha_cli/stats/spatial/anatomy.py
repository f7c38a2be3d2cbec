"""What the statistics know of the brain: who neighbours whom, and the regions."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import sparse

from bsha_cli.common.arrays import Array
from bsha_cli.stats.spatial.graph import Graph


@dataclass(frozen=True)
class Anatomy:
    """`region` (V,) numbers regions from 0; `edges` join voxels and `region_edges` join regions."""

    region: Array
    edges: Array
    coordinates: Array
    n_regions: int
    region_edges: Array
    on_surface: Array | bool = False  # for each voxel, as a CIFTI has both kinds

    @cached_property
    def graph(self) -> Graph:
        """All neighbouring voxels. Clusters and smoothing cross the borders of regions."""
        return Graph.from_edges(self.edges, len(self.region))

    @cached_property
    def graph_within_regions(self) -> Graph:
        """The paper's voxel graphs, which stop at the borders of regions."""
        ends = self.region[self.edges]
        return Graph.from_edges(self.edges[ends[:, 0] == ends[:, 1]], len(self.region))

    @cached_property
    def region_graph(self) -> Graph:
        return Graph.from_edges(self.region_edges, self.n_regions)

    def region_means(self, values: Array) -> Array:
        """For each voxel, its region's."""
        sums, sizes = np.bincount(self.region, values), np.bincount(self.region)
        return (sums / np.maximum(sizes, 1)).astype(values.dtype)[self.region]

    @cached_property
    def _in_edges(self) -> Array:
        """Whole coordinates from a corner, in an edge's usual length."""
        ends = self.coordinates[self.edges[:: 1 + len(self.edges) // 1000]]
        spacing = np.median(np.linalg.norm(ends[:, 0] - ends[:, 1], axis=1)) or 1.0
        return np.rint((self.coordinates - self.coordinates.min(axis=0)) / spacing).astype(np.int64).T.copy()

    def pieces(self, side: int, shift: Array | int = 0) -> Array:
        """Each voxel's number, once the regions are cut into boxes of `side` edges from a corner moved by `shift`."""
        x, y, z = box = (self._in_edges + np.reshape(shift, (-1, 1))) // side
        size = box.max() + 1
        return np.unique(((self.region * size + x) * size + y) * size + z, return_inverse=True)[1]


def group_means(values: Array, group: Array, chosen: Array) -> Array:
    """(groups, k) means of the `chosen` rows of (V, k) `values`; 0 where a group has none."""
    weights = (chosen / np.maximum(np.bincount(group, chosen), 1)[group]).astype(values.dtype)
    return sparse.csc_array((weights, group, np.arange(len(group) + 1))) @ values


def strongest_edges(weights: Array, per_region: float) -> Array:
    """The edges of a symmetric connectome, cut to the strongest `per_region` a region on average.

    A real connectome has about 40 a region, which would lock all the regions' indicators together. Edges
    that tie with the weakest one kept are kept too, so a matrix of zeros and ones stays whole.
    """
    rows, columns = np.nonzero(np.triu(weights, 1) > 0)
    strength = weights[rows, columns]
    wanted = max(1, round(per_region * len(weights) / 2))
    kept = strength >= (np.sort(strength)[-wanted] if per_region and wanted < len(strength) else 0)
    return np.column_stack([rows[kept], columns[kept]]).astype(np.int32)

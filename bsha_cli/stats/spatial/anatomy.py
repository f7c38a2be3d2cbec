"""What the statistics know of the brain: who neighbours whom, and the regions."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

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

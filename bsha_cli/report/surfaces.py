"""A space's meshes, inflated so that nothing lies hidden in a fold."""

from dataclasses import dataclass, replace
from functools import cached_property, reduce

import numpy as np
from scipy import sparse
from scipy.sparse import csgraph

from bsha_cli.common.arrays import Array
from bsha_cli.designs.projected import anatomy_of
from bsha_cli.formats import CiftiGrid, Space, SurfaceGrid, VolumeGrid
from bsha_cli.stats.spatial.graph import Graph

_INFLATION = 0.22  # the smoothing's FWHM, over the mesh's length
_MOST_OPEN = 0.4  # the area of a mesh's opening over its own: 0.5 for half a sphere
_GRAZING = -0.1  # the cosine between a normal and the view
_FOLD = 0.02  # half the width of a fold's wall, over the root of a mesh's area


@dataclass(frozen=True)
class Sheet:
    """One mesh: its `voxels` in the space, their inflated `points`, and the `depth` from which each was raised."""

    name: str
    voxels: Array
    points: Array
    depth: Array
    edges: Array

    @property
    def side(self) -> str:
        """ "left", "right", or else empty text."""
        return next((side for side in ("left", "right") if self.name.lower().startswith(side)), "")

    @cached_property
    def faces(self) -> Array:
        """The triangles among its edges, turned outwards."""
        (a, b), size = np.sort(self.edges, axis=1).T, len(self.voxels)
        later = sparse.csr_array((np.ones(len(a)), (a, b)), (size, size))
        edge, third = later[a].multiply(later[b]).nonzero()
        faces = np.column_stack([a[edge], b[edge], third])
        outwards = np.sum(self._normals(faces) * (self.points[faces[:, 0]] - self.points.mean(axis=0)), axis=1)
        return np.where(_to_turn(faces, outwards)[:, None], faces[:, ::-1], faces)

    def _normals(self, faces: Array) -> Array:
        p, q, r = self.points[faces.T]
        return np.cross(q - p, r - p)

    @cached_property
    def _outwards(self) -> Array:
        """Each vertex's normal; all 0 in a patch that is too open to have an inside."""
        normals, sums = self._normals(self.faces), np.zeros(self.points.shape)
        if np.linalg.norm(normals.sum(axis=0)) < _MOST_OPEN * np.linalg.norm(normals, axis=1).sum():
            np.add.at(sums, self.faces, normals[:, None])
        return sums / np.maximum(np.linalg.norm(sums, axis=1, keepdims=True), 1e-30)

    def faces_away(self, towards: Array) -> Array:
        """The vertices that a viewer in this direction could see only from within, as through the medial wall."""
        away = self._outwards @ towards < _GRAZING
        graph, rings = Graph.from_edges(self.edges, len(away)), range(round(_FOLD * len(away) ** 0.5))

        def grown(chosen: Array) -> Array:
            return reduce(lambda each, _: graph.grow(each), rings, chosen)

        return ~grown(~grown(away))  # which takes in the narrow walls of the far side's folds


def _to_turn(faces: Array, outwards: Array) -> Array:
    """Which triangles to reverse, so that neighbours agree and each piece on the whole points `outwards`.

    Each has two nodes in a graph, as it is and reversed. Two that agree run along their edge in opposite directions.
    """
    count, ends = len(faces), np.column_stack([faces.ravel(), np.roll(faces, -1, axis=1).ravel()]).astype(np.int64)
    keys = ends.min(axis=1) << 32 | ends.max(axis=1)
    order, (_, start, shared) = np.argsort(keys), np.unique(np.sort(keys), return_index=True, return_counts=True)
    one, other = order[start[shared == 2]], order[start[shared == 2] + 1]
    clash = ends[one, 0] == ends[other, 0]
    a, b = np.append(one // 3, one // 3 + count), np.append(other // 3 + count * clash, other // 3 + count * ~clash)
    piece = csgraph.connected_components(sparse.coo_array((np.ones(len(a)), (a, b)), (2 * count, 2 * count)), False)[1]
    vote = np.bincount(piece, np.append(outwards, -outwards))[piece[:count]]
    return np.where(piece[:count] == piece[count:], outwards, vote) < 0


def sheets_of(space: Space) -> list[Sheet]:
    from bsha_cli.stats.spatial.smoothing import Smoother  # numba is slow to import

    grid, sheets = space.grid, []
    if isinstance(grid, CiftiGrid):
        part = np.where(grid.vertex[space.places] >= 0, grid.structure[space.places], -1)
        names = [" ".join(name.split("_")[:1:-1]).capitalize() for name in grid.structures]
    else:
        assert isinstance(grid, SurfaceGrid)
        part = (space.places >= grid.sizes[0]).astype(int)
        names = [{"L": "Left", "R": "Right", "": "Surface"}[side] for side in grid.sides]
    for number in np.unique(part[part >= 0]):
        own = space.subset(part == number)
        folded = points = own.coordinates - own.coordinates.mean(axis=0)
        if len(own.edges):
            smoother, width = Smoother.of(anatomy_of(own)), np.ptp(folded, axis=0).max(keepdims=True) * _INFLATION
            points = np.column_stack([smoother(np.ascontiguousarray(axis), width)[0] for axis in folded.T])
        depth = np.sum((points - folded) * points, axis=1) / np.maximum(np.linalg.norm(points, axis=1), 1e-9)
        sheets.append(Sheet(names[number], np.flatnonzero(part == number), points, depth - np.median(depth), own.edges))
    return sheets


def subcortex_of(space: Space) -> Space | None:
    """A CIFTI's voxels, on their own volume. Their `region` holds their numbers in the whole space."""
    grid = space.grid
    if not isinstance(grid, CiftiGrid) or not (inside := grid.vertex[space.places] < 0).any():
        return None
    own = space.subset(inside)
    places = np.ravel_multi_index(tuple(grid.voxel[own.places].T), tuple(grid.shape), order="F")
    return replace(own, grid=VolumeGrid(grid.shape, grid.affine), places=places, region=np.flatnonzero(inside))

"""The voxels of an analysis: where they lie, their regions and their neighbours."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from bsha_cli.common.arrays import Array
from bsha_cli.formats.grids import Grid, TraitGrid, VolumeGrid, grid_from_tree, grid_kind, grid_tree


@dataclass(frozen=True)
class Space:
    """Voxel v is place `places[v]` of `grid`, at `coordinates[v]` in mm, in region number `region[v]`.

    Vertices and the columns of a table are called voxels too. `edges` (E, 2) join voxels, and
    `region_edges` join regions. In a result, the `background` is the study's mean image.
    """

    grid: Grid
    places: Array
    coordinates: Array
    region: Array
    region_names: list[str]
    region_codes: list[int]
    edges: Array
    region_edges: Array
    background: Array | None = None

    @classmethod
    def of_traits(cls, names: list[str]) -> Self:
        """Traits with no neighbours, each a region of its own."""
        numbers, none = np.arange(len(names)), np.empty((0, 2), np.int32)
        nowhere = np.zeros((len(names), 3), np.float32)
        return cls(TraitGrid(names), numbers, nowhere, numbers, names, (numbers + 1).tolist(), none, none)

    @classmethod
    def from_tree(cls, tree: dict[str, Any]) -> Self:
        return cls(**{**tree, "grid": grid_from_tree(tree["grid"])})

    def tree(self) -> dict[str, Any]:
        return {**vars(self), "grid": grid_tree(self.grid)}

    def __len__(self) -> int:
        return len(self.places)

    @property
    def is_image(self) -> bool:
        """False for the traits of a table."""
        return not isinstance(self.grid, TraitGrid)

    @property
    def unit(self) -> str:
        """What users call its voxels."""
        names = {"volume": "voxels", "surface": "vertices", "cifti": "grayordinates", "table": "traits"}
        return names[grid_kind(self.grid)]

    def subset(self, kept: Array) -> Self:
        """The voxels of the mask `kept`."""
        renumbered = (np.cumsum(kept) - 1).astype(np.int32)
        return replace(
            self,
            places=self.places[kept],
            coordinates=self.coordinates[kept],
            region=self.region[kept],
            background=None if self.background is None else self.background[kept],
            edges=renumbered[self.edges[kept[self.edges[:, 0]] & kept[self.edges[:, 1]]]],
        )

    def columns_of(self, other: "Space") -> Array:
        """The number here of each of the `other`'s voxels, or -1. Traits go by name, and voxels by place."""
        ours, theirs = (grid_tree(each.grid) for each in (self, other))
        same = ours["kind"] == theirs["kind"] and (
            not self.is_image or all(np.array_equal(ours[key], theirs[key]) for key in ours)
        )
        keys = [
            each.places.tolist() if each.is_image else [each.region_names[r] for r in each.region]
            for each in (self, other)
        ]
        number = {key: place for place, key in enumerate(keys[0] if same else ())}
        return np.array([number.get(key, -1) for key in keys[1]], int)

    @property
    def array_order(self) -> Array:
        """Its voxels as users' arrays have them: for a volume, in the order of `data[mask]`."""
        if isinstance(self.grid, VolumeGrid):
            return np.lexsort(self.grid.voxels(self.places).T[::-1])
        return np.arange(len(self))

    def spread(self, values: Array) -> Array:
        """One value for each voxel as float32 on the whole grid, with 0 elsewhere."""
        whole = np.zeros(self.grid.size, np.float32)
        whole[self.places] = values
        return whole

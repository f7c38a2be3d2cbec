"""Flat views of a space, each a picture of voxel numbers. The figures and the viewer colour the same views."""

from dataclasses import dataclass

import numpy as np
from scipy import ndimage

from bsha_cli.common.arrays import Array
from bsha_cli.formats import CiftiGrid, Space, SurfaceGrid, VolumeGrid

_PIXELS = 204
# Towards the viewer, and up.
_SIDES = {
    "from the left": ((-1, 0, 0), (0, 0, 1)),
    "from the right": ((1, 0, 0), (0, 0, 1)),
    "from above": ((0, 0, 1), (0, 1, 0)),
}


@dataclass(frozen=True)
class View:
    """`voxel` (rows, columns) is -1 for the background, and `aspect` is a pixel's.

    `light` shades a surface. In a `flat` slice it marks regions, and only on grey, lest it pass for data.
    """

    title: str
    voxel: Array
    light: Array
    aspect: float = 1.0
    flat: bool = False


@dataclass(frozen=True)
class Lattice:
    """A volume's voxel numbers in the box around them, with axes to the right, front and top."""

    voxel: Array
    spacing: Array

    @classmethod
    def of(cls, space: Space, grid: VolumeGrid) -> "Lattice":
        import nibabel as nib

        numbers = np.full(grid.size, -1, np.int32)
        numbers[space.places] = np.arange(len(space))
        orientation = nib.io_orientation(grid.affine)
        volume = nib.apply_orientation(numbers.reshape(tuple(grid.shape), order="F"), orientation)
        sizes = np.linalg.norm(grid.affine[:3, :3], axis=0)
        return cls(volume[ndimage.find_objects((volume >= 0).astype(np.int8))[0]], sizes[np.argsort(orientation[:, 0])])

    def axial_views(self, space: Space, weight: Array, count: int = 6) -> list[View]:
        """Slices spread over the brain, but moved to where `weight` is."""
        by_slice = np.append(weight, 0)[self.voxel].sum(axis=(0, 1)).astype(float)
        area = (self.voxel >= 0).sum(axis=(0, 1))
        worth = (by_slice / max(by_slice.max(), 1) + 0.05 * area / area.max()) * (area > 0)
        gap = max(1, len(area) // (2 * count))
        chosen: list[int] = []
        while len(chosen) < count and worth.max() > 0:
            chosen.append(best := int(worth.argmax()))
            worth[max(best - gap, 0) : best + gap + 1] = 0
        views = []
        for k in sorted(chosen):
            voxel = self.voxel[:, ::-1, k].T
            z = space.coordinates[voxel[voxel >= 0], 2].mean()
            views.append(
                View(f"z = {z:.0f}", voxel, region_light(space)[voxel], self.spacing[1] / self.spacing[0], flat=True)
            )
        return views


def region_light(space: Space) -> Array:
    """A slightly different brightness for each region, so that their borders show."""
    return 1 - 0.025 * (space.region * 7 % 5)


def surface_views(space: Space) -> list[View]:
    """Each mesh from both sides, a lone one also from above, and a CIFTI's voxels from above."""
    grid = space.grid
    if isinstance(grid, CiftiGrid):
        part = np.where(grid.vertex[space.places] >= 0, grid.structure[space.places], len(grid.structures))
        names = [" ".join(name.split("_")[:1:-1]).capitalize() for name in grid.structures]
    else:
        assert isinstance(grid, SurfaceGrid)
        part = (space.places >= grid.sizes[0]).astype(int)
        names = [{"L": "Left", "R": "Right", "": "Surface"}[side] for side in grid.sides]
    scale = _PIXELS / max(1e-6, *(np.ptp(space.coordinates[part == each], axis=0).max() for each in np.unique(part)))
    views = []
    for number in np.unique(part):
        name = [*names, "Subcortex"][number]
        for side in list(_SIDES)[2:] if number == len(names) else list(_SIDES)[: 2 if len(names) > 1 else 3]:
            hemisphere = name.split()[0].lower()
            aspect = "lateral" if side.endswith(hemisphere) else "medial"
            title = aspect if hemisphere in ("left", "right") and side != "from above" else side
            views.append(_render(space, part == number, f"{name}, {title}", side, scale))
    return views


def _render(space: Space, members: Array, title: str, side: str, scale: float) -> View:
    """Draw each vertex as a small dome, and keep the nearest at each pixel."""
    towards, up = np.array(_SIDES[side], float)
    voxels = np.flatnonzero(members)
    points = space.coordinates[voxels] @ np.column_stack([-up, np.cross(up, towards), towards])
    ends = space.coordinates[space.edges[members[space.edges[:, 0]]]]
    edge = np.quantile(np.linalg.norm(ends[:, 0] - ends[:, 1], axis=1), 0.9) if len(ends) else 0
    radius = int(np.clip(np.ceil(0.75 * edge * scale), 1, 14))
    points = (points - points.min(axis=0)) * scale + radius
    shape = tuple(points[:, :2].max(axis=0).astype(int) + radius + 2)
    nearest = np.full(shape, -1, np.int64)
    for offset in np.argwhere(np.ones((2 * radius + 1,) * 2)) - radius:
        if offset @ offset <= radius**2 + 1:
            pixel = np.rint(points[:, :2]).astype(int) + offset
            depth = points[:, 2] + 99 - 2 * np.sum((pixel - points[:, :2]) ** 2, axis=1) / radius
            np.maximum.at(nearest, tuple(pixel.T), (depth * 16).astype(np.int64) << 32 | voxels)
    inside = nearest >= 0
    height = ndimage.gaussian_filter((nearest >> 32) / 16 * inside, radius)
    height /= np.maximum(ndimage.gaussian_filter(inside.astype(float), radius), 1e-6)
    facing = 1 / np.sqrt(1 + np.sum(np.square(np.gradient(height)), axis=0))
    return View(title, np.where(inside, nearest & 0xFFFFFFFF, -1).astype(np.int32), 0.55 + 0.45 * facing)

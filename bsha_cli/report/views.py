"""Flat views of a space, each a picture of voxel numbers. The figures and the viewer colour the same views."""

from dataclasses import dataclass

import numpy as np
from scipy import ndimage

from bsha_cli.common.arrays import Array
from bsha_cli.formats import Space, VolumeGrid
from bsha_cli.report.surfaces import Sheet, sheets_of, subcortex_of

_FEWEST_PIXELS, _PIXELS_PER_VERTEX = 204, 2.5
# Towards the viewer, and up.
_SIDES = {
    "from the left": ((-1, 0, 0), (0, 0, 1)),
    "from the right": ((1, 0, 0), (0, 0, 1)),
    "from above": ((0, 0, 1), (1, 0, 0)),
    "from below": ((0, 0, -1), (-1, 0, 0)),
    "from the front": ((0, 1, 0), (0, 0, 1)),
    "from behind": ((0, -1, 0), (0, 0, 1)),
}
_FURTHEST_NUDGE = 12  # pixels


@dataclass(frozen=True)
class View:
    """`voxel` (rows, columns) is -1 for the background, and `aspect` is a pixel's.

    `light` shades a surface. The anatomy shows only where there is no colour, lest it pass for data. Figures
    have room for the views that are `main`.
    """

    title: str
    voxel: Array
    light: Array
    aspect: float = 1.0
    main: bool = True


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

    def best_slices(self, space: Space, weight: Array, axis: int, count: int) -> list[tuple[int, float]]:
        """The numbers and places in mm of slices that are spread over the brain, but moved to where `weight` is."""
        voxel = np.moveaxis(self.voxel, axis, 2)
        by_slice, area = np.append(weight, 0)[voxel].sum(axis=(0, 1)).astype(float), (voxel >= 0).sum(axis=(0, 1))
        worth = (by_slice / max(by_slice.max(), 1e-30) + 0.05 * area / area.max()) * (area > 0)
        gap, chosen = max(1, len(area) // (2 * count)), list[int]()
        while len(chosen) < count and worth.max() > 0:
            chosen.append(best := int(worth.argmax()))
            worth[max(best - gap, 0) : best + gap + 1] = 0
        return [(k, float(space.coordinates[voxel[..., k][voxel[..., k] >= 0], axis].mean())) for k in sorted(chosen)]

    def axial_views(self, space: Space, weight: Array) -> list[View]:
        planes = ((self.voxel[:, ::-1, k].T, z) for k, z in self.best_slices(space, weight, 2, 6))
        return [
            View(f"z = {z:.0f}", voxel, np.ones(voxel.shape), self.spacing[1] / self.spacing[0]) for voxel, z in planes
        ]


def surface_views(space: Space) -> list[View]:
    """Each inflated mesh from six sides, and all the slices of a CIFTI's voxels. Between them they show every place."""
    sheets, views = sheets_of(space), []
    lengths = [np.ptp(sheet.points, axis=0).max() + 1e-6 for sheet in sheets]
    for sheet in sheets:
        scale = max(_FEWEST_PIXELS, (_PIXELS_PER_VERTEX * len(sheet.voxels)) ** 0.5) / max(lengths)
        own = [_render(sheet, side, scale) for side in _SIDES]
        _show_the_hidden(sheet, own)
        views += [view for view, _ in own]
    if subcortex := subcortex_of(space):
        assert isinstance(subcortex.grid, VolumeGrid)
        voxel = np.append(subcortex.region, -1)[Lattice.of(subcortex, subcortex.grid).voxel]
        across = int(np.ceil(voxel.shape[2] ** 0.5 * 1.5))
        planes = np.pad(voxel[:, ::-1].T, ((0, -voxel.shape[2] % across), (0, 1), (0, 1)), constant_values=-1)
        mosaic = np.vstack([np.hstack(list(planes[row : row + across])) for row in range(0, len(planes), across)])
        zoom = max(2 * _FEWEST_PIXELS // mosaic.shape[1], 1)
        mosaic = mosaic.repeat(zoom, axis=0).repeat(zoom, axis=1).astype(np.int32)
        views.append(View("Subcortex, from below upwards", mosaic, np.ones(mosaic.shape)))
    return views


def _show_the_hidden(sheet: Sheet, rendered: list[tuple[View, Array]]) -> None:
    """Give each unseen vertex a pixel near its own, in the view that it faces, from one that has several."""
    size = sheet.voxels.max() + 2
    pixels = sum(np.bincount(view.voxel.ravel() % size, minlength=size) for view, _ in rendered)
    assert isinstance(pixels, np.ndarray)
    facing = np.argmax(
        sheet.points / (sheet.points.std(axis=0) + 1e-9) @ np.array(list(_SIDES.values()))[:, 0].T, axis=1
    )
    offsets = np.argwhere(np.ones((2 * _FURTHEST_NUDGE + 1,) * 2)) - _FURTHEST_NUDGE
    for number, (view, places) in enumerate(rendered):
        hidden = np.flatnonzero((pixels[sheet.voxels] == 0) & (facing == number))
        for offset in offsets[np.argsort(np.square(offsets).sum(axis=1), kind="stable")]:
            if not len(hidden):
                break
            rows, columns = np.clip(places[hidden] + offset, 0, np.array(view.voxel.shape) - 1).T
            owners, first = np.unique(view.voxel[rows, columns], return_index=True)
            first = first[pixels[owners] > 1]
            pixels[view.voxel[rows[first], columns[first]]] -= 1
            view.voxel[rows[first], columns[first]], pixels[sheet.voxels[hidden[first]]] = (
                sheet.voxels[hidden[first]],
                1,
            )
            hidden = np.delete(hidden, first)


def _render(sheet: Sheet, side: str, scale: float) -> tuple[View, Array]:
    """Draw each vertex as a small dome, and keep the nearest at each pixel. Returns each vertex's own pixel too."""
    (towards, up), voxels = np.array(_SIDES[side], float), sheet.voxels
    points, ends = sheet.points @ np.column_stack([-up, np.cross(up, towards), towards]), sheet.points[sheet.edges]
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
    is_main = side in list(_SIDES)[:2]
    title = ("lateral" if side.endswith(sheet.side) else "medial") if sheet.side and is_main else side
    voxel = np.where(inside, nearest & 0xFFFFFFFF, -1).astype(np.int32)
    voxel[np.isin(voxel, voxels[sheet.faces_away(towards)])] = -1
    return View(f"{sheet.name}, {title}", voxel, 0.55 + 0.45 * facing, main=is_main), np.rint(points[:, :2]).astype(int)

"""Arrays and nibabel images, as the images that a step reads."""

from collections.abc import Mapping, Sequence
from os import PathLike
from pathlib import Path
from typing import Any

import nibabel as nib
import numpy as np

from bsha_cli.common.arrays import Array
from bsha_cli.common.errors import UsageError
from bsha_cli.formats import CiftiGrid, Space, Stored, SurfaceGrid, VolumeGrid, store
from bsha_cli.formats.images import open_image, side_of
from bsha_cli.formats.writers import images_of

_SUFFIXES = {nib.Cifti2Image: ".dscalar.nii", nib.GiftiImage: ".func.gii", nib.MGHImage: ".mgh"}


def save_image(stem: Path, image: Any) -> Path:
    """The file keeps the side that the name of the image's own file gives."""
    side = side_of(Path(image.get_filename() or ""))
    path = stem.with_name(stem.name + f"_{side}" * bool(side) + _SUFFIXES.get(type(image), ".nii"))
    if path.suffix != ".nii":
        nib.save(image, path)
        return path
    values = _storable(stem.name, np.asanyarray(image.dataobj))
    if values is not image.dataobj:
        image = type(image)(values, image.affine, image.header)
    nib.save(image, path, dtype=values.dtype)  # a header borrowed from a mask would round the values to its integers
    return path


def _storable(name: str, values: Array) -> Array:
    """In the nearest type that NIfTI has. What is masked is a gap in a scan, and otherwise the background."""
    kind = values.dtype
    if kind.kind not in "fiu" or kind in (np.float16, np.int64, np.uint64):
        values = values.astype(float if kind.itemsize > 4 else np.float32)
    if not np.ma.isMaskedArray(values):
        return values
    scans = name.startswith("stack")
    return np.ma.filled(values.astype(np.result_type(values, np.float32)), np.nan if scans else 0)


def images_from(name: str, values: Array, inputs: Mapping[str, Any]) -> list[Any]:
    """One image or two hemispheres: from a volume, a stack of them with people last, or the values of a study's places.

    An array has no grid of its own, so it takes that of another of the step's `inputs`.
    """
    spaces = [
        space for each in inputs.values() if isinstance(each, str | PathLike) and (space := _space_in(Path(each)))
    ]
    values, space = _storable(name, values), next(iter(spaces), None)
    if space is None and values.ndim == 3:
        return [nib.Nifti1Image(values, _affine(name, values.shape, inputs))]
    if space and space.is_image and values.shape[name == "stack" :] == (len(space),):
        return _spread(space, values.reshape(-1, len(space)))
    if space and isinstance(space.grid, VolumeGrid) and values.shape[:3] == tuple(space.grid.shape):
        return [nib.Nifti1Image(values, space.grid.affine)]
    raise UsageError(
        f"{name} is an array of shape {values.shape}, which does not fit the study"
        + (f": that has {len(space):,} {space.unit} of {space.grid}" if space else "")
        + ". Give a nibabel image."
    )


def _spread(space: Space, rows: Array) -> list[Any]:
    """From (images, places) in the order of `Loaded.array`."""
    grid, whole = space.grid, np.zeros((space.grid.size, len(rows)), rows.dtype, order="F")
    whole[space.places[space.array_order]] = rows.T
    if isinstance(grid, VolumeGrid):
        return [nib.Nifti1Image(whole.reshape(*grid.shape, -1, order="F"), grid.affine)]
    if isinstance(grid, CiftiGrid):
        (like,) = images_of("", grid, whole[:, 0]).values()
        return [nib.Cifti2Image(whole.T, (nib.cifti2.SeriesAxis(0, 1, len(rows)), like.header.get_axis(1)))]
    assert isinstance(grid, SurfaceGrid)
    halves = np.split(whole.astype(np.float32), np.cumsum(grid.sizes[:-1], dtype=int))
    return [nib.MGHImage(half[:, None, None, :] if len(rows) > 1 else half[..., None], np.eye(4)) for half in halves]


def _affine(name: str, shape: tuple[int, ...], inputs: Mapping[str, Any]) -> Array:
    """That of the other images of `atlas`. A guess could swap left and right."""
    given = (inputs.get(other) for other in ("atlas", "mask", "like"))
    grids: list[Any] = [
        open_image(Path(each)).grid if isinstance(each, str | PathLike) and Path(each).is_file() else each
        for each in given
    ]
    affines = [grid.affine for grid in grids if hasattr(grid, "affine") and tuple(grid.shape[:3]) == shape]
    if affines and all(np.allclose(affines[0], other, atol=1e-3) for other in affines):
        return np.asarray(affines[0])
    cause = "the other images disagree on" if affines else "no other image of that shape gives"
    raise UsageError(
        f"{name} is an array of shape {shape}, and {cause} its voxels' size, place and sides. "
        "Give nibabel.Nifti1Image(array, affine)."
    )


def stacked(scans: Sequence[Any]) -> Any:
    """One array or one image, from one for each person."""
    try:
        if all(isinstance(each, np.ndarray) for each in scans):
            join = np.ma.stack if any(map(np.ma.isMaskedArray, scans)) else np.stack
            return join(scans, 0 if scans[0].ndim == 1 else -1)
        if all(isinstance(each, nib.Nifti1Image) for each in scans):
            return nib.concat_images([_unmasked(each) for each in scans])
    except ValueError as error:
        raise UsageError(f"The images of stack must share one grid: {error}") from None
    raise UsageError("A list for stack must hold two hemispheres, or an array or a NIfTI image for each person.")


def _unmasked(image: Any) -> Any:
    masked = np.ma.isMaskedArray(image.dataobj)
    return type(image)(_storable("stack", image.dataobj), image.affine, image.header) if masked else image


def _space_in(path: Path) -> Space | None:
    if not store.kind_of(path):
        return None
    with Stored(path) as file:
        return Space.from_tree(file["space"]) if "space" in file else None

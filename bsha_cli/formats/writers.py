"""Writing maps in the format that the images came in. Headers are always made afresh."""

import gzip
from pathlib import Path

import nibabel as nib
import numpy as np

from bsha_cli.common.arrays import Array
from bsha_cli.formats.grids import CiftiGrid, Grid, SurfaceGrid, VolumeGrid


def write_map(folder: Path, name: str, grid: Grid, values: Array) -> list[Path]:
    """Write one value for each place of `grid`; returns the file, or one for each hemisphere."""
    if isinstance(grid, VolumeGrid):
        return [_write_volume(folder / f"{name}.nii.gz", grid, values)]
    if isinstance(grid, CiftiGrid):
        return [_write_cifti(folder / f"{name}.dscalar.nii", name, grid, values)]
    assert isinstance(grid, SurfaceGrid)
    halves = zip(grid.sides, np.split(values, np.cumsum(grid.sizes[:-1], dtype=int)), strict=True)
    if grid.format == "mgh":
        prefixes = {"L": "lh.", "R": "rh.", "": ""}
        return [_write_mgh(folder / f"{prefixes[side]}{name}.mgh", half) for side, half in halves]
    return [
        _write_gifti(folder / f"{name}{f'.{side}' if side else ''}.func.gii", name, side, half) for side, half in halves
    ]


def _write_volume(path: Path, grid: VolumeGrid, values: Array) -> Path:
    kind = nib.Nifti1Image if grid.shape.max() < 2**15 else nib.Nifti2Image
    image = kind(values.reshape(tuple(grid.shape), order="F"), grid.affine)
    image.set_sform(grid.affine, grid.space_code)
    image.set_qform(grid.affine, grid.space_code)
    image.header.set_xyzt_units("mm")
    path.write_bytes(gzip.compress(image.to_bytes(), 1, mtime=0))  # isal's bytes can differ from run to run
    return path


def _write_mgh(path: Path, values: Array) -> Path:
    nib.MGHImage(values.reshape(-1, 1, 1), np.eye(4)).to_filename(path)
    return path


def _write_gifti(path: Path, name: str, side: str, values: Array) -> Path:
    structure = {"L": "CortexLeft", "R": "CortexRight", "": "Other"}[side]
    array = nib.gifti.GiftiDataArray(values, meta={"Name": name})
    meta = nib.gifti.GiftiMetaData(AnatomicalStructurePrimary=structure)
    nib.GiftiImage(darrays=[array], meta=meta).to_filename(path)
    return path


def _write_cifti(path: Path, name: str, grid: CiftiGrid, values: Array) -> Path:
    has_voxels = bool(grid.shape.any())
    places = nib.cifti2.BrainModelAxis(
        np.array(grid.structures)[grid.structure],
        grid.voxel,
        grid.vertex,
        grid.affine if has_voxels else None,
        tuple(grid.shape.tolist()) if has_voxels else None,
        {structure: size for structure, size in zip(grid.structures, grid.mesh_sizes, strict=True) if size},
    )
    image = nib.Cifti2Image(values[None], (nib.cifti2.ScalarAxis([name]), places))
    image.nifti_header.set_intent("ConnDenseScalar")
    image.to_filename(path)
    return path

"""Triangle meshes, from GIFTI or FreeSurfer."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import nibabel as nib
import numpy as np

from bsha_cli.common.arrays import Array
from bsha_cli.common.errors import InputError
from bsha_cli.formats.grids import CiftiGrid, Grid, SurfaceGrid
from bsha_cli.formats.images import is_gifti, left_first, load_gifti, readable, side_of


@dataclass(frozen=True)
class Mesh:
    path: Path
    side: str
    vertices: Array
    faces: Array


def read_meshes(paths: Sequence[Path]) -> list[Mesh]:
    """One or two meshes, the left first."""
    meshes = [_read_mesh(path) for path in paths]
    return [meshes[i] for i in left_first([mesh.side for mesh in meshes], " and ".join(map(str, paths)))]


def _read_mesh(path: Path) -> Mesh:
    structure = ""
    with readable(path):
        if is_gifti(path):
            file = load_gifti(path)
            points, triangles = (file.get_arrays_from_intent(intent) for intent in ("pointset", "triangle"))
            if not (points and triangles):
                raise InputError(f"{path} has no mesh in it. --mesh takes a .surf.gii or a FreeSurfer surface.")
            vertices, faces = points[0].data, triangles[0].data
            structure = {**file.meta, **points[0].meta}.get("AnatomicalStructurePrimary", "")
        else:
            vertices, faces = nib.freesurfer.read_geometry(path)
    if not faces.size or faces.min() < 0 or faces.max() >= len(vertices):
        raise InputError(f"{path} is damaged: its triangles name vertices that it does not have.")
    return Mesh(path, side_of(path, structure), np.asarray(vertices, float), np.asarray(faces, np.int64))


def grid_of(meshes: Sequence[Mesh]) -> SurfaceGrid:
    sides = ["L", "R"] if len(meshes) == 2 else [meshes[0].side]
    return SurfaceGrid([len(mesh.vertices) for mesh in meshes], sides, "gifti")


def places_of_vertices(grid: Grid, meshes: Sequence[Mesh]) -> list[Array]:
    """For each mesh, the place in `grid` of each of its vertices, or -1."""
    source = " and ".join(str(mesh.path) for mesh in meshes)
    if not isinstance(grid, CiftiGrid):
        places = grid.locate(np.arange(grid.size), grid_of(meshes), source)
        return np.split(places, [len(mesh.vertices) for mesh in meshes[:-1]])
    surfaces = sorted((name, number) for number, name in enumerate(grid.structures) if grid.mesh_sizes[number])
    if [grid.mesh_sizes[number] for _, number in surfaces] != [len(mesh.vertices) for mesh in meshes]:
        needed = " and ".join(f"{grid.mesh_sizes[number]:,} vertices for {name}" for name, number in surfaces)
        raise InputError(f"The CIFTI needs a --mesh of {needed or 'nothing'}, which {source} does not give.")
    found = []
    for mesh, (_, number) in zip(meshes, surfaces, strict=True):
        places = np.full(len(mesh.vertices), -1)
        places[grid.vertex[grid.structure == number]] = np.flatnonzero(grid.structure == number)
        found.append(places)
    return found

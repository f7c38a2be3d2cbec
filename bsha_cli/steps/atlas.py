"""`bsha atlas`: the voxels to analyse, their regions, and both graphs."""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

import nibabel as nib
import numpy as np

from bsha_cli.common.arrays import Array
from bsha_cli.common.errors import InputError, UsageError, number_of, some
from bsha_cli.declarations.settings import AtlasSettings, Runtime
from bsha_cli.designs import Outline
from bsha_cli.formats import PathLike, Space, Tree
from bsha_cli.formats.atlases import Labels, is_freesurfer_label, read_labels, read_mask, values_on
from bsha_cli.formats.connectomes import read_connectome
from bsha_cli.formats.files import names_of
from bsha_cli.formats.grids import CiftiGrid, Grid, SurfaceGrid, TraitGrid, VolumeGrid, transform
from bsha_cli.formats.images import open_hemispheres
from bsha_cli.formats.meshes import Mesh, grid_of, places_of_vertices, read_meshes
from bsha_cli.formats.records import AtlasFile
from bsha_cli.formats.sides import side_of
from bsha_cli.jobs import Job, Paths
from bsha_cli.runtime import log
from bsha_cli.stats.spatial.anatomy import strongest_edges
from bsha_cli.stats.spatial.graph import Graph, lattice_edges, mesh_edges, unique_edges

Caution = Callable[[str], None]
_NEEDS_MESH = "A surface needs its mesh, which gives each vertex its neighbours. Add --mesh FILE."
_CENTRED = 20  # mm; inflated hemispheres and spheres may each have their own middle at 0
_NO_EDGES: Array = np.empty((0, 2), np.int32)


def atlas(
    out: PathLike,
    settings: AtlasSettings = AtlasSettings(),
    *,
    atlas: Paths = None,
    labels: PathLike | None = None,
    mask: Paths = None,
    like: Paths = None,
    mesh: Paths = None,
    connectivity: PathLike | None = None,
    runtime: Runtime = Runtime(),
) -> Path:
    """Put an atlas, a mask or both on the images' grid, and build the voxel graph and the region graph.

    Parameters
    ----------
    out : The file to write, whose path is returned.
    settings : The flags of `bsha atlas`, as the fields of `AtlasSettings`.
    atlas : aal90, or a label image. Give a list of two for two hemispheres.
    labels : A table of the atlas's codes and names.
    mask : Use only these voxels; alone, they are one region. Give a list of two for two hemispheres.
    like : One of the study's images, whose grid to use. Give a list of two for two hemispheres.
    mesh : The mesh of a surface. Give a list of two for two hemispheres.
    connectivity : A matrix of connections between regions, or adjacent for regions that touch.
    runtime : Threads, memory and the like, which do not change the result.

    Examples
    --------
    >>> api.atlas("atlas.h5", atlas="aal90", like="gm/sub-001.nii.gz")
    """
    paths = {"atlas": atlas, "labels": labels, "mask": mask, "like": like, "mesh": mesh, "connectivity": connectivity}
    with Job("atlas", out, settings, runtime, **paths) as job:
        space = check(job, Outline())
        job.summary.update(n_voxels=len(space), n_regions=len(space.region_names), grid=str(space.grid))
        job.summary["files"] = {name: " and ".join(names_of(job.paths[name])) for name in ("atlas", "mask")}
        job.summary["unit"] = space.unit
        job.summary["n_region_edges"] = len(space.region_edges)
        with job.write() as file:
            AtlasFile(space).write(file)
    return job.out


def check(job: Job[AtlasSettings], known: Outline) -> Space:
    known.space = space = _build_space(job.settings, job.journal.caution, job.paths)
    regions, links = number_of(len(space.region_names), "regions"), number_of(len(space.region_edges), "connections")
    log.info(f"{number_of(len(space), space.unit)} in {regions} with {links}, on {space.grid}.")
    return space


def methods(facts: Tree) -> str:
    atlas, mask = (facts.get("files", {}).get(name) for name in ("atlas", "mask"))
    grid = facts["grid"].split(" from (")[0]
    text = f"The analysis covered {facts['n_voxels']:,} {facts.get('unit', 'voxels')} of {grid}"
    if mask:
        text += f", within the mask {mask}"
    atlas = (
        "the AAL atlas (Tzourio-Mazoyer et al. 2002)"
        if str(atlas).lower() == "aal90"
        else atlas and f"the atlas {atlas}"
    )
    if atlas or facts["n_regions"] > 1:
        text += f", in {number_of(facts['n_regions'], 'regions')}" + (f" of {atlas}" if atlas else "")
    return f"{text}."


def _build_space(settings: AtlasSettings, caution: Caution, paths: dict[str, list[Path]]) -> Space:
    """`paths` are the command's, by name."""
    meshes = read_meshes(paths["mesh"])
    if not (paths["atlas"] or meshes) and is_freesurfer_label(paths["mask"]):
        raise UsageError(
            "Say which voxels to analyse: --atlas aal90, --atlas FILE, --mask IMAGE or --mesh FILE."
            if not paths["mask"]
            else _NEEDS_MESH
        )
    if paths["labels"] and not paths["atlas"]:
        raise UsageError("--labels would have no effect, as it names the regions of an --atlas.")
    if [str(path).lower() for path in paths["connectivity"]] in ([], ["adjacent"]):
        settings.refuse_unused("edges_per_region", because="no matrix of connections is given")
    whole = read_labels(paths["atlas"], next(iter(paths["labels"]), None)) if paths["atlas"] else None
    grid: Grid
    if paths["like"] or not (whole or is_freesurfer_label(paths["mask"])):
        grid = open_hemispheres(paths["like"] or paths["mask"]).grid
        if meshes and isinstance(grid, VolumeGrid) and grid.shape[1] == 1:  # a surface, as FreeSurfer folds it
            grid = replace(grid_of(meshes), format="mgh")
    else:
        grid = whole.grid if whole else grid_of(meshes)
    if isinstance(grid, TraitGrid):
        raise UsageError("Files of parcels need no atlas. Give them to `bsha phenotypes` as they are.")
    if isinstance(grid, SurfaceGrid):
        settings.refuse_unused("neighbours", because="a surface's neighbours come from its mesh")
    whole = whole or _plain_labels(grid)
    chosen = whole.choose(settings.regions)
    if paths["labels"] and (unnamed := [code for code in chosen.codes if code not in chosen.names]):
        raise InputError(
            f"{paths['labels'][0]} has no name for the codes {some(unnamed)} of {whole.source}. "
            "Is it the table of another version of the atlas?"
        )
    codes = whole.values if whole.grid is grid else values_on(grid, whole.grid, whole.values, whole.source)
    inside = np.isin(codes, chosen.codes) & (read_mask(paths["mask"], grid) if paths["mask"] else True)
    if not inside.any():
        raise InputError("No voxel is left. The atlas, the mask and the images must overlap, in one space.")
    places, coordinates, edges = _geometry(grid, inside, meshes, settings.neighbours)
    region = np.searchsorted(chosen.codes, codes[places]).astype(np.int32)
    names = [chosen.name(code) for code in chosen.codes]
    space = Space(grid, places, coordinates.astype(np.float32), region, names, chosen.codes, edges, _NO_EDGES)
    if empty := [name for name, size in zip(names, np.bincount(region, minlength=len(names)), strict=True) if not size]:
        log.info(f"No voxel is left of the regions {some(empty)}.")
    _check_sides(space, caution)
    if isinstance(grid, VolumeGrid):
        _check_pieces(space, grid, settings.neighbours, caution)
    if not paths["connectivity"]:
        return space
    if str(paths["connectivity"][0]).lower() == "adjacent":
        return replace(space, region_edges=unique_edges(region[edges]))
    weights, by_name = read_connectome(paths["connectivity"][0], whole, chosen)
    if not by_name:
        _check_order(weights, space, caution)
    return replace(space, region_edges=strongest_edges(weights, settings.edges_per_region))


def _plain_labels(grid: Grid) -> Labels:
    """With no atlas, a volume is one region, and so is each hemisphere or CIFTI structure."""
    if isinstance(grid, CiftiGrid):
        values, names = (grid.structure + 1, [name.removeprefix("CIFTI_STRUCTURE_") for name in grid.structures])
    elif isinstance(grid, SurfaceGrid) and len(grid.sizes) == 2:
        values, names = np.repeat([1, 2], grid.sizes), ["left", "right"]
    else:
        values, names = np.ones(grid.size, np.int8), ["mask"]
    return Labels("the mask", grid, values, list(range(1, len(names) + 1)), dict(enumerate(names, 1)))


def _geometry(grid: Grid, inside: Array, meshes: list[Mesh], neighbours: int) -> tuple[Array, Array, Array]:
    """The places `inside`, their coordinates, and the edges among them."""
    if isinstance(grid, VolumeGrid):
        if meshes:
            raise UsageError(f"--mesh is for surfaces, but the atlas is {grid}.")
        # In one order however the axes are stored, so that results are the same too.
        numbers = np.arange(grid.size).reshape(tuple(grid.shape), order="F")
        ordered = nib.apply_orientation(numbers, nib.io_orientation(grid.affine)).ravel()
        places = ordered[inside[ordered]]
        voxels = grid.voxels(places)
        return places, transform(grid.affine, voxels), unique_edges(lattice_edges(voxels, neighbours))
    if not meshes and not (isinstance(grid, CiftiGrid) and not any(grid.mesh_sizes)):
        raise UsageError(_NEEDS_MESH)
    coordinates, edges = np.zeros((grid.size, 3)), [_NO_EDGES]
    for mesh, places in zip(meshes, places_of_vertices(grid, meshes), strict=True):
        coordinates[places[places >= 0]] = mesh.vertices[places >= 0]
        edges.append(places[mesh_edges(mesh.faces)])
    if isinstance(grid, CiftiGrid):
        places = np.flatnonzero(grid.vertex < 0)
        coordinates[places] = transform(grid.affine, grid.voxel[places])
        edges.append(places[lattice_edges(grid.voxel[places], neighbours)])
    renumbered = np.append(np.where(inside, np.cumsum(inside) - 1, -1), -1)[np.concatenate(edges)]
    return (np.flatnonzero(inside), coordinates[inside], renumbered[renumbered.min(axis=1) >= 0].astype(np.int32))


def _centres(space: Space) -> Array:
    """Each region's mean position; NaN where it has no voxels."""
    count = len(space.region_names)
    sizes = np.bincount(space.region, minlength=count)
    sums = np.column_stack([np.bincount(space.region, axis, count) for axis in space.coordinates.T])
    return sums / np.where(sizes, sizes, np.nan)[:, None]


def _check_sides(space: Space, caution: Caution) -> None:
    x, sides = _centres(space)[:, 0], np.array([side_of(name)[0] for name in space.region_names])
    left, right = (x[(sides == side) & np.isfinite(x)] for side in "lr")
    slack = 0 if isinstance(space.grid, VolumeGrid) else _CENTRED
    if len(left) and len(right) and left.mean() > right.mean() + slack:
        caution(
            f"The atlas is mirrored against its names: regions named left lie at x = {left.mean():+.0f} mm on "
            f"average, and those named right at {right.mean():+.0f}. Left and right will be swapped in every table."
        )


def _check_pieces(space: Space, grid: VolumeGrid, neighbours: int, caution: Caution) -> None:
    def stray_voxels(edges: Array) -> int:
        _, piece = Graph.from_edges(edges, len(space)).clusters(np.ones(len(space), bool))
        return int(np.sum(np.bincount(piece)[piece] < 30))

    if neighbours == 26 or len(space.edges) >= 2 * len(space):
        return
    stray = stray_voxels(space.edges)
    if stray > len(space) / 20 and stray_voxels(lattice_edges(grid.voxels(space.places), 26)) < stray / 2:
        caution(
            f"With {neighbours} neighbours, {stray / len(space):.0%} of the voxels lie in small pieces, as in a "
            "thin skeleton. --neighbours 26 would join them."
        )


def _check_order(weights: Array, space: Space, caution: Caution) -> None:
    """Real connections weaken with distance, so a nameless matrix in which they do not is in another order."""
    centres = _centres(space)
    a, b = np.nonzero(np.triu(weights, 1) > 0)
    distance = np.linalg.norm(centres[a] - centres[b], axis=1)
    strength, distance = np.log(weights[a, b])[np.isfinite(distance)], distance[np.isfinite(distance)]
    if len(strength) < 30 or not (np.ptp(strength) and np.ptp(distance)):
        return
    if (correlation := np.corrcoef(strength, distance)[0, 1]) > -0.3:
        caution(
            "The connectome may list its regions in another order than the atlas: log weight and distance "
            f"correlate at {correlation:.2f}, where about -0.6 is usual. Give it the regions' names."
        )

"""`bsha phenotypes`: gather each person's image, or their row of a table."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import islice
from pathlib import Path

import h5py
import numpy as np

from bsha_cli.cohort.wording import about_source
from bsha_cli.common.arrays import Array, blocks
from bsha_cli.common.errors import Advice, InputError, UsageError, number_of, some
from bsha_cli.declarations.settings import PhenotypeSettings, Runtime
from bsha_cli.designs import Outline
from bsha_cli.formats import Grid, PathLike, People, Space, TraitGrid, VolumeGrid, draft_of, imagelists, store
from bsha_cli.formats.files import names_of
from bsha_cli.formats.images import Image, is_gifti, open_hemispheres
from bsha_cli.formats.records import AtlasFile, PhenotypesFile
from bsha_cli.formats.tables import read_ids, read_tables, without_codes
from bsha_cli.jobs import SMALL, Job, Paths
from bsha_cli.runtime import imap, log, track
from bsha_cli.stats.cleaning.regions import region_means

CHUNK = (64, 1024)
_PEOPLE_TO_TELL_PRECISION = 5


@dataclass(frozen=True)
class Images:
    """The `people`, and either each one's `files` or one `stack`, of which the `chosen` frames are theirs.

    `headers` are of the volumes that have been opened already.
    """

    people: People
    files: list[tuple[Path, ...]]
    stack: Image | None = None
    chosen: Array | None = None
    headers: dict[tuple[Path, ...], Image] = field(default_factory=dict)

    def first(self) -> Image:
        return self.stack or open_hemispheres(self.files[0])

    def read(self, space: Space, first: int, ahead: int) -> Iterator[Array]:
        """The voxels of each person from the `first` on."""
        if self.stack and self.chosen is not None:
            frames = zip(self.stack.frames(space.places), self.chosen, strict=True)  # to the end, for its checksum
            return islice((frame for frame, wanted in frames if wanted), first, None)
        return imap(partial(self._read_one, space), self.files[first:], ahead)

    def _read_one(self, space: Space, files: tuple[Path, ...]) -> Array:
        image = self.headers.get(files) or open_hemispheres(files)
        return image.single(space.grid.locate(space.places, image.grid, image.source))

    def precision(self, space: Space) -> type[np.floating]:
        """float32, unless the first few people differ by so little that its rounding would add to the noise."""
        first = np.array(list(islice(self.read(space, 0, 0), _PEOPLE_TO_TELL_PRECISION)))
        if first.dtype.itemsize < 4 or first.dtype == np.float32:
            return np.float32
        first = np.sort(np.nan_to_num(first.astype(np.float64), posinf=0, neginf=0), axis=0)
        differences = np.median(np.diff(first, axis=0), axis=0) if len(first) > 1 else np.zeros(len(space))
        level = np.abs(first[len(first) // 2])
        coarse = (differences > 0) & ((differences < 1e-5 * level) | (level > 1e37))
        return np.float64 if coarse.mean() > 0.01 else np.float32


def _on_grid_of(first: Image, atlas: Space | None) -> Space:
    """The voxels of the `atlas` as the images store them, or without one their parcels."""
    if isinstance(first.grid, TraitGrid) and atlas is None:
        return Space.of_traits(first.grid.names)
    if atlas is None:
        raise UsageError("Images need --atlas, the output of `bsha atlas`.")
    if isinstance(first.grid, TraitGrid):
        raise UsageError(f"{first.source} holds parcels, which are the traits. Leave out --atlas.")
    places = atlas.grid.locate(atlas.places, first.grid, first.source)
    return replace(atlas, grid=first.grid if type(first.grid) is type(atlas.grid) else atlas.grid, places=places)


def _check_header(grid: Grid, images: Images, files: tuple[Path, ...]) -> None:
    image = open_hemispheres(files)
    if isinstance(image.grid, VolumeGrid):
        images.headers[files] = image
    image.require_single()
    grid.locate(np.empty(0, np.intp), image.grid, image.source)


def phenotypes(
    out: PathLike,
    settings: PhenotypeSettings = PhenotypeSettings(),
    *,
    atlas: PathLike | None = None,
    list_: PathLike | None = None,
    pattern: PathLike | None = None,
    stack: Paths = None,
    ids: PathLike | None = None,
    table: PathLike | None = None,
    runtime: Runtime = Runtime(),
) -> Path:
    """Gather images at the atlas's voxels, a few people at a time, or read a table of traits.

    Parameters
    ----------
    out : The file to write, whose path is returned.
    settings : The flags of `bsha phenotypes`, as the fields of `PhenotypeSettings`.
    atlas : The output of `bsha atlas`.
    list_ : A table of IDs and image paths (two paths for two hemispheres).
    pattern : Image paths with {id}, and {hemi} for hemispheres; * is wild.
    stack : One file with an image for each person. Give a list of two for two hemispheres.
    ids : The people of `stack`, in order.
    table : A table of traits, in place of images.
    runtime : Threads, memory and the like, which do not change the result.

    Examples
    --------
    >>> api.phenotypes("phenotypes.h5", atlas="atlas.h5", pattern="gm/{id}.nii.gz")
    """
    paths = {"list_": list_, "pattern": pattern, "stack": stack, "ids": ids, "table": table}
    with Job("phenotypes", out, settings, runtime, atlas=atlas, **paths) as job:
        known = Outline(space=AtlasFile.read(job.open(atlas, "atlas")).space if atlas else None)
        found, space = check(job, known), known.space
        assert space and known.measured
        source = ", ".join(
            names_of(path for name in ("list_", "pattern", "stack", "table") for path in job.paths[name])
        )
        job.summary.update(source=f"listed in {source}" if list_ and source else source, is_table=bool(table))
        named = {name for step in job.journal.upstream for name in step.summary.get("files", {}).values()}
        job.journal.hide_file_names({source, *named}, known.measured.iid)
        if isinstance(found, Images):
            height = int(np.clip(job.room.spare / (16 * len(space)), 1, CHUNK[0]))
            (_write_region_means if settings.region_means else _write_images)(job, found, space, height)
        else:
            _write_traits(job, known.measured, space, found)
    return job.out


def check(job: Job[PhenotypeSettings], known: Outline) -> Images | Array:
    """The images, or the values of a table."""
    _check_choice(job.settings, bool(job.path("atlas")), {name for name, path in job.paths.items() if path} - {"atlas"})
    if table := job.path("table"):
        known.measured, names, values = _read_traits(job, table)
        known.space = Space.of_traits(names)
        return values
    images = _find_images(job.settings, job.paths)
    known.measured, first = images.people, images.first()
    if known.space is not None or not job.path("atlas"):
        known.space = _on_grid_of(first, known.space)
        size = 4.0 * len(images.people) * len(known.space)
        job.room.require(200 * len(known.space), size, checkpoints=size)
    for files in images.files:
        with job.checking():
            # Parcels and GIFTI have no header that is quicker to read than the whole.
            if job.is_dry or not (isinstance(first.grid, TraitGrid) or is_gifti(files[0])):
                _check_header(first.grid, images, files)
    return images


def methods(facts: store.Tree) -> str:
    return f"The phenotypes were {about_source(facts)}."


def _check_choice(settings: PhenotypeSettings, has_atlas: bool, given: set[str]) -> None:
    if given not in ({"list_"}, {"pattern"}, {"stack", "ids"}, {"table"}):
        raise UsageError("Give exactly one of --list, --pattern, --stack with --ids, and --table.")
    if "table" in given and (has_atlas or settings.region_means):
        raise UsageError("--atlas and --region-means are for images, not for --table.")
    if settings.where and "pattern" in given:
        raise UsageError("--where chooses rows of a table, and --pattern has none. Put the visit in the pattern.")
    if settings.raw and not ("table" in given or settings.region_means):
        raise UsageError("Images are gathered as they are, so --raw is only for --table and --region-means.")
    if "table" not in given:
        settings.refuse_unused("columns", because="images have no columns")
    if "pattern" in given:
        settings.refuse_unused("id_column", because="a pattern has no columns")
    if settings.region_means and not has_atlas:
        raise UsageError("--region-means needs --atlas, the output of `bsha atlas`.")


def _find_images(settings: PhenotypeSettings, paths: dict[str, list[Path]]) -> Images:
    if paths["stack"]:
        stack = open_hemispheres(paths["stack"])
        if settings.where:
            (table,) = read_tables(paths["ids"], settings.id_column, settings.where)
            people, chosen = table.people, table.chosen
        else:
            people = read_ids(paths["ids"][0], settings.id_column)
            chosen = np.ones(len(people), bool)
        if stack.count != len(chosen):
            raise InputError(
                f"{stack.source} holds {stack.count:,} images, but {people.source} lists {len(chosen):,} people. "
                "List one ID for each image, in order.",
                Advice("--id-column", "A header must be `id`, or be named with --id-column."),
            )
        if sorted(stack.titles) == sorted(people.iid) and list(stack.titles) != people.iid.tolist():
            raise InputError(
                f"{stack.source} names its images after the people of {people.source}, but in another order. "
                "List the IDs in the order of its maps."
            )
        return Images(people, [], stack, chosen)
    if paths["pattern"]:
        return Images(*imagelists.from_pattern(paths["pattern"][0]))
    return Images(*imagelists.from_list(paths["list_"][0], settings.id_column, settings.where))


def _read_traits(job: Job[PhenotypeSettings], path: Path) -> tuple[People, list[str], Array]:
    """The people who have any trait, the traits' names, and their (N, traits) values with NaN for gaps."""
    settings = job.settings

    def require_room(rows: float, columns: int, size: float) -> None:
        job.room.require(max(size + (9 * columns + 400) * rows - 2 * SMALL, 0), 8 * rows * columns)

    def watch(rows: int, columns: int, size: int, share: float) -> None:
        try:
            require_room(rows, columns, size)
        except InputError:  # so say what the whole table needs
            require_room(rows / share, columns, size / share)
            raise

    (table,) = read_tables([path], settings.id_column, settings.where, settings.columns, watch=watch)
    if lacking := [name for name in settings.columns if not table.matching([name])]:
        raise InputError(f"{path} has no column {some(lacking)}. It has {some(table.columns, 20)}.")
    wanted = table.matching(settings.columns) or list(table.columns)
    values, traits, skipped = np.empty((len(table.people), len(wanted)), order="F"), list[str](), []
    for name in wanted:
        numbers = table.numbers(name)
        if numbers is None and name in map(table.named, settings.columns):
            raise InputError(f"{path} has no numbers in {name!r}. Traits must be numeric.")
        if numbers is None or np.isnan(numbers).all():
            skipped.append(name)
        else:
            values[:, len(traits)] = numbers if settings.raw else without_codes(table, name, numbers)
            traits.append(name)
    if not traits:
        raise InputError(f"{path} has no numbers in {some(skipped)}." if skipped else f"{path} has IDs but no traits.")
    if skipped:
        log.info(f"Skipped the columns {some(skipped, 10)}, which are empty or hold text.")
    values = values[:, : len(traits)]
    measured = ~np.isnan(np.fmax.reduce(values, axis=1))
    job.journal.lose(int(np.sum(~measured)), "they have none of the traits")
    for column in values.T:  # in place, as a copy would double the memory
        column[: measured.sum()] = column[measured]
    return table.people[measured], traits, values[: measured.sum()]


def _write_traits(job: Job[PhenotypeSettings], people: People, space: Space, values: Array) -> None:
    constant = ~(np.fmax.reduce(values) > np.fmin.reduce(values))
    if constant.any():
        log.info(f"The traits {some(np.array(space.region_names)[constant])} are constant, and will be left out.")
    job.summary.update(n_samples=len(people), n_voxels=int(np.sum(~constant)), n_gaps=int(np.isnan(values).sum()))
    gaps = f", with {number_of(job.summary['n_gaps'], 'gaps')}" if job.summary["n_gaps"] else ""
    log.info(f"{len(people):,} people and {number_of(job.summary['n_voxels'], 'traits')}{gaps}.")
    with job.write() as file:
        stored = store.create_matrix(file, "values", values.shape, np.float64, CHUNK)
        for block in blocks(len(values), 4 * CHUNK[0]):
            stored[block] = values[block]
        PhenotypesFile(people, space, store.StoredRows(job.out, stored)).write(file)


def _read_blocks(
    job: Job[PhenotypeSettings], images: Images, space: Space, height: int, dtype: type
) -> Iterator[tuple[slice, Array]]:
    """Blocks of people and their voxels, from checkpoints where an earlier run left them."""
    frames: Iterator[Array] = iter(())
    place = -1

    def read(block: slice) -> store.Tree:
        nonlocal frames, place
        frames, place = frames if place == block.start else images.read(space, block.start, height), block.stop
        rows = np.empty((block.stop - block.start, len(space)), dtype)
        for row in rows:
            row[:] = next(frames)
        if block.stop == len(images.people):
            next(frames, None)
        return {"rows": rows}

    pieces = blocks(len(images.people), height)
    for block in track(pieces, "Reading images", len(pieces)):
        yield block, job.checkpoints.keep(f"people{block.start}-{block.stop}", partial(read, block))["rows"]


def _gather(job: Job[PhenotypeSettings], file: h5py.File, images: Images, space: Space, height: int) -> h5py.Dataset:
    """Fill the `values` of `file`."""
    shape, dtype = (len(images.people), len(space)), images.precision(space)
    height = height if dtype is np.float32 else -(-height // 2)
    values = store.create_matrix(file, "values", shape, dtype, (height, CHUNK[1]))
    low, high = np.full((2, len(space)), np.nan, dtype)
    for block, rows in _read_blocks(job, images, space, height, dtype):
        values[block] = rows
        low, high = np.fmin(low, np.fmin.reduce(rows)), np.fmax(high, np.fmax.reduce(rows))
    if not (varying := int(np.sum(low < high))):
        raise InputError("Every voxel is constant or NaN. Check the images against the atlas.")
    if varying < len(space):
        log.info(f"{len(space) - varying:,} of the {len(space):,} {space.unit} are constant or NaN in everybody.")
    job.summary.update(n_samples=len(images.people), n_voxels=varying, n_constant=len(space) - varying)
    return values


def _write_images(job: Job[PhenotypeSettings], images: Images, space: Space, height: int) -> None:
    with job.write() as file:
        values = store.StoredRows(job.out, _gather(job, file, images, space, height))
        voxels = number_of(job.summary["n_voxels"], space.unit)
        log.info(f"{len(images.people):,} people, from {images.people.iid[0]} on, and {voxels}.")
        PhenotypesFile(images.people, space, values).write(file)


def _write_region_means(job: Job[PhenotypeSettings], images: Images, space: Space, height: int) -> None:
    """A gap shows only beside everybody else's values, so the images are first gathered in a scratch file."""
    with draft_of(job.out) as draft, store.create_draft(draft) as file:
        regions, values = region_means(_gather(job, file, images, space, height), space.region, job.settings.raw)
    if not len(regions):
        raise InputError("Too many people lack every voxel. Check the images against the atlas.")
    _write_traits(job, images.people, Space.of_traits([space.region_names[region] for region in regions]), values)

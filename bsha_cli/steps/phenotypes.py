"""`bsha phenotypes`: gather each person's image, or their row of a table."""

from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from itertools import islice
from pathlib import Path

import numpy as np

from bsha_cli.arrays import Array, blocks
from bsha_cli.errors import InputError, UsageError, number_of, some
from bsha_cli.formats import imagelists, store
from bsha_cli.formats.files import PathLike
from bsha_cli.formats.grids import Grid
from bsha_cli.formats.images import Image, open_hemispheres
from bsha_cli.formats.people import People
from bsha_cli.formats.space import Space
from bsha_cli.formats.tables import read_ids, read_table
from bsha_cli.parallel import imap
from bsha_cli.progress import log, track
from bsha_cli.settings import PhenotypeSettings, Runtime
from bsha_cli.steps.job import Job
from bsha_cli.steps.needs import Sizes
from bsha_cli.steps.provenance import Paths, as_paths

CHUNK = (64, 1024)
_FEWEST_TO_TELL = 1000  # voxels, for an image to be plainly blank or a copy


@dataclass(frozen=True)
class Images:
    """The `people`, and either each one's `files` or one `stack` of them all."""

    people: People
    files: list[tuple[Path, ...]]
    stack: Image | None = None

    def first(self) -> Image:
        return self.stack or open_hemispheres(self.files[0])

    def read(self, space: Space, first: int, ahead: int) -> Iterator[Array]:
        """The voxels of each person from the `first` on, as float32."""
        if self.stack:
            return (frame.astype(np.float32) for frame in islice(self.stack.frames(space.places), first, None))

        def read(files: tuple[Path, ...]) -> Array:
            image = open_hemispheres(files)
            return image.single(space.grid.locate(space.places, image.grid, image.source)).astype(np.float32)

        return imap(read, self.files[first:], ahead)


def check_header(grid: Grid, files: tuple[Path, ...]) -> None:
    image = open_hemispheres(files)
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
    """Gather images at the atlas's voxels, a few people at a time, or read a table of traits."""
    paths = {"list_": list_, "pattern": pattern, "stack": stack, "ids": ids, "table": table}
    check_choice(settings, atlas is not None, paths)
    with Job("phenotypes", out, settings, runtime, atlas=atlas, **paths) as job:
        if table:
            people, names, values = read_traits(Path(table), settings, job.lose)
            _write_traits(job, people, Space.of_traits(names), values)
        else:
            space = Space.from_tree(job.open(atlas or "", "atlas")["space"])
            images = find_images(settings, {name: as_paths(given) for name, given in paths.items()})
            first = images.first()
            space = replace(space, grid=first.grid, places=space.grid.locate(space.places, first.grid, first.source))
            job.require_room(Sizes(len(images.people), len(space)))
            for files in images.files:
                if files[0].suffix != ".gii":  # a GIFTI has no header that is quicker to read than the whole
                    check_header(space.grid, files)
            spare = job.spare_memory(Sizes(len(images.people), len(space)))
            height = int(np.clip(spare / (16 * len(space)), 1, CHUNK[0]))
            (_write_region_means if settings.region_means else _write_images)(job, images, space, height)
    return job.out


def check_choice(settings: PhenotypeSettings, has_atlas: bool, paths: dict[str, Paths]) -> None:
    given = {name for name, path in paths.items() if as_paths(path)}
    if given not in ({"list_"}, {"pattern"}, {"stack", "ids"}, {"table"}):
        raise UsageError("Give exactly one of --list, --pattern, --stack with --ids, and --table.")
    if "table" in given and (has_atlas or settings.region_means):
        raise UsageError("--atlas and --region-means are for images, not for --table.")
    if "table" not in given and (not has_atlas or settings.columns):
        raise UsageError("Images need --atlas, the output of `bsha atlas`; --columns is only for --table.")


def find_images(settings: PhenotypeSettings, paths: dict[str, list[Path]]) -> Images:
    if paths["stack"]:
        people, stack = read_ids(paths["ids"][0], settings.id_column), open_hemispheres(paths["stack"])
        if stack.count != len(people):
            raise InputError(
                f"{stack.source} holds {stack.count:,} images, but {people.source} lists {len(people):,} people. "
                "List one ID for each image, in order; a header must be `id` or be named with --id-column."
            )
        if sorted(stack.titles) == sorted(people.iid) and list(stack.titles) != people.iid.tolist():
            raise InputError(
                f"{stack.source} names its images after the people of {people.source}, but in another order. "
                "List the IDs in the order of its maps."
            )
        return Images(people, [], stack)
    if paths["pattern"]:
        return Images(*imagelists.from_pattern(paths["pattern"][0]))
    return Images(*imagelists.from_list(paths["list_"][0], settings.id_column))


def read_traits(
    path: Path, settings: PhenotypeSettings, lose: Callable[[int, str], None]
) -> tuple[People, list[str], Array]:
    """The people who have every trait, the traits' names, and their (N, traits) values."""
    table = read_table(path, settings.id_column)
    if lacking := [name for name in settings.columns if not table.named(name)]:
        raise InputError(f"{path} has no column {some(lacking)}. It has {some(table.columns, 20)}.")
    wanted = [table.named(name) or name for name in settings.columns] or list(table.columns)
    columns = {name: table.numbers(name) for name in wanted}
    traits = {name: values for name, values in columns.items() if values is not None and not np.isnan(values).all()}
    if skipped := [name for name in wanted if name not in traits]:
        if not traits or any(columns[name] is None for name in skipped if settings.columns):
            raise InputError(f"{path} has no numbers in {some(skipped)}. Choose numeric traits with --columns.")
        log.info(f"Skipped the columns {some(skipped, 10)}, which are empty or hold text.")
    if not traits:
        raise InputError(f"{path} has IDs but no traits.")
    values = np.column_stack(list(traits.values()))
    gaps = np.isnan(values)
    complete = ~gaps.any(axis=1)
    worst = sorted(zip(gaps.sum(axis=0).tolist(), traits, strict=True), reverse=True)[:5]
    by_column = ", ".join(f"{name} {count:,}" for count, name in worst if count)
    if complete.sum() < np.sum(~gaps, axis=0).max() / 2:
        raise InputError(
            f"Only {complete.sum():,} of the {len(values):,} people in {path} have every trait (missing: "
            f"{by_column}). Choose traits that were measured together with --columns."
        )
    lose(int(np.sum(~complete)), f"a trait is missing ({by_column})")
    return table.people[complete], list(traits), values[complete]


def _write_traits(job: Job, people: People, space: Space, values: Array) -> None:
    constant = np.ptp(values, axis=0) == 0
    if constant.any():
        log.info(f"The traits {some(np.array(space.region_names)[constant])} are constant, and will be left out.")
    job.summary.update(n_samples=len(people), n_voxels=int(np.sum(~constant)))
    log.info(f"{len(people):,} people and {number_of(job.summary['n_voxels'], 'traits')}.")
    with job.write() as file:
        store.write_tree(file, {"people": people.tree(), "space": space.tree()})
        store.create_matrix(file, "values", values.shape, np.float64, CHUNK)[:] = values


class _Survey:
    """Which voxels are finite and vary in everybody so far, and who spoils those that only one person does."""

    def __init__(self, voxels: int) -> None:
        self._low, self._high = np.full(voxels, np.inf, np.float32), np.full(voxels, -np.inf, np.float32)
        self._gaps, self._culprit = np.zeros((2, voxels), np.int32)
        self._owners: dict[int, list[int]] = defaultdict(list)  # of each image's checksum
        self._blank: list[int] = []

    def add(self, first: int, rows: Array) -> None:
        low, high = rows.min(axis=0), rows.max(axis=0)
        np.minimum(self._low, low, out=self._low)
        np.maximum(self._high, high, out=self._high)
        for person, row in enumerate(rows if rows.shape[1] >= _FEWEST_TO_TELL else (), first):
            self._owners[hash(row[:: 1 + len(row) // 10_000].tobytes())].append(person)
            self._blank += [person] * (not row[0] and not row.any())
        spoilt = np.flatnonzero(~(np.isfinite(low) & np.isfinite(high)))
        gaps = ~np.isfinite(rows[:, spoilt])
        self._gaps[spoilt] += gaps.sum(axis=0)
        self._culprit[spoilt] = first + gaps.argmax(axis=0)

    @property
    def finite(self) -> Array:
        return self._gaps == 0

    def report(self, job: Job, people: People) -> None:
        usable = self.finite & (self._low < self._high)
        not_finite, constant = int(np.sum(~self.finite)), int(np.sum(self.finite & ~usable))
        if not usable.any():
            raise InputError("Every voxel is constant, or is NaN in somebody. Check the images against the atlas.")
        if not usable.all():
            log.info(f"{not_finite:,} voxels are NaN in somebody and {constant:,} are constant; they are left out.")
        if self._blank:
            log.warning(f"The images of {some(people.iid[self._blank])} are 0 throughout the mask. Did they fail?")
        if copies := [" = ".join(people.iid[owners]) for owners in self._owners.values() if len(owners) > 1]:
            log.warning(f"Some people have identical images: {some(copies)}. Was a file copied?")
        costs = np.bincount(self._culprit[self._gaps == 1], minlength=len(people))
        for person in np.argsort(-costs)[:5]:
            if costs[person] > usable.sum() / 200:
                log.warning(f"{people.iid[person]} alone costs {costs[person]:,} voxels, which only they lack.")
        job.summary.update(
            n_samples=len(people), n_voxels=int(usable.sum()), n_not_finite=not_finite, n_constant=constant
        )


def _read_blocks(job: Job, images: Images, space: Space, height: int) -> Iterator[tuple[slice, Array]]:
    """Blocks of people and their voxels, from checkpoints where an earlier run left them."""
    frames: Iterator[Array] = iter(())
    place = -1

    def read(block: slice) -> store.Tree:
        nonlocal frames, place
        frames, place = frames if place == block.start else images.read(space, block.start, height), block.stop
        rows = np.empty((block.stop - block.start, len(space)), np.float32)
        for row in rows:
            row[:] = next(frames)
        return {"rows": rows}

    pieces = blocks(len(images.people), height)
    for block in track(pieces, "Reading images", len(pieces)):
        yield block, job.checkpoints.keep(f"people{block.start}-{block.stop}", partial(read, block))["rows"]


def _write_images(job: Job, images: Images, space: Space, height: int) -> None:
    shape, survey = (len(images.people), len(space)), _Survey(len(space))
    with job.write() as file:
        values = store.create_matrix(file, "values", shape, np.float32, (height, CHUNK[1]))
        for block, rows in _read_blocks(job, images, space, height):
            values[block] = rows
            survey.add(block.start, rows)
        survey.report(job, images.people)
        log.info(f"{len(images.people):,} people and {number_of(job.summary['n_voxels'], space.unit)}.")
        store.write_tree(file, {"people": images.people.tree(), "space": space.tree()})


def _write_region_means(job: Job, images: Images, space: Space, height: int) -> None:
    """Means over the voxels that everybody has. Where some are NaN, that takes a second reading."""

    def means(kept: Array, survey: _Survey) -> Array:
        sizes, sums = np.bincount(space.region[kept]), []
        for block, rows in _read_blocks(job, images, space, height):
            survey.add(block.start, rows)
            sums += [np.bincount(space.region[kept], row[kept]) for row in rows]
        return np.array(sums)[:, sizes > 0] / sizes[sizes > 0]

    kept, survey = np.ones(len(space), bool), _Survey(len(space))
    values = means(kept, survey)
    survey.report(job, images.people)
    if not survey.finite.all():
        kept = survey.finite
        values = means(kept, _Survey(len(space)))
    names = [space.region_names[region] for region in np.unique(space.region[kept])]
    _write_traits(job, images.people, Space.of_traits(names), values)

"""Our own HDF5 files. Each is written once, and carries its kind, its format version and its history."""

import json
import os
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from bsha_cli.common.arrays import Array, blocks
from bsha_cli.common.errors import InputError
from bsha_cli.declarations.commands import COMMANDS
from bsha_cli.formats.files import atomic_output, require_file
from bsha_cli.runtime import pmap

FORMAT_VERSION = 3

Tree = dict[str, Any]
_PLAIN = "json"


def to_json(value: Any, indent: int | None = None) -> str:
    return json.dumps(value, indent=indent, ensure_ascii=False, default=lambda array: array.tolist())


def write_tree(group: h5py.Group, tree: Mapping[str, Any]) -> None:
    """Arrays become datasets, dicts become groups, and the rest goes into one JSON dataset."""
    plain = {}
    for name, value in tree.items():
        if isinstance(value, Mapping):
            write_tree(group.create_group(name, track_order=True), value)
        elif not isinstance(value, np.ndarray):
            plain[name] = value
        elif value.dtype.kind in "OU":
            group[name] = np.char.encode(value.astype(str), "utf-8") if value.size else np.empty(0, "S1")
        else:
            chunks = value.size > 0 and tuple(min(side, 2**18 if value.ndim == 1 else 512) for side in value.shape)
            group.create_dataset(name, data=value, chunks=chunks or None, fletcher32=bool(chunks))
    if plain:
        group.create_dataset(_PLAIN, data=np.array([to_json(plain).encode()]), fletcher32=True)


def read_tree(node: h5py.Group | h5py.Dataset) -> Any:
    """The inverse of `write_tree`."""
    if isinstance(node, h5py.Dataset):
        value = node[()]
        return np.char.decode(value, "utf-8").astype(str) if value.dtype.kind == "S" else value
    children = {name: node[name] for name in node}
    plain = json.loads(children.pop(_PLAIN)[()][0]) if _PLAIN in children else {}
    return {name: read_tree(child) for name, child in children.items()} | plain


def create_matrix(
    file: h5py.File, name: str, shape: tuple[int, int], dtype: Any, chunks: tuple[int, int]
) -> h5py.Dataset:
    """A checksummed matrix to be filled block by block. It can be cut to fewer rows."""
    fitted = (max(min(shape[0], chunks[0]), 1), min(shape[1], chunks[1]))
    return file.create_dataset(
        name, shape, dtype, chunks=fitted, maxshape=(None, shape[1]), fletcher32=True, fill_time="never"
    )


@contextmanager
def create_draft(draft: Path) -> Iterator[h5py.File]:
    # With no chunk cache a full disk fails in the write that meets it, and not while closing.
    file = h5py.File(draft, "w", locking=False, rdcc_nbytes=0, libver=("v110", "v110"))
    try:
        yield file
    except BaseException:
        with suppress(OSError, RuntimeError):
            file.close()
        raise
    try:
        file.close()
    except RuntimeError as error:
        raise OSError(str(error)) from None


@contextmanager
def create(out: Path, kind: str) -> Iterator[h5py.File]:
    """A new file that gets its name only when complete."""
    with atomic_output(out) as draft, create_draft(draft) as file:
        yield file
        file.attrs.update(kind=kind, format_version=FORMAT_VERSION)


def _open(path: Path) -> h5py.File:
    """Without a lock, which some cluster file systems lack; unless this process has it open with one already."""
    try:
        return h5py.File(path, "r", locking=False, rdcc_nbytes=0)
    except OSError as error:
        if "locking" not in str(error):
            raise
        return h5py.File(path, "r")


@contextmanager
def _undamaged(path: Path) -> Iterator[None]:
    try:
        yield
    except (OSError, KeyError, RuntimeError):
        raise InputError(f"{path} is truncated or damaged. Run the step that made it again.") from None


@dataclass(frozen=True)
class StoredRows:
    """A dataset that is read by slices, as `arrays.Rows`."""

    path: Path
    dataset: h5py.Dataset

    @property
    def shape(self) -> tuple[int, ...]:
        return self.dataset.shape

    def __getitem__(self, key: Any, /) -> Array:
        with _undamaged(self.path):
            return self.dataset[key]

    @cached_property
    def _offsets(self) -> dict[tuple[int, ...], int]:
        found: dict[tuple[int, ...], int] = {}
        self.dataset.id.chunk_iter(lambda chunk: found.update({chunk.chunk_offset: chunk.byte_offset}))
        return found

    def read_unchecked(self, corner: tuple[int, int], into: Array) -> Array:
        """The first rows of the chunk at this `corner`. Checksums take five times as long, and one thread at a time."""
        with _undamaged(self.path):
            if os.preadv(self.dataset.file.id.get_vfd_handle(), [into.data], self._offsets[corner]) != into.nbytes:
                raise OSError
        return into

    def skim(self, columns: Array) -> Array:
        """Some ascending `columns` of a matrix, for a step that reads all of it later, and checks it then."""
        (height, width), found = self.dataset.chunks, np.empty((self.shape[0], len(columns)), self.dataset.dtype)

        def copy(first: int) -> None:
            own, chunk = (
                slice(*np.searchsorted(columns, [first, first + width])),
                np.empty((height, width), found.dtype),
            )
            for rows in blocks(len(found), height):
                found[rows, own] = self.read_unchecked((rows.start, first), chunk)[
                    : rows.stop - rows.start, columns[own] - first
                ]

        pmap(copy, np.unique(columns // width * width).tolist())
        return found


class RowsCheckedOnce:
    """`StoredRows` whose chunks are whole rows, for a step that goes through them many times."""

    def __init__(self, rows: StoredRows) -> None:
        self._rows, self.shape, self._checked = rows, rows.shape, np.zeros(rows.shape[0], bool)
        self._height, self._dtype = rows.dataset.chunks[0], rows.dataset.dtype

    def __getitem__(self, block: slice, /) -> Array:
        start, stop, _ = block.indices(self.shape[0])
        if start % self._height or not self._checked[block].all():
            found, self._checked[block] = self._rows[block], True
            return found
        found = np.empty((stop - start, self.shape[1]), self._dtype)
        for rows in blocks(len(found), self._height):
            self._rows.read_unchecked((start + rows.start, 0), found[rows])
        return found


@dataclass
class Step:
    """One step of a file's history."""

    command: str
    fingerprint: str = ""
    settings: Tree = field(default_factory=dict)
    summary: Tree = field(default_factory=dict)
    cautions: list[str] = field(default_factory=list)
    losses: list[Tree] = field(default_factory=list)
    versions: Tree = field(default_factory=dict)

    @property
    def facts(self) -> Tree:
        return self.settings | self.summary


class Stored:
    """An open bsha file. Indexing it reads a dataset or a whole group."""

    def __init__(self, path: Path, *kinds: str, parts: bool = False) -> None:
        """Open a file of one of `kinds` (or any); one `--part` of a result only if `parts` allows it."""
        self.path = path
        wanted = " or ".join(f"`bsha {name}`" for name, each in COMMANDS.items() if each.kind in kinds) or "bsha"
        if not h5py.is_hdf5(require_file(path)):
            raise InputError(f"{path} is not a bsha file. Give the .h5 file that {wanted} writes.")
        with _undamaged(path):
            self.file = _open(path)
            attributes = dict(self.file.attrs)
        self.kind: str = str(attributes.get("kind"))
        if "format_version" not in attributes:
            raise InputError(f"{path} is an HDF5 file, but not bsha's. Give the file that {wanted} writes.")
        if attributes["format_version"] > FORMAT_VERSION:
            raise InputError(f"{path} was written by a newer bsha. Upgrade bsha to read it.")
        if kinds and self.kind not in kinds:
            raise InputError(f"{path} holds {self.kind}, but the output of {wanted} is needed here.")
        self.about: Tree = self["about"]
        if self.about.get("part") and not parts:
            raise InputError(f"{path} is only part {self.about['part']}. Join all the parts with `bsha merge`.")

    def __enter__(self) -> "Stored":
        return self

    def __exit__(self, *_: object) -> None:
        self.file.close()

    def __contains__(self, name: str) -> bool:
        return name in self.file

    def __getitem__(self, name: str) -> Any:
        with _undamaged(self.path):
            return read_tree(self.file[name])

    def rows(self, name: str) -> StoredRows:
        with _undamaged(self.path):
            return StoredRows(self.path, self.file[name])

    @property
    def history(self) -> list[Step]:
        """Format version 1 also listed each step's inputs, which `provenance` holds."""
        return [Step(**{k: v for k, v in each.items() if k != "inputs"}) for each in self.about["history"]]

    @property
    def step(self) -> Step:
        """The one that wrote this file."""
        return self.history[-1]


def kind_of(path: Path) -> str | None:
    """The kind of a bsha file, or None for anything else."""
    with suppress(OSError, KeyError), _open(path) as file:
        return str(file.attrs["kind"]) if "format_version" in file.attrs else None
    return None


def find(fingerprint: str, candidates: Iterable[Path]) -> Path | None:
    """The first whole file of ours that has this fingerprint."""
    for path in filter(kind_of, candidates):
        with suppress(InputError), Stored(path) as file:
            if file.about["fingerprint"] == fingerprint:
                return path
    return None

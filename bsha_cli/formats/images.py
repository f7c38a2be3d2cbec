"""Reading volumes, surfaces and CIFTI files. Every gzip stream is read to its checksum."""

import math
import re
import warnings
import zlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import lru_cache
from pathlib import Path
from typing import Any
from xml.parsers.expat import ExpatError

import nibabel as nib
import numpy as np
from nibabel.filebasedimages import ImageFileError
from nibabel.spatialimages import HeaderDataError
from nibabel.wrapstruct import WrapStructError

from bsha_cli.common.arrays import Array
from bsha_cli.common.errors import Advice, InputError
from bsha_cli.formats.files import open_bytes, require_file
from bsha_cli.formats.grids import CiftiGrid, Grid, SurfaceGrid, TraitGrid, VolumeGrid
from bsha_cli.runtime.limits import MAX_IMAGE_VOXELS, MAX_PEOPLE, require_at_most

_UNREADABLE = (
    *(ImageFileError, HeaderDataError, WrapStructError),
    *(OSError, EOFError, ValueError, LookupError, TypeError, AssertionError, ExpatError, zlib.error),
)
_MOST_DEFLATE_SHRINKS = 1032
_CIFTI_EXTENSION = 32
_CURV_MAGIC = b"\xff\xff\xff"
_FEWEST_IN_FOLD = 5000  # FreeSurfer folds a surface whose vertices would overflow NIfTI's 32,767
_SIDES = (
    {"L": r"(^|[._])(lh|L|[lL]eft|hemi-L)([._]|$)", "R": r"(^|[._])(rh|R|[rR]ight|hemi-R)([._]|$)"},
    # Failing those, words in any case and between hyphens too, as in thick-LH.mgh.
    {"L": r"(?i)(^|[._-])(lh|left)([._-]|$)", "R": r"(?i)(^|[._-])(rh|right)([._-]|$)"},
)


@dataclass(frozen=True)
class Image:
    """`count` frames on a `grid`. `frames(places)` yields each one's values at those places."""

    source: str
    grid: Grid
    count: int
    frames: Callable[[Array], Iterator[Array]]
    names: dict[int, str] = field(default_factory=dict)  # of label codes, where the file has them
    titles: tuple[str, ...] = ()  # of the frames, likewise

    def single(self, places: Array | None = None) -> Array:
        """The values of a file that must hold one frame."""
        self.require_single()
        (values,) = self.frames(np.arange(self.grid.size) if places is None else places)
        return values

    def require_single(self) -> None:
        if self.count != 1:
            raise InputError(
                f"{self.source} holds {self.count} images where one is needed.", Advice("--stack", "Is it a --stack?")
            )


@contextmanager
def readable(path: Path) -> Iterator[None]:
    """Turn nibabel's complaints about `path` into one message."""
    require_file(path)
    try:
        yield
    except _UNREADABLE as error:
        detail = " ".join(str(error).split())[:200]
        raise InputError(f"{path} is damaged, or is not an image that bsha reads ({detail}).") from None


def side_of(path: Path, structure: str = "") -> str:
    """The hemisphere that a file's own record or else its name gives, or empty text."""
    if structure.endswith(("Left", "Right")):
        return "L" if structure.endswith("Left") else "R"
    for patterns in _SIDES:
        if sides := [side for side, pattern in patterns.items() if re.search(pattern, path.name)]:
            return sides[0] if len(sides) == 1 else ""
    return ""


def is_gifti(path: Path) -> bool:
    return path.name.endswith((".gii", ".gii.gz"))


def load_gifti(path: Path) -> Any:
    if path.suffix == ".gii":
        return nib.load(path)
    with open_bytes(path) as stream:
        return nib.GiftiImage.from_bytes(stream.read())


def open_image(path: Path) -> Image:
    """Read a file's header. Only GIFTI's and FreeSurfer's label files, which have none, are read whole."""
    with readable(path):
        if path.suffix == ".annot":
            return _open_annotation(path)
        if is_gifti(path):
            return _open_gifti(path)
        if path.suffix == ".nii" and (cifti := _open_cifti(path)):
            return cifti
        with path.open("rb") as file:
            if file.read(3) == _CURV_MAGIC:
                return _open_curv(path)
        return _open_volume(path)


def open_hemispheres(paths: Sequence[Path]) -> Image:
    """One file, or a surface's two hemispheres as one image."""
    return joined(in_order([open_image(path) for path in paths]))


def in_order(images: list[Image]) -> list[Image]:
    """One image, or two hemispheres with the left first."""
    source = " and ".join(image.source for image in images)
    images = images if len(images) == 1 else [_as_surface(image) for image in images]
    sides = [image.grid.sides[0] for image in images if isinstance(image.grid, SurfaceGrid)]
    if len(images) > 1 and (len(sides) != len(images) or images[0].count != images[1].count):
        raise InputError(f"{source} are not the two hemispheres of one surface. Give one file for a volume.")
    return images if len(images) == 1 else [images[i] for i in left_first(sides, source)]


def _as_surface(image: Image) -> Image:
    """One of two files, where it holds a hemisphere in a format that could hold more."""
    grid = image.grid
    if isinstance(grid, VolumeGrid) and grid.shape[1] == 1:
        return replace(image, grid=SurfaceGrid([grid.size], [side_of(Path(image.source))], "mgh"))
    if not (isinstance(grid, CiftiGrid) and len(grid.structures) == 1 and grid.mesh_sizes[0]):
        return image
    vertex, size = grid.vertex, grid.mesh_sizes[0]

    def frames(places: Array) -> Iterator[Array]:
        for values in image.frames(np.arange(len(vertex))):
            whole = np.full(size, np.nan, np.result_type(values, np.float32))
            whole[vertex] = values
            yield whole[places]

    side = side_of(Path(image.source), grid.structures[0].title())
    return replace(image, grid=SurfaceGrid([size], [side], "gifti"), frames=frames)


def joined(images: list[Image]) -> Image:
    """The result of `in_order` as one image."""
    if len(images) == 1:
        return images[0]
    left, right = images
    a, b, source = left.grid, right.grid, f"{left.source} and {right.source}"
    assert isinstance(a, SurfaceGrid) and isinstance(b, SurfaceGrid)

    def frames(places: Array) -> Iterator[Array]:
        halves = zip(left.frames(np.arange(a.size)), right.frames(np.arange(b.size)), strict=True)
        return (np.concatenate(both)[places] for both in halves)

    return Image(source, SurfaceGrid(a.sizes + b.sizes, ["L", "R"], a.format), left.count, frames)


def left_first(sides: list[str], source: object) -> list[int]:
    """The order that puts the left hemisphere first; the order given, where the files do not say."""
    if len(sides) > 2 or (len(sides) == 2 and sides[0] == sides[1] != ""):
        raise InputError(f"{source} are not one left and one right hemisphere.")
    return [1, 0] if len(sides) == 2 and (sides[0] == "R" or sides[1] == "L") else list(range(len(sides)))


def _held(path: Path, grid: Grid, arrays: Array, names: dict[int, str]) -> Image:
    return Image(str(path), grid, len(arrays), lambda places: (row[places] for row in arrays), names)


def _open_annotation(path: Path) -> Image:
    vertices = int(np.fromfile(path, ">i4", 1).sum())
    require_at_most(vertices, path.stat().st_size // 8, "vertices", path)
    with warnings.catch_warnings(action="ignore"):
        colours, table, names = nib.freesurfer.read_annot(path, orig_ids=True)
    # nibabel lists only the names that are there, beside a table that keeps its gaps as rows of zeros.
    entries = np.arange(len(table)) if len(table) == len(names) else np.flatnonzero(table[:, :4].any(axis=1))
    if len(entries) == len(names) - 1 and 0 not in entries:
        entries = np.append(0, entries)  # a black entry for the unknown
    if len(entries) != len(names):
        raise ValueError("its colour table has both gaps and black entries")
    # As in FreeSurfer, a vertex belongs to the first entry of its colour, and to none if there is none.
    entry_of = {int(table[entry, 4]): int(entry) for entry in entries[::-1]} | {0: -1}
    labels = np.array([entry_of.get(colour, -1) for colour in colours.tolist()])
    named = {int(entry): name.decode() for entry, name in zip(entries, names, strict=True)}
    return _held(path, SurfaceGrid([len(labels)], [side_of(path)], "mgh"), labels[None], named)


def _open_curv(path: Path) -> Image:
    """Such as lh.thickness."""
    vertices = int(np.fromfile(path, ">i4", 1, offset=3).sum())
    stored = _Stored(path, 15, np.dtype(">f4"), 1, 0)
    stored.check_size(vertices, 1)
    grid = SurfaceGrid([vertices], [side_of(path)], "mgh")
    return Image(str(path), grid, 1, lambda places: iter([nib.freesurfer.read_morph_data(path)[places]]))


def _open_gifti(path: Path) -> Image:
    file, mesh = load_gifti(path), [nib.nifti1.intent_codes[name] for name in ("pointset", "triangle")]
    arrays = [array.data for array in file.darrays if array.intent not in mesh]
    if not arrays:
        raise InputError(
            f"{path} holds no values.", Advice("--mesh", "If it is a surface's mesh, give it with --mesh.")
        )
    values = np.vstack(
        [array.reshape(1, -1) if len(array) == 1 else array.reshape(len(array), -1).T for array in arrays]
    )
    structures = (each.meta.get("AnatomicalStructurePrimary") for each in (file, *file.darrays))
    grid = SurfaceGrid([values.shape[1]], [side_of(path, next(filter(None, structures), ""))], "gifti")
    return _held(path, grid, values, {label.key: getattr(label, "label", "") or "" for label in file.labeltable.labels})


def _open_cifti(path: Path) -> Image | None:
    """nibabel takes half a second to parse a CIFTI's grayordinates, so each distinct list is parsed once."""
    with path.open("rb") as file:
        if not nib.Nifti2Header.may_contain_header(file.read(540)):
            return None
        file.seek(0)
        header = nib.Nifti2Header(file.read(540), check=False)
        _, size, code = np.frombuffer(file.read(12).ljust(12, b"\0"), f"{header.endianness}i4")
        if code != _CIFTI_EXTENSION or not 3000 <= header["intent_code"] < 3100:
            return None
        xml = file.read(max(size - 8, 0)).rstrip(b"\0")
    maps = re.findall(rb"<MatrixIndicesMap\b(?:[^>]*/>|.*?</MatrixIndicesMap>)", xml, re.DOTALL)
    models = [each for each in maps if b"CIFTI_INDEX_TYPE_BRAIN_MODELS" in each[:400]]
    if not models and b"CIFTI_INDEX_TYPE_PARCELS" in xml:
        return _open_parcels(path)
    if len(models) != 1 or not re.search(rb'AppliesToMatrixDimension="1"', models[0]):
        raise InputError(
            f"{path} is not a CIFTI file that bsha reads: .dscalar, .dtseries, .dlabel, .pscalar or .pconn."
        )
    grid, count = _cifti_grid(models[0]), int(header["dim"][5])
    names = {}
    if b"CIFTI_INDEX_TYPE_LABELS" in xml:
        names = {code: name for code, (name, _) in nib.load(path).header.get_axis(0).label[0].items()}
    slope, shift = header.get_slope_inter()
    stored = _Stored(path, header.get_data_offset(), header.get_data_dtype(), slope or 1.0, shift or 0.0)
    stored.check_size(grid.size, count)

    def frames(places: Array) -> Iterator[Array]:
        # A CIFTI interleaves its frames, so they are gathered a few at a time.
        matrix = np.memmap(path, stored.dtype, "r", stored.offset, (grid.size, count))
        for first in range(0, count, 64):
            yield from stored.scaled(np.ascontiguousarray(matrix[places, first : first + 64].T))

    titles = tuple(title.decode().strip() for title in re.findall(rb"<MapName>([^<]*)", xml))
    return Image(str(path), grid, count, frames, names, titles)


def _open_parcels(path: Path) -> Image:
    """A trait for each parcel or, of a .pconn.nii, for each pair of them."""
    file = nib.load(path)
    rows, columns = (file.header.get_axis(axis) for axis in (0, 1))
    if not isinstance(columns, nib.cifti2.ParcelsAxis) or len(set(names := columns.name.tolist())) < len(names):
        raise ValueError("its columns are not parcels with a name each")
    values = np.asarray(file.dataobj)
    if not isinstance(rows, nib.cifti2.ParcelsAxis):
        return replace(_held(path, TraitGrid(names), values, {}), titles=tuple(getattr(rows, "name", ())))
    first, second = np.triu_indices(len(names), 1)
    if rows.name.tolist() != names or not np.allclose(values, values.T, 1e-3, 1e-5, equal_nan=True):
        raise InputError(f"{path} is not symmetric, so its pairs of parcels have no one value.")
    pairs = [" ~ ".join(sorted([names[a], names[b]])) for a, b in zip(first, second, strict=True)]
    return _held(path, TraitGrid(pairs), values[first, second][None], {})


@lru_cache(maxsize=4)
def _cifti_grid(brain_models: bytes) -> CiftiGrid:
    parser = nib.cifti2.parse_cifti2.Cifti2Parser()
    parser.parse(string=b'<CIFTI Version="2.0"><Matrix>' + brain_models + b"</Matrix></CIFTI>")
    axis = nib.cifti2.BrainModelAxis.from_index_mapping(parser.header.matrix[0])
    structures = list(dict.fromkeys(axis.name.tolist()))
    return CiftiGrid(
        structures,
        [int(axis.nvertices.get(name, 0)) for name in structures],
        np.array([structures.index(name) for name in axis.name.tolist()]),
        axis.vertex.astype(np.int64),
        axis.voxel,
        np.array(axis.volume_shape or (0, 0, 0)),
        np.eye(4) if axis.affine is None else axis.affine,
    )


@dataclass(frozen=True)
class _Stored:
    """Where and how a file keeps its numbers."""

    path: Path
    offset: int
    dtype: np.dtype[Any]
    slope: float
    shift: float

    def check_size(self, places: int, count: int) -> None:
        require_at_most(places, MAX_IMAGE_VOXELS, "voxels in its header", self.path)
        require_at_most(count, MAX_PEOPLE, "images in its header", self.path)
        if self.dtype.kind not in "iuf" or min(places, count) < 1:
            raise InputError(f"{self.path} does not hold one real number for each voxel.")
        needed, size = (self.offset + places * count * self.dtype.itemsize, require_file(self.path).stat().st_size)
        if needed > size * (_MOST_DEFLATE_SHRINKS if self.path.suffix in (".gz", ".mgz") else 1):
            raise InputError(f"{self.path} is truncated: its header claims {needed:,} bytes, and it has {size:,}.")

    def scaled(self, values: Array) -> Array:
        return values if (self.slope, self.shift) == (1, 0) else values * np.float64(self.slope) + self.shift

    def frames(self, size: int, count: int, places: Array) -> Iterator[Array]:
        length = size * self.dtype.itemsize
        with open_bytes(self.path) as stream:
            stream.seek(self.offset)
            for frame in range(count):
                if len(data := stream.read(length)) < length:
                    raise InputError(f"{self.path} is truncated. Copy or make it again.")
                while frame == count - 1 and stream.read(2**20):
                    pass
                yield self.scaled(np.frombuffer(data, self.dtype).take(places))


def _open_volume(path: Path) -> Image:
    file = nib.load(path)
    if not isinstance(file, nib.analyze.AnalyzeImage | nib.MGHImage):
        raise InputError(f"{path} is a {type(file).__name__}, which bsha does not read. Convert it to NIfTI.")
    proxy, shape = file.dataobj, [int(side) for side in (*file.shape, 1, 1)]
    stored = _Stored(Path(file.file_map["image"].filename), proxy.offset, proxy.dtype, proxy.slope, proxy.inter)
    size, count = math.prod(shape[:3]), math.prod(shape[3:])
    stored.check_size(size, count)
    if count != max([*shape[3:], 1]):
        raise InputError(f"{path} has the shape {file.shape}: more than one value for each voxel and person.")
    grid: Grid
    folded = shape[1] == 1 and (bool(side_of(path)) or (shape[0] >= _FEWEST_IN_FOLD and shape[2] > 1))
    if folded or (isinstance(file, nib.MGHImage) and size == max(shape[:3])):
        grid = SurfaceGrid([size], [side_of(path)], "mgh")
    else:
        grid = VolumeGrid(np.array(shape[:3]), np.array(file.affine, float), _checked_space(file, path))
    return Image(str(path), grid, count, lambda places: stored.frames(size, count, places))


def _checked_space(file: Any, path: Path) -> int:
    """NIfTI's code for the image's space, once it is clear which side is left."""
    if not np.isfinite(file.affine).all() or np.linalg.det(file.affine) == 0:
        raise InputError(f"{path} has no usable voxel sizes or orientation in its header.")
    if not isinstance(file.header, nib.Nifti1Header):
        return 2
    (qform, q_code), (sform, s_code) = file.header.get_qform(coded=True), file.header.get_sform(coded=True)
    if q_code and s_code and qform[0, :3] @ sform[0, :3] < 0:
        raise InputError(
            f"{path} has a qform and an sform that disagree on left and right. Find which is true, and copy "
            "it over the other (fslorient -copysform2qform or -copyqform2sform)."
        )
    return int(s_code or q_code or 2)

"""Reading volumes, surfaces and CIFTI files. Every gzip stream is read to its checksum."""

import math
import re
import warnings
import zlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import lru_cache
from pathlib import Path
from typing import Any
from xml.parsers.expat import ExpatError

import nibabel as nib
import numpy as np
from nibabel.filebasedimages import ImageFileError
from nibabel.spatialimages import HeaderDataError
from nibabel.wrapstruct import WrapStructError

from bsha_cli.arrays import Array
from bsha_cli.errors import InputError
from bsha_cli.formats.files import open_bytes, require_file
from bsha_cli.formats.grids import CiftiGrid, Grid, SurfaceGrid, VolumeGrid
from bsha_cli.limits import MAX_IMAGE_VOXELS, MAX_PEOPLE, require_at_most

_UNREADABLE = (
    *(ImageFileError, HeaderDataError, WrapStructError),
    *(OSError, EOFError, ValueError, LookupError, TypeError, AssertionError, ExpatError, zlib.error),
)
_MOST_DEFLATE_SHRINKS = 1032
_CIFTI_EXTENSION = 32
_SIDES = {"L": r"lh|L|[lL]eft|hemi-L", "R": r"rh|R|[rR]ight|hemi-R"}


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
            raise InputError(f"{self.source} holds {self.count} images where one is needed. Is it a --stack?")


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
    sides = [side for side, words in _SIDES.items() if re.search(rf"(^|[._])({words})([._]|$)", path.name)]
    return sides[0] if len(sides) == 1 else ""


def open_image(path: Path) -> Image:
    """Read a file's header. Only GIFTI's and FreeSurfer's label files, which have none, are read whole."""
    with readable(path):
        if path.suffix == ".annot":
            return _open_annotation(path)
        if path.suffix == ".gii":
            return _open_gifti(path)
        if path.suffix == ".nii" and (cifti := _open_cifti(path)):
            return cifti
        return _open_volume(path)


def open_hemispheres(paths: Sequence[Path]) -> Image:
    """One file, or a surface's two hemispheres as one image."""
    return joined(in_order([open_image(path) for path in paths]))


def in_order(images: list[Image]) -> list[Image]:
    """One image, or two hemispheres with the left first."""
    source = " and ".join(image.source for image in images)
    sides = [image.grid.sides[0] for image in images if isinstance(image.grid, SurfaceGrid)]
    if len(images) > 1 and (len(sides) != len(images) or images[0].count != images[1].count):
        raise InputError(f"{source} are not the two hemispheres of one surface. Give one file for a volume.")
    return images if len(images) == 1 else [images[i] for i in left_first(sides, source)]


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
        labels, _, names = nib.freesurfer.read_annot(path)
    named = {code: name.decode() for code, name in enumerate(names)}
    return _held(path, SurfaceGrid([len(labels)], [side_of(path)], "mgh"), labels[None], named)


def _open_gifti(path: Path) -> Image:
    file = nib.load(path)
    arrays = [array.data for array in file.darrays]
    if not arrays or any(array.intent == nib.nifti1.intent_codes["pointset"] for array in file.darrays):
        raise InputError(f"{path} holds no values. If it is a surface's mesh, give it with --mesh.")
    values = np.vstack([array.reshape(len(array), -1).T for array in arrays])
    grid = SurfaceGrid([values.shape[1]], [side_of(path, file.meta.get("AnatomicalStructurePrimary", ""))], "gifti")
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
    maps = re.findall(rb"<MatrixIndicesMap\b.*?</MatrixIndicesMap>", xml, re.DOTALL)
    models = [each for each in maps if b"CIFTI_INDEX_TYPE_BRAIN_MODELS" in each[:400]]
    if len(models) != 1 or not re.search(rb'AppliesToMatrixDimension="1"', models[0]):
        raise InputError(f"{path} is not a dense CIFTI file. bsha reads .dscalar.nii and .dlabel.nii.")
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
    if isinstance(file, nib.MGHImage) and size == max(shape[:3]):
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

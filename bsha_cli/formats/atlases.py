"""Label images, their tables of names, and the choice of regions."""

import re
import warnings
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

import nibabel as nib
import numpy as np

from bsha_cli.common.arrays import Array, blocks
from bsha_cli.common.errors import Advice, InputError, UsageError, some
from bsha_cli.formats.grids import CiftiGrid, Grid, SurfaceGrid, VolumeGrid, transform
from bsha_cli.formats.images import Image, in_order, joined, left_first, open_hemispheres, open_image, readable, side_of
from bsha_cli.formats.label_tables import is_background, read_names
from bsha_cli.runtime import log

AAL90 = "aal90"
_FIRST_CEREBELLAR_CODE = 9000
_RIGHT_HEMISPHERE = 100_000  # added to its codes, as both hemispheres use the same ones


def values_on(grid: Grid, source: Grid, values: Array, name: object) -> Array:
    """`values` on `source` moved to `grid`, by nearest neighbour in a volume; 0 where there are none."""
    if isinstance(grid, VolumeGrid) and isinstance(source, VolumeGrid):
        pieces = (np.arange(block.start, block.stop) for block in blocks(grid.size, 2**16))
        places = np.concatenate([source.nearest(transform(grid.affine, grid.voxels(each))) for each in pieces])
    elif isinstance(grid, CiftiGrid):
        places = grid.find(np.arange(grid.size), source, name)
    else:
        places = grid.locate(np.arange(grid.size), source, name)
    return np.where(places >= 0, values[places], 0)


def read_mask(paths: Sequence[Path], grid: Grid) -> Array:
    """The places of `grid` where the image is a number other than 0."""
    if is_freesurfer_label(paths):
        return _read_freesurfer_labels(paths, grid)
    image = open_hemispheres(paths)
    return values_on(grid, image.grid, np.nan_to_num(image.single()) != 0, image.source).astype(bool)


def is_freesurfer_label(paths: Sequence[Path]) -> bool:
    return all(path.suffix == ".label" for path in paths)


def _read_freesurfer_labels(paths: Sequence[Path], grid: Grid) -> Array:
    """Such as lh.cortex.label, which lists vertices and does not say of how many."""
    source, sides = " and ".join(map(str, paths)), [side_of(path) for path in paths]
    order = left_first(sides, source)
    sizes = grid.sizes if isinstance(grid, SurfaceGrid) and len(grid.sizes) == len(paths) else [0] * len(paths)
    grid.locate(np.empty(0, int), SurfaceGrid(sizes, [sides[i] for i in order], "mgh"), source)
    halves = [np.zeros(size, bool) for size in sizes]
    for half, i in zip(halves, order, strict=True):
        with readable(paths[i]):
            half[nib.freesurfer.read_label(paths[i])] = True
    return np.concatenate(halves)


@dataclass(frozen=True)
class Labels:
    """A code for each place of `grid`, 0 for none. `codes` ascend, and are those of the regions in use."""

    source: str
    grid: Grid
    values: Array
    codes: list[int]
    names: dict[int, str]

    @classmethod
    def of(cls, source: str, grid: Grid, values: Array, names: dict[int, str]) -> Self:
        codes = [code for code in np.unique(values).tolist() if code > 0]
        if not codes:
            raise InputError(f"{source} has no labelled voxel.")
        return cls(source, grid, values, codes, names)

    def name(self, code: int) -> str:
        return self.names.get(code, str(code))

    def choose(self, wanted: Sequence[str]) -> Self:
        """The regions with these codes, ranges of codes, or names."""
        ranges = {item: re.fullmatch(r"(\d+)(?:\s*-\s*(\d+))?", item) for item in wanted}
        spans = {item: range(int(m[1]), int(m[2] or m[1]) + 1) for item, m in ranges.items() if m}
        numbers = {code: code for code in self.codes}
        if spans and max(span.stop - 1 for span in spans.values()) <= len(self.codes) < self.codes[0]:
            log.info(f"The codes of {self.source} start at {self.codes[0]}, so --regions counts them from 1.")
            numbers = {code: place + 1 for place, code in enumerate(self.codes)}
        chosen: set[int] = set()
        for item in wanted:
            found = [c for c in self.codes if numbers[c] in spans.get(item, ()) or self.name(c).lower() == item.lower()]
            if not found:
                raise InputError(f"{self.source} has no region {item!r}. It has {some(map(self.name, self.codes))}.")
            chosen.update(found)
        return replace(self, codes=sorted(chosen)) if wanted else self


def read_labels(paths: Sequence[Path], table: Path | None) -> Labels:
    """An atlas by name, a label image, or the label files of two hemispheres."""
    if [str(path).lower() for path in paths] == [AAL90]:
        if table:
            raise UsageError("aal90 brings its own names, so --labels has no effect. Leave it out.")
        return _fetch_aal90()
    halves = in_order([open_image(path) for path in paths])
    image = joined(halves)
    values, names = [], {}
    for half, side, shift in zip(halves, "LR", (0, _RIGHT_HEMISPHERE), strict=False):
        codes = _whole_numbers(half)
        own = half.names if table is None else read_names(table, np.unique(codes))
        if table is None and not is_background(own.get(0, "")):  # a region at entry 0 of the file's own table
            codes, own = np.where(codes, codes, max(own) + 1), own | {max(own) + 1: own[0]}
        codes = _without_background(codes, own)
        values.append(np.where(codes > 0, codes + shift, 0))
        for code in np.unique(codes).tolist():
            if code in own:
                names[code + shift] = own[code] + (f"_{side}" if len(halves) == 2 else "")
    return Labels.of(image.source, image.grid, np.concatenate(values), names)


def _without_background(values: Array, names: dict[int, str]) -> Array:
    unlabelled = [code for code, name in names.items() if name and is_background(name)]
    return np.where(np.isin(values, unlabelled) | (values < 0), 0, values)


def _whole_numbers(image: Image) -> Array:
    values = image.single()
    if values.dtype.kind == "f":
        values = np.nan_to_num(values, nan=-1, posinf=0, neginf=0)
        if np.abs(values - np.rint(values)).max() > 0.05:
            raise InputError(
                f"{image.source} is not a label image: it has values between whole numbers. Resample an atlas "
                "by nearest neighbour only.",
                Advice("--mask", "If it is a mask, give it with --mask."),
            )
        values = np.rint(values)
    return values.astype(np.int32)


def _fetch_aal90() -> Labels:
    from nilearn import datasets

    try:
        # nilearn's default is AAL3, whose labels 1 to 90 are other regions.
        with warnings.catch_warnings(action="ignore"):
            atlas = datasets.fetch_atlas_aal(version="SPM12", verbose=0)
    except (OSError, ValueError) as error:
        folder = Path(datasets.get_data_dirs()[0], "aal_SPM12")
        raise InputError(
            f"The AAL atlas could not be downloaded ({type(error).__name__}). On a machine with a network, get "
            f"https://www.gin.cnrs.fr/AAL_files/aal_for_SPM12.tar.gz and unpack it into {folder}, so that it "
            "holds aal/atlas/AAL.nii and AAL.xml. Or give your own copy in its place, cut to regions 1-90."
        ) from None
    image = open_image(Path(atlas.maps))
    values = _whole_numbers(image)
    names = dict(zip(map(int, atlas.indices), atlas.labels, strict=True))
    return Labels.of("AAL-90", image.grid, np.where(values < _FIRST_CEREBELLAR_CODE, values, 0), names)

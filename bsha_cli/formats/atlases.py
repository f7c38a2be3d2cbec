"""Label images, their tables of names, and the choice of regions."""

import re
import warnings
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self
from xml.etree import ElementTree

import nibabel as nib
import numpy as np

from bsha_cli.arrays import Array, blocks
from bsha_cli.errors import InputError, some
from bsha_cli.formats.cells import read_cells
from bsha_cli.formats.grids import CiftiGrid, Grid, SurfaceGrid, VolumeGrid, transform
from bsha_cli.formats.images import Image, in_order, joined, left_first, open_hemispheres, open_image, readable, side_of
from bsha_cli.formats.tables import is_number, simplified
from bsha_cli.progress import log

AAL90 = "aal90"
_FIRST_CEREBELLAR_CODE = 9000
_BACKGROUND = re.compile(r"(background|unknown|unclassified|.*medialwall|)")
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
        return _fetch_aal90()
    halves = in_order([open_image(path) for path in paths])
    image = joined(halves)
    values, names = [], {}
    for half, side, shift in zip(halves, "LR", (0, _RIGHT_HEMISPHERE), strict=False):
        codes = _whole_numbers(half)
        own = half.names if table is None else read_names(table, np.unique(codes))
        codes = _without_background(codes, own)
        values.append(np.where(codes > 0, codes + shift, 0))
        for code in np.unique(codes).tolist():
            if code in own:
                names[code + shift] = own[code] + (f"_{side}" if len(halves) == 2 else "")
    return Labels.of(image.source, image.grid, np.concatenate(values), names)


def _without_background(values: Array, names: dict[int, str]) -> Array:
    unlabelled = [code for code, name in names.items() if name and _BACKGROUND.fullmatch(simplified(name))]
    return np.where(np.isin(values, unlabelled) | (values < 0), 0, values)


def _whole_numbers(image: Image) -> Array:
    values = image.single()
    if values.dtype.kind == "f":
        values = np.nan_to_num(values, posinf=0, neginf=0)
        if np.abs(values - np.rint(values)).max() > 0.05:
            raise InputError(
                f"{image.source} is not a label image: it has values between whole numbers. Resample an atlas "
                "by nearest neighbour only, and give a mask with --mask."
            )
        values = np.rint(values)
    return values.astype(np.int32)


def read_names(path: Path, codes: Array) -> dict[int, str]:
    """Names by code, from XML or a table. Of several columns of numbers, the one that fits `codes` is used."""
    spaced = False
    if path.suffix.lower() == ".xml":
        try:
            with readable(path):
                labels = list(ElementTree.parse(path).iter("label"))
        except ElementTree.ParseError as error:
            raise InputError(f"{path} is not well-formed XML ({error}).") from None
        rows = [[e.get("index") or e.findtext("index", ""), e.findtext("name") or e.text or ""] for e in labels]
    else:
        cells = read_cells(path)
        rows = [row for row in cells.rows if not row[0].startswith("#")]
        spaced = cells.separator == " "
    whole = re.compile(r"(\d+)([.,]0*)?")
    rows = [row for row in rows if any(map(whole.fullmatch, row[:3]))]
    words = [[cell for cell in row if cell and not is_number(cell)] or [""] for row in rows]
    # Of several columns of text, such as a hemisphere and a name, the one that tells most regions apart.
    columns = [[" ".join(own) for own in words]] if spaced else list(zip(*words, strict=False))
    names = max(columns, key=lambda column: len(set(column)), default=[])
    options = [
        {
            int(m[1]): name
            for row, name in zip(rows, names, strict=True)
            if name and (m := whole.fullmatch([*row, "", ""][place]))
        }
        for place in range(3)
    ]
    best = max(options, key=lambda option: int(np.isin(codes[codes > 0], list(option)).sum()))
    if not best:
        raise InputError(f"{path} is not a table of labels. Each row needs a code and a name.")
    if sorted(best) == list(range(codes.max())) and not _BACKGROUND.fullmatch(simplified(best[0])):
        log.info(f"{path} counts its regions from 0, as FSL's probabilistic atlases do, and the image from 1.")
        return {code + 1: name for code, name in best.items()}
    return best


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
            "holds aal/atlas/AAL.nii and AAL.xml. Or give your own copy with --atlas FILE --regions 1-90."
        ) from None
    image = open_image(Path(atlas.maps))
    values = _whole_numbers(image)
    names = dict(zip(map(int, atlas.indices), atlas.labels, strict=True))
    return Labels.of("AAL-90", image.grid, np.where(values < _FIRST_CEREBELLAR_CODE, values, 0), names)

"""Images in every format and orientation, and damaged ones."""

import gzip
from pathlib import Path

import nibabel as nib
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from bsha_cli.common.errors import InputError
from bsha_cli.formats.grids import VolumeGrid
from bsha_cli.formats.images import open_image
from tests.commands import save_volume

AFFINE = np.array([[-2.0, 0, 0, 4], [0, 2, 0, -5], [0, 0, 2, -6], [0, 0, 0, 1]])
VALUES = np.random.default_rng(0).normal(size=(5, 6, 7)).astype(np.float32)
GRID = VolumeGrid(np.array(VALUES.shape), AFFINE)


def read(path):
    image = open_image(Path(path))
    return image.single(GRID.locate(np.arange(GRID.size), image.grid, path)).reshape(VALUES.shape, order="F")


@pytest.mark.parametrize(
    ("kind", "name"),
    [
        (nib.Nifti1Image, "a.nii"),
        (nib.Nifti1Image, "a.nii.gz"),
        (nib.Nifti2Image, "a.nii"),
        (nib.Nifti1Pair, "a.hdr"),
        (nib.AnalyzeImage, "a.img"),
        (nib.MGHImage, "a.mgh"),
        (nib.MGHImage, "a.mgz"),
    ],
)
def test_formats(kind, name):
    kind(VALUES, AFFINE).to_filename(name)
    np.testing.assert_array_equal(read(name), VALUES)


def test_scaled_big_endian_integers():
    image = nib.Nifti1Image(VALUES * 1e-4 + 3e-3, AFFINE, nib.Nifti1Header(endianness=">"))
    image.set_data_dtype(np.int16)
    image.to_filename("a.nii.gz")
    np.testing.assert_allclose(read("a.nii.gz"), VALUES * 1e-4 + 3e-3, atol=1e-8)


@given(st.permutations(range(3)), st.tuples(*[st.sampled_from([1, -1])] * 3), st.floats(-1e-4, 1e-4))
def test_any_orientation_and_rounding(order, flips, rounding):
    turned = nib.Nifti1Image(VALUES, AFFINE).as_reoriented(np.column_stack([order, flips]))
    save_volume("a.nii", np.asarray(turned.dataobj), turned.affine + rounding * np.diag([1, 1, 1, 0]))
    np.testing.assert_array_equal(read("a.nii"), VALUES)


@pytest.mark.parametrize("shape", [(5, 6, 7, 3), (5, 6, 7, 1, 3)], ids=["4-D", "AFNI"])
def test_stacks(shape):
    stack = np.stack([VALUES, VALUES + 1, VALUES + 2], axis=-1)
    image = open_image(save_volume("a.nii.gz", stack.reshape(shape)))
    assert [frame.tolist() for frame in image.frames(np.array([0]))] == stack[0, 0, 0][:, None].tolist()


@pytest.mark.parametrize(
    "change",
    [
        np.diag([1.01, 1, 1, 1]),
        nib.affines.from_matvec(np.eye(3), [1, 0, 0]),
        nib.affines.from_matvec(np.eye(3), [0.5, 0, 0]),
    ],
)
def test_another_grid_stops(change):
    with pytest.raises(InputError, match=r"other\.nii is a volume.*bsha atlas"):
        read(save_volume("other.nii", VALUES, AFFINE @ change))


def test_a_qform_and_sform_that_disagree_stop():
    image = nib.Nifti1Image(VALUES, AFFINE)
    image.set_qform(np.diag([2, 2, 2, 1]), 1)
    image.to_filename("a.nii")
    with pytest.raises(InputError, match=r"a\.nii has a qform and an sform that disagree on left and right"):
        read("a.nii")


@given(st.floats(0, 1, exclude_max=True), st.integers(0, 7))
def test_no_flipped_bit_or_truncation_is_read_wrongly(place, bit):
    whole = gzip.compress(nib.Nifti1Image(VALUES, AFFINE).to_bytes(), mtime=0)
    flipped = bytearray(whole)
    flipped[10 + int(place * (len(whole) - 19))] ^= 1 << bit  # past gzip's own header, and before its padding
    for damaged in (flipped, whole[: int(place * len(whole))]):
        Path("a.nii.gz").write_bytes(damaged)
        with pytest.raises(InputError, match=r"a\.nii\.gz"):
            read("a.nii.gz")


@pytest.mark.parametrize("shape", [(30000, 30000, 30000), (500, 500, 500), (91, 109, 91, 30000)])
def test_an_absurd_header_is_refused_before_reading(shape):
    header = nib.Nifti1Header()
    header.set_data_shape(shape)
    header.set_data_offset(352)
    Path("a.nii.gz").write_bytes(gzip.compress(header.binaryblock + bytes(1000)))
    with pytest.raises(InputError, match=r"limit|truncated"):
        open_image(Path("a.nii.gz"))

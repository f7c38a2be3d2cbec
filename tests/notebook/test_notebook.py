"""Objects in place of files, and results as objects."""

import re
from pathlib import Path

import nibabel as nib
import numpy as np
import pandas as pd
import pytest

from bsha_cli import api
from tests import surfaces
from tests.commands import stored, table, volume
from tests.pipeline.test_docs import DOCS


def test_the_walkthrough_finds_its_block():
    made = {}
    exec("".join(re.findall(r"```python\n(.*?)```", (DOCS / "python.md").read_text("utf-8"), re.DOTALL)), made)
    found, block = made["image"].get_fdata(), made["h2"][..., 0] > 0
    assert found[block].mean() > 0.45 and found[8:].mean() < 0.05
    assert made["regions"].set_index("region").region_h2.idxmax() == "Block_L"
    assert Path("figure.pdf").read_bytes().startswith(b"%PDF")


def test_a_loaded_result_is_what_maps_writes(study):
    result, folder = api.load(study / "results/posterior.h5"), study / "results/maps/posterior"
    h2, mask = volume(folder / "h2.nii.gz"), volume(folder / "mask.nii.gz") > 0
    np.testing.assert_array_equal(result.image("h2").get_fdata(), h2)
    np.testing.assert_array_equal(result.array("h2"), h2[mask])
    np.testing.assert_allclose(result.table("regions").region_h2, table(folder / "regions.tsv").region_h2, rtol=1e-3)
    assert result.summary["finding"] in repr(result) and "<b>" in result._repr_html_()
    with pytest.raises(api.UsageError, match=r"no map 'rg'. It has .*'pip'"):
        result.image("rg")


def test_each_form_of_a_stack_gives_the_files_values(study):
    paths = sorted((study / "images").glob("*.nii.gz"))[:30]
    ids, images, atlas = (
        [path.name.split(".")[0] for path in paths],
        list(map(nib.load, paths)),
        study / "results/atlas.h5",
    )
    listed = pd.DataFrame({"id": ids, "path": paths})
    expected = stored(api.phenotypes("files.h5", atlas=atlas, list_=listed), "values")
    array = np.stack([image.get_fdata(dtype=np.float32) for image in images], axis=-1)
    for number, stack in enumerate((images, array, array[volume(study / "atlas.nii.gz") > 0].T)):
        found = api.phenotypes(f"{number}.h5", atlas=atlas, stack=stack, ids=ids)
        np.testing.assert_array_equal(stored(found, "values"), expected)


def test_a_frame_is_matched_by_id_and_an_array_of_covariates_is_refused(study):
    inputs, file = [study / "results/grm.h5", study / "results/phenotypes.h5"], study / "covariates.tsv"
    frame = pd.read_csv(file, sep="\t", dtype=str).sample(frac=1, random_state=0)
    found = [stored(api.project(*inputs, f"{n}.h5", covariates=each), "values") for n, each in enumerate((file, frame))]
    np.testing.assert_allclose(*found, atol=1e-4)
    with pytest.raises(api.UsageError, match="matched by ID"):
        api.project(*inputs, "x.h5", covariates=np.ones((200, 2)))


def test_row_numbers_are_never_ids_and_other_ids_are_found():
    frame = pd.DataFrame({"RID": np.arange(1.0, 31), "x": np.arange(30) / 7}).sort_values("x", ascending=False)
    for counted in (frame, frame.x[frame.x > 1]):
        with pytest.raises(api.UsageError, match="may only count the rows"):
            api.phenotypes("x.h5", table=counted)
    told = api.PhenotypeSettings(id_column="RID")
    Path("ids.txt").write_text("\n".join(f"{name:.0f}" for name in frame.RID))
    for number, made in enumerate(
        [
            {"settings": told, "table": frame},
            {"settings": told, "table": frame.set_index("RID")},
            {"table": frame.set_index("RID")},
            {"table": frame[["x"]].to_numpy(), "ids": "ids.txt"},
        ]
    ):
        found = api.phenotypes(f"{number}.h5", **made)
        np.testing.assert_allclose(stored(found, "values")[:, 0], (stored(found, "people/iid").astype(int) - 1) / 7)


def test_categories_stay_categories(study):
    frame = table(study / "covariates.tsv").iloc[:, :1]
    frame["location"] = pd.Categorical(np.resize([11, 23, 41, 127], len(frame)))
    found = api.project(study / "results/grm.h5", study / "results/phenotypes.h5", "p.h5", covariates=frame)
    assert stored(found, "design").shape[1] == 4


def test_images_in_memory_keep_their_grid_and_their_precision():
    rng, affine, inside = np.random.default_rng(0), np.diag([2.0, 2, 2, 1]), np.ones((6, 6, 6), bool)
    inside[0], labels = False, nib.Nifti1Image(np.ones((6, 6, 6), "u1"), affine)
    nib.save(labels, "labels.nii")
    for atlas in (labels, "labels.nii"):
        assert len(stored(api.atlas("atlas.h5", atlas=atlas, mask=inside), "space")["places"]) == 180
    scans, ids = rng.normal(size=(6, 6, 6, 12)).astype(np.float16), list("abcdefghijkl")
    stacks = (scans, scans.astype(object), nib.Nifti1Image(scans.astype(np.float32), affine, labels.header))
    for number, stack in enumerate(stacks):
        found = stored(api.phenotypes(f"{number}.h5", atlas="atlas.h5", stack=stack, ids=ids), "values")
        np.testing.assert_array_equal(np.sort(found, axis=1), np.sort(scans[inside].T, axis=1))


THREE = nib.Nifti1Image(np.repeat(np.int16([1, 2, 3]), 8).reshape(6, 2, 2), np.diag([2.0, 2, 2, 1]))
NAMES = pd.Series(["Thalamus", "Caudate", "Amygdala"], [1, 2, 3], name="name")


@pytest.mark.parametrize(
    "labels",
    [
        NAMES.sort_values(),
        NAMES.sort_values().to_frame(),
        NAMES.sort_values().rename_axis("code").to_frame(),
        NAMES.sort_values().rename_axis("index").reset_index(),
        NAMES.rename_axis("id").reset_index().sort_values("name"),
        NAMES.reset_index(drop=True).sort_values().to_frame(),
        NAMES.rename_axis("code").reset_index().set_index("name"),
        NAMES.sort_values().to_dict(),
        NAMES.tolist(),
    ],
)
def test_regions_keep_their_names_in_any_order(labels):
    space = stored(api.atlas("atlas.h5", atlas=THREE, labels=labels), "space")
    assert dict(zip(space["region_codes"], space["region_names"], strict=True)) == NAMES.to_dict()


def test_what_is_masked_is_a_gap_or_the_background():
    left = np.ma.masked_equal(np.asarray(THREE.dataobj), 3)
    assert len(stored(api.atlas("atlas.h5", atlas=left, like=THREE), "space")["places"]) == 16
    rng, ids = np.random.default_rng(0), list("abcdefghijkl")
    scans = np.ma.array(rng.integers(1, 999, (6, 2, 2, 12)), mask=rng.random((6, 2, 2, 12)) < 0.1)
    expected = stored(
        api.phenotypes("x.h5", atlas="atlas.h5", stack=scans.astype(float).filled(np.nan), ids=ids), "values"
    )
    assert np.isnan(expected).any()
    each = [scans[..., n].astype(np.int16) for n in range(12)]
    whole, images = (
        nib.Nifti1Image(scans.astype(np.int16), THREE.affine),
        [nib.Nifti1Image(own, THREE.affine) for own in each],
    )
    for stack in (scans, scans[~left.mask].T, each, whole, images):
        found = api.phenotypes("x.h5", atlas="atlas.h5", stack=stack, ids=ids)
        np.testing.assert_array_equal(stored(found, "values"), expected)


def test_an_arrays_sides_are_never_guessed():
    inside, mirrored = np.ones((6, 2, 2), bool), THREE.slicer[::-1]
    with pytest.raises(api.UsageError, match="no other image"):
        api.atlas("atlas.h5", mask=inside)
    with pytest.raises(api.UsageError, match="disagree"):
        api.atlas("atlas.h5", atlas=THREE, like=mirrored, mask=inside)


@pytest.mark.parametrize("ids", [pd.Categorical(np.arange(1.0, 31)), np.arange(1, 31).astype("S")])
def test_ids_and_headings_of_any_type(ids):
    frame = pd.DataFrame(np.random.default_rng(0).random((30, 2)), pd.Index(ids, name="id"), [["area"] * 2, ["L", "R"]])
    found = api.phenotypes("x.h5", table=frame)
    assert sorted(stored(found, "people/iid"), key=int) == list(map(str, range(1, 31)))
    assert stored(found, "space")["region_names"] == ["area_L", "area_R"] and not api.info(found)["source"]


def test_hemispheres_keep_their_sides():
    surfaces.project_surfaces("freesurfer")
    for side in ("lh", "rh"):
        Path(f"thick-{side}.mgh").symlink_to(f"{side}.thickness.mgh")
    paths, expected = ["thick-rh.mgh", "thick-lh.mgh"], stored("phenotypes.h5", "values")
    for stack in (paths, list(map(nib.load, paths))):
        found = api.phenotypes("x.h5", atlas="atlas.h5", stack=stack, ids=surfaces.IDS)
        np.testing.assert_array_equal(stored(found, "values"), expected)
    meshes = [nib.GiftiImage.from_bytes(Path(f"{side}.surf.gii").read_bytes()) for side in "RL"]
    assert "mirrored" in stored(api.atlas("unnamed.h5", mesh=meshes), "about")["history"][0]["cautions"][0]
    for mesh, side in zip(meshes, ("Right", "Left"), strict=True):
        mesh.meta["AnatomicalStructurePrimary"] = f"Cortex{side}"
    assert stored(api.atlas("named.h5", mesh=meshes), "space")["coordinates"][0, 0] < 0


@pytest.mark.parametrize("kind", ["gifti", "cifti"])
def test_arrays_of_a_surface(kind):
    surfaces.project_surfaces(kind)
    values, ids = stored("phenotypes.h5", "values"), stored("phenotypes.h5", "people/iid")
    np.testing.assert_array_equal(
        stored(api.phenotypes("x.h5", atlas="atlas.h5", stack=values, ids=ids), "values"), values
    )
    chosen = api.load(api.estimate("projected.h5", "reml.h5")).array("h2") > 0.5
    tested = api.permute("projected.h5", "p.h5", api.PermuteSettings(permutations=20, bootstraps=0), within=chosen)
    np.testing.assert_array_equal(stored(tested, "space")["places"], stored("reml.h5", "space")["places"][chosen])

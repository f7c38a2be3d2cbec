"""GIFTI, FreeSurfer and CIFTI, from their own format to their own format."""

import subprocess
from dataclasses import replace
from pathlib import Path

import nibabel as nib
import numpy as np
import pytest

from bsha_cli.designs.projected import anatomy_of
from bsha_cli.formats import Space
from bsha_cli.stats.spatial.smoothing import Smoother
from tests import surfaces
from tests.arrays import twin_study
from tests.commands import bsha, info, refused, stored, table, write
from tests.studies import fitted

CORTEX = np.tile(surfaces.LABELS > 0, 2)


def cortex(kind, name):
    """A written map's values on both hemispheres' vertices outside the medial wall."""
    if kind == "cifti":
        return nib.load(f"maps/{name}.dscalar.nii").get_fdata()[0, :-27]
    if kind == "gifti":
        return np.concatenate([nib.load(f"maps/{name}.{side}.func.gii").agg_data() for side in "LR"])[CORTEX]
    return np.concatenate([nib.load(f"maps/{side}.{name}.mgh").get_fdata().ravel() for side in ("lh", "rh")])[CORTEX]


def workbench(program, *arguments):
    return subprocess.run([program("wb_command"), *arguments], check=True, capture_output=True, text=True).stdout


@pytest.mark.parametrize("kind", ["gifti", "freesurfer", "cifti"])
def test_every_method_runs_on_both_hemispheres(kind):
    surfaces.project_surfaces(kind)
    heritable = surfaces.TRUTH[:-27][CORTEX] > 0
    bsha("estimate projected.h5 --method nnls -o result.h5")
    bsha("maps result.h5 -o maps")
    expected = fitted(twin_study(surfaces.VALUES, surfaces.PEDIGREE), "nnls")["h2"]
    np.testing.assert_allclose(cortex(kind, "h2"), expected[:-27][CORTEX], atol=1e-5)
    assert table("maps/regions.tsv").region[:4].tolist() == ["front_L", "back_L", "front_R", "back_R"]
    commands = {
        "sample --iterations 500 --burn-in 200": ("pip", 0.5),
        "permute --permutations 99 --bootstraps 0": ("logp_cluster_mass", 1.3),
        "estimate --method smooth": ("h2", 0.45),
    }
    for command, (name, threshold) in commands.items():
        bsha(command, "projected.h5 -o result.h5 --force")
        bsha("maps result.h5 -o maps --force")
        assert np.mean((cortex(kind, name) > threshold) == heritable) > 0.97, command


def test_a_ciftis_voxels_keep_their_neighbours_and_workbench_opens_it(program):
    surfaces.project_surfaces("cifti")
    space = stored("projected.h5", "space")
    assert np.sum(space["region"][space["edges"]] == 4) == 2 * 54
    bsha("estimate projected.h5 -o estimate.h5")
    bsha("maps estimate.h5 -o maps")
    assert "CIFTI - Dense Scalar" in workbench(program, "-file-information", "maps/h2.dscalar.nii")
    mean = float(workbench(program, "-cifti-stats", "maps/h2.dscalar.nii", "-reduce", "MEAN"))
    assert mean == pytest.approx(info("estimate.h5")["mean_h2"], abs=1e-5)


def test_one_hemisphere_must_be_the_right_one():
    surfaces.project_surfaces("freesurfer")
    bsha("atlas --atlas lh.aparc.annot --mesh lh.white -o left.h5")
    bsha("phenotypes --atlas left.h5 --stack lh.thickness.mgh --ids families.csv -o phenotypes.h5")
    assert "(right)" in refused("phenotypes --atlas left.h5 --stack rh.thickness.mgh --ids families.csv")
    write("lh.cortex.label", "#!ascii label\n3\n" + "".join(f"{vertex} 0 0 0 0\n" for vertex in (4, 9, 20)))
    bsha("atlas --mask lh.cortex.label --mesh lh.white -o cortex.h5")
    assert stored("cortex.h5", "space/places").tolist() == [4, 9, 20]
    Path("lh.cut.annot").write_bytes(Path("lh.aparc.annot").read_bytes()[:4004])
    assert "damaged" in refused("atlas --atlas lh.cut.annot --mesh lh.white")
    assert "--mesh" in refused("atlas --atlas lh.aparc.annot", code=2)


def test_a_cifti_stack_must_be_in_the_order_of_its_ids():
    surfaces.project_surfaces("cifti")
    images = [nib.load(f"{name}.dscalar.nii") for name in surfaces.IDS]
    axes = (nib.cifti2.ScalarAxis(surfaces.IDS), images[0].header.get_axis(1))
    stack = nib.Cifti2Image(np.vstack([image.dataobj for image in images]), axes)
    stack.nifti_header.set_intent("ConnDenseScalar")
    stack.to_filename("all.dscalar.nii")
    command = "phenotypes --atlas atlas.h5 --stack all.dscalar.nii --ids"
    bsha(command, write("ids.txt", "\n".join(surfaces.IDS)), "-o stacked.h5")
    assert stored("stacked.h5", "values").sum() == pytest.approx(stored("phenotypes.h5", "values").sum())
    assert "in another order" in refused(command, write("ids.txt", "\n".join(surfaces.IDS[::-1])))


def test_the_real_thalamus_runs_from_gifti_to_gifti(data, program):
    file, ids = (np.load(data / "images/sudmex_thalamus_138subj.npz"), table(data / "geno_eur/pheno.tsv").IID[:138])
    surfaces.save_mesh("thalamus.surf.gii", file["vertices_sub001"], file["faces"])
    for name, values in zip(ids, file["thickness"], strict=True):
        surfaces.save_gifti(f"{name}.shape.gii", values)
    write(
        "covariates.csv",
        "id,age,sex\n" + "".join("{},{},{}\n".format(*row) for row in zip(ids, file["age"], file["sex"], strict=True)),
    )
    write(
        "study.toml",
        f"[grm]\nimport = '{data}/geno_eur/plink19'\n[atlas]\nmesh = 'thalamus.surf.gii'\n[phenotypes]\n"
        "pattern = '{id}.shape.gii'\n[project]\ncovariates = 'covariates.csv'\n"
        "[sample]\n[estimate]\n[permute]\npermutations = 99\n",
    )
    bsha("run study.toml")
    written = Path("results/maps/estimate_reml/h2.func.gii")
    assert nib.load(written).agg_data().shape == (7768,)
    assert info("results/posterior.h5")["n_selected"] == 0
    assert "Metric" in workbench(program, "-file-information", written)
    mean = float(workbench(program, "-metric-stats", written, "-reduce", "MEAN"))
    assert mean == pytest.approx(nib.load(written).agg_data().mean(), abs=1e-5)


def test_a_ciftis_subcortex_is_smoothed_as_a_volume():
    surfaces.project_surfaces("cifti")
    space = Space.from_tree(stored("projected.h5", "space"))
    deep = space.grid.vertex[space.places] < 0
    impulse, width = np.arange(len(space)) == np.flatnonzero(deep)[13], np.array([2.5])
    alone = Smoother.of(replace(anatomy_of(space.subset(deep)), on_surface=False))(impulse[deep], width)
    assert Smoother.of(anatomy_of(space))(impulse, width)[:, deep] == pytest.approx(alone, abs=1e-4)


@pytest.mark.parametrize("kind", ["gifti", "cifti"])
def test_the_pooled_maps_serve_surfaces(kind):
    surfaces.project_surfaces(kind)
    bsha("estimate projected.h5 -o reml.h5")
    for command in (
        "estimate --method smooth",
        "estimate --method smooth --fwhm 0",
        "sample --iterations 300 --burn-in 100",
    ):
        assert "Left and right differ" in bsha(command, "projected.h5 --force -o pooled.h5")
        maps, reml = stored("pooled.h5", "maps"), stored("reml.h5", "maps/h2")
        assert all(np.isfinite(values).all() for values in maps.values())
        assert maps["h2"].mean() == pytest.approx(reml.mean(), abs=0.12)

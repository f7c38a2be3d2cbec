"""The streamed engine against the exact one, and the GRM's import in bands."""

import numpy as np
import pytest

from bsha_cli.designs.unrelated.stats.krylov import ProjectedGrm
from bsha_cli.stats.genetics.tiled import TiledGrm
from bsha_cli.stats.residuals import orthonormal_design
from tests.commands import assert_same_maps, bsha, info, refused, stored, table, traits, write
from tests.lab import Lab, analyse, finds_anything, structured_grm

INPUTS = "relations.h5 phenotypes.h5 --covariates covariates.csv"


@pytest.fixture(autouse=True)
def _small_tiles(monkeypatch):
    monkeypatch.setattr("bsha_cli.stats.genetics.tiled.SIDE", 256)


@pytest.fixture(scope="module")
def grm():
    """Three populations, and two people who are there twice."""
    grm = structured_grm((500, 200, 100), (0.01, 0.03, 0.05), 4000)
    twice = np.append(np.arange(800), [3, 700])
    return grm[np.ix_(twice, twice)]


def test_products_rows_and_traces_match_dense_algebra(grm):
    rng, tiles = np.random.default_rng(0), TiledGrm.of(grm.astype(np.float32))
    vectors, design = rng.standard_normal((5, 802), np.float32), orthonormal_design(rng.normal(size=(802, 3)))[0]
    np.testing.assert_allclose(tiles.times(vectors), vectors @ grm, atol=1e-3)
    np.testing.assert_allclose(tiles.first_half(vectors)[1], np.diag(vectors @ grm @ vectors.T), rtol=1e-5)
    np.testing.assert_allclose(tiles.rows(np.array([700, 2, 300])), grm[[700, 2, 300]], atol=1e-6)
    projection = np.eye(802) - design @ design.T
    exact, projected = np.linalg.eigvalsh(projection @ grm @ projection), ProjectedGrm(tiles, design, np.sum(grm**2))
    np.testing.assert_allclose(projected.traces, [798, exact.sum(), exact @ exact], rtol=1e-5)
    np.testing.assert_allclose(projected.leading(2)[0][-2:], exact[-2:], rtol=1e-4)
    rule = projected.rule()
    assert rule.counts @ rule.nodes**2 == pytest.approx(exact @ exact, rel=1e-5)
    assert rule.counts @ np.log(0.5 + rule.nodes / 2) == pytest.approx(np.log(0.5 + exact[4:] / 2).sum(), abs=0.3)


def test_it_gives_the_exact_engines_people_ancestry_and_maps(grm):
    lab, rng = Lab((8, 8, 8), grm), np.random.default_rng(1)
    covariates = lab.covariates(rng)
    images = lab.scanned(lab.values(np.linspace(0, 0.8, 512), rng), covariates, rng)
    images[:30, :64] = 0
    found = {}
    for engine in ("eigen", "streamed"):
        lab.project(images, covariates, engine=engine)
        found[engine] = info("projected.h5"), stored(analyse("reml"), "maps"), info("reml.h5")
    (exact, maps, whole), (ours, own, our_whole) = found.values()
    assert [ours[key] for key in ("n_samples", "n_pcs", "n_related_pairs", "engine")] == [800, 1, 2, "streamed"]
    assert (exact["n_pcs"], exact["relatedness"]) == (1, ours["relatedness"])
    assert ours["standard_error"] == pytest.approx(exact["standard_error"], rel=0.01)
    for name in ("h2", "h2_lower", "h2_upper"):
        distance = (own[name] - maps[name]) / maps["se"]
        assert np.sqrt(np.mean(distance**2)) < 0.2 and abs(distance.mean()) < 0.05, name
    assert our_whole["whole_h2"] == pytest.approx(whole["whole_h2"], abs=0.003)
    assert our_whole["whole_h2_upper"] == pytest.approx(whole["whole_h2_upper"], abs=0.015)
    assert all(finds_anything(method) for method in ("smooth", "sample", "permute", "compare"))
    bsha("report sample.h5 smooth.h5 permute.h5 compare.h5 -o report.html")


def test_parts_and_threads_change_nothing_and_the_spectrum_is_reused(grm):
    lab, rng = Lab((13, 13, 13), grm), np.random.default_rng(2)
    lab.project(lab.values(0.4, rng), lab.covariates(rng), engine="streamed")
    for part in (1, 2):
        printed = bsha(f"project --engine streamed --part {part}/2 -o parts/{part}.h5", INPUTS)
        assert ("Reusing the spectrum" in printed) == (part == 2)
    bsha("merge parts/1.h5 parts/2.h5 -o merged.h5")
    bsha("estimate merged.h5 -o again.h5")
    assert_same_maps("again.h5", analyse("reml"))
    assert "only on the CPU" in refused("project --engine streamed --device cuda", INPUTS, code=2)


@pytest.mark.verify
def test_auto_streams_only_where_that_is_accurate(data, grm, monkeypatch):
    monkeypatch.setattr("bsha_cli.designs.unrelated.design._FEWEST_TO_STREAM", 100)
    lab, rng = Lab((4, 4, 4), grm), np.random.default_rng(3)
    assert info(lab.project(lab.values(0.4, rng)))["engine"] == "streamed"
    folder = data / "geno_mouse"
    bsha("genotypes -o genotypes.h5 --bfile", folder / "mouse_hs1940")
    bsha("grm genotypes.h5 -o grm.h5")
    bsha("phenotypes -o mice.h5 --table", folder / "pheno.tsv")
    options = "grm.h5 mice.h5 --raw --keep-related --pcs 0"
    assert "needs its eigenvectors" in bsha("project -o mice_projected.h5", options)
    theirs = table(folder / "reml_gemma.tsv").query("model == 'intercept'").set_index("pheno")
    np.testing.assert_allclose(traits("mice_projected.h5").h2[theirs.index], theirs.h2_vg_over_vg_plus_ve, atol=1e-4)
    assert "Say --engine eigen" in refused("project --engine streamed", options)
    bsha("phenotypes --columns p1_CD8 -o mice.h5 --table", folder / "pheno.tsv")
    bsha("project --engine streamed -o mice_projected.h5", options)
    ours = traits("mice_projected.h5").loc["p1_CD8"]
    assert ours.h2 == pytest.approx(theirs.h2_vg_over_vg_plus_ve["p1_CD8"], abs=0.5 * ours.se)


@pytest.mark.parametrize("layout", [".grm.bin", ".rel.bin", ".rel", ".grm"])
def test_an_import_in_bands_is_the_whole_matrix(grm, layout, monkeypatch):
    monkeypatch.setattr("bsha_cli.formats.grm._ENTRIES_IN_BAND", 1000)
    grm, (i, j) = grm[:70, :70].astype(np.float32), np.tril_indices(70)
    write(f"k{layout[:4]}.id", "".join(f"0 p{n}\n" for n in range(70)))
    if layout.endswith(".bin"):
        (grm[i, j] if layout == ".grm.bin" else grm).tofile(f"k{layout}")
    else:
        monkeypatch.setattr("bsha_cli.jobs.room.Room.spare", -24.0 * (2**20 - 1000))
        np.savetxt(f"k{layout}", grm if layout == ".rel" else np.c_[i + 1, j + 1, 0 * i + 9, grm[i, j]][::-1], "%.9g")
    bsha(f"grm --import k{layout} -o grm.h5")
    np.testing.assert_array_equal(stored("grm.h5", "triangle"), grm[i, j])


def test_an_identity_is_refused():
    lab, rng = Lab((3, 3, 3), np.eye(300)), np.random.default_rng(0)
    lab.gather(lab.values(0.0, rng))
    assert "identity matrix" in refused("project relations.h5 phenotypes.h5 --engine streamed")

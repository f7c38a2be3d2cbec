"""Regional means, left against right, and the run that chooses its own map."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest

from bsha_cli.formats.sides import left_and_right
from tests.commands import bsha, info, stored, table, volume, write
from tests.lab import Lab, finds_anything


@pytest.mark.parametrize(
    "name",
    [
        *("Precuneus_{L}", "ctx-{lh}-insula", "{Left} Thalamus", "{Left}-Putamen", "{lh}_bankssts_thickness", "{left}"),
        *("7Networks_{LH}_Vis_1", "{L}thal", "{L}_V1_ROI", "CORTEX_{LEFT}", "{Left}Hippocampus", "Lingual ({left})"),
        *("Rolandic_Oper_{L}", "{L}LatVent", "Hippocampus{L}"),
    ],
)
def test_sides_pair_up_however_they_are_spelled(name):
    left = {each: each for each in ("L", "lh", "LH", "left", "Left", "LEFT")}
    right = dict(zip(left, ("R", "rh", "RH", "right", "Right", "RIGHT"), strict=True))
    names = ["Vermis", name.format(**right), "Lingual", "Rectus", name.format(**left), "Insula_R"]
    assert list(left_and_right(names).values()) == [(4, 1)]


@pytest.mark.parametrize("design", ["study", "twins"])
def test_every_estimate_gives_the_same_means_and_they_hold_the_truth(request, design):
    folder = request.getfixturevalue(design)
    sampled, reml = (table(folder / f"results/maps/{name}/regions.tsv") for name in ("posterior", "estimate_reml"))
    truth, labels = volume(folder / "true_h2.nii.gz"), volume(folder / "atlas.nii.gz")
    true = np.array([truth[labels == code].mean() for code in reml.code])
    assert sampled.region_h2.tolist() == pytest.approx(reml.region_h2.tolist(), abs=1e-4)
    assert ((reml.region_h2_lower <= true) & (true <= reml.region_h2_upper)).mean() > 0.85
    assert abs(np.mean(reml.region_h2 - true)) < np.mean(reml.mean_h2 - true) / 3
    summary = json.loads((folder / "results/maps/posterior/summary.json").read_text())
    assert summary["whole_h2"] == pytest.approx(reml.region_h2.mean(), abs=1e-4)
    assert summary["whole_h2_lower"] < truth.mean() < summary["whole_h2_upper"]
    assert summary["finding"].startswith(f"Over all 4,096 voxels, h² averages {summary['whole_h2']:.2f} (95% interval")


def test_a_tables_left_and_right_are_compared():
    lab, rng = Lab((4, 1, 1), pedigree=(900, 900, 0, 0)), np.random.default_rng(0)
    values = lab.values(np.array([0.7, 0.1, 0.4, 0.4]), rng, fwhm=0, factors=0)
    lab.table_h2(dict(zip(("Lthal", "Rthal", "lh_insula", "rh_insula"), values.T, strict=True)), None)
    assert "Left and right differ in 1 of 2 pairs" in bsha("estimate projected.h5 -o reml.h5")
    bsha("maps reml.h5 -o maps")
    thalamus, insula = table("maps/hemispheres.tsv").itertuples()
    assert (thalamus.pair, thalamus.left, thalamus.right) == ("thal", "Lthal", "Rthal")
    assert 0.3 < thalamus.difference_lower < 0.6 < thalamus.difference_upper and thalamus.logp > 4
    assert insula.difference_lower < 0 < insula.difference_upper and insula.logp < 1.3
    bsha("report reml.h5 -o report.html")
    assert "Left against right" in Path("report.html").read_text("utf-8")


def test_with_no_analysis_named_the_report_leads_with_the_best_map():
    bsha("simulate --shape cube --side 12 --people 300 --snps 900 --truth dense --h2 0.4 --fwhm 2 -o study")
    write("study/study.toml", Path("study/study.toml").read_text().replace("[sample]", "").replace("[estimate]", ""))
    assert "Report the smooth map" in bsha("run study/study.toml")
    assert {path.name for path in Path("study/results/maps").iterdir()} == {
        "posterior",
        "estimate_smooth",
        "comparison",
    }
    page = Path("study/results/report.html").read_text("utf-8")
    assert page.index("Report the smooth map") < page.index("Smoothing finds") < page.index("BSHA finds")
    assert page.count("h² averages") == 1
    largest = table("study/results/maps/estimate_smooth/clusters.tsv").iloc[0]
    sizes = [int(each.rpartition("(")[2][:-1]) for each in largest.regions.split("; ")]
    assert len(sizes) > 30 and sum(sizes) == largest.n_voxels and sizes == sorted(sizes, reverse=True)


def test_a_default_run_serves_a_table_of_few_people(twins):
    shutil.copy(twins / "families.tsv", ".")
    table(twins / "covariates.tsv").iloc[np.r_[:14, 120:134]].to_csv("traits.csv", index=False)
    printed = bsha("run", write("study.toml", '[families]\ntable = "families.tsv"\n[phenotypes]\ntable = "traits.csv"'))
    assert "No map can be advised" in printed and info("results/estimate_reml.h5")["n_samples"] == 28


def test_an_interval_is_not_stretched_to_its_estimate(study):
    maps = stored(study / "results/posterior.h5", "maps")
    assert np.any(maps["h2_lower"][maps["screen"] == 0] > 0) and not maps["h2"][maps["screen"] == 0].any()


@pytest.mark.parametrize("shape", [(2, 1, 1), (3, 3, 1)])
def test_the_pooled_maps_serve_the_smallest_images(shape):
    lab = Lab(shape, pedigree=(300, 300, 0, 0))
    lab.project(lab.values(0.6, np.random.default_rng(1), fwhm=1, factors=0))
    for method in ("smooth", "sample"):
        assert lab.h2(method) == pytest.approx(0.6, abs=0.15)
    assert finds_anything("compare")

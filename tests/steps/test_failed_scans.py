"""Failed scans are found, named and left out, and sound ones are not."""

import json
from pathlib import Path

import numpy as np
import pytest

from bsha_cli.simulate import scanning
from tests.commands import bsha, info, refused, stored, table, volume, write
from tests.lab import Lab, simulated_grm, spoil

PROJECT = "project relations.h5 phenotypes.h5 --covariates covariates.csv"


@pytest.fixture(params=["unrelated", "twins"])
def lab(request):
    grm = simulated_grm(300, 3000) if request.param == "unrelated" else None
    return Lab((6, 8, 6), grm, pedigree=(70, 60, 30, 10))


def images_of(lab, seed=0, h2=0.5):
    rng = np.random.default_rng(seed)
    covariates = lab.covariates(rng)
    return lab.scanned(lab.values(h2, rng), covariates, rng), covariates, rng


def test_each_kind_of_fault_gives_the_study_without_those_people(lab):
    images, covariates, rng = images_of(lab)
    lab.project(images, covariates)
    assert not len(lab.failed())
    bad = spoil(lab, images, scanning.FAULTS, rng)
    lab.gather(images)
    printed = bsha(PROJECT, "-o projected.h5")
    assert lab.failed().tolist() == bad.tolist() and all(name in printed for name in lab.ids[bad])
    assert set(info("projected.h5")["scans"]["failed"]) >= {"blank", "copy", "high"}
    found = stored("projected.h5", "values")
    lab.project(None, covariates, without=bad)
    np.testing.assert_array_equal(found, stored("projected.h5", "values"))


def test_images_around_zero_and_log_normal_ones_are_checked_too(lab):
    rng = np.random.default_rng(1)
    for shape in (np.asarray, scanning.log_normal):
        images = shape(lab.values(0.5, rng))
        images[3], images[40, :150], images[77] = 0, 0, 300 * images[77]
        lab.project(images)
        assert lab.failed().tolist() == [3, 40, 77]


def test_a_small_noisy_site_is_not_a_set_of_failed_scans(lab):
    images, covariates, _ = images_of(lab)
    images[:8] = 40 + 3 * images[:8]
    lab.project(images, covariates | {"site": np.where(np.arange(len(lab)) < 8, 9, covariates["site"])})
    assert not len(lab.failed())


def test_sound_people_stay_in_small_smooth_masks_at_a_floor_and_at_tiny_sites(lab):
    rng = np.random.default_rng(2)
    values = lab.values(0.5, rng, fwhm=6)
    lab.project(np.maximum(values + 1.75, 0))
    assert not len(lab.failed())
    values[:3] += 5
    lab.project(values + 20, {"site": np.arange(len(lab)) < 3})
    assert not len(lab.failed())


@pytest.mark.parametrize("traits", [1, 4, 15])
def test_a_table_loses_wild_rows_but_not_those_that_share_small_counts(lab, traits):
    rng = np.random.default_rng(3)
    values = (rng.normal(size=(len(lab), 1)) + rng.normal(size=(len(lab), traits))) * 0.7
    lab.table_h2({f"t{n}": column for n, column in enumerate(np.floor(np.exp(values + 0.3)).T)}, None)
    assert not len(lab.failed())
    values[:4] = 1e4 * (values[:4] + 10)
    lab.table_h2({f"t{n}": column for n, column in enumerate(values.T)}, None)
    assert lab.failed().tolist() == [0, 1, 2, 3]


@pytest.mark.parametrize("gain", [2, 1000])
def test_a_sites_gain_changes_nothing(lab, gain):
    """A gain multiplies the effect of age too."""
    covariates = lab.covariates(rng := np.random.default_rng(0))
    images = lab.scanned(lab.values(0.5, rng), covariates, rng, sites=False)
    images += 0.08 * covariates["age"][:, None].astype(np.float32)
    found = []
    for scaled in (images, np.where((covariates["site"] == 2)[:, None], gain * images, images)):
        lab.project(scaled, covariates)
        found.append([lab.h2().mean(), lab.table_h2({f"t{n}": scaled[:, 9 * n] for n in range(30)}, covariates).mean()])
    assert found[1] == pytest.approx(found[0], abs=0.02)


def test_over_a_tenth_stops_and_the_flags_keep_them(lab):
    images, covariates, _ = images_of(lab)
    images[:20], images[20:36] = 0, 100 * images[20:36]
    lab.gather(images)
    lab.table("covariates.csv", **covariates)
    message = refused(PROJECT)
    assert "36 of the 300 scans look failed, which is over a tenth" in message and "'p0035'" in message
    for flag in ("--raw", "--keep-failed"):
        assert f"{flag} keeps them" in bsha(PROJECT, flag, "-o projected.h5")
        assert info("projected.h5")["n_samples"] == 300


def test_qc_names_people_and_the_results_do_not(lab):
    images, covariates, _ = images_of(lab)
    images[5] *= 2
    images[6, :40] = np.nan
    lab.project(images, covariates)
    bsha("qc projected.h5 -o qc")
    people = table("qc/people.tsv").set_index("id")
    assert people.index[0] == "p0005" and people.verdict.value_counts().to_dict() == {"passed": 299, "failed": 1}
    assert people.gaps["p0006"] == pytest.approx(40 / 288, abs=1e-3) and people.analysed["p0005"] == "no"
    sound = np.delete(images, 5, axis=0)
    for name, expected in (
        ("mean", np.nanmean(sound, axis=0)),
        ("sd", np.nanstd(sound, axis=0, ddof=1)),
        ("coverage", np.isfinite(sound).mean(axis=0)),
    ):
        np.testing.assert_allclose(volume(f"qc/{name}.nii.gz").ravel(), expected, rtol=1e-4)
    bsha("estimate projected.h5 -o estimate.h5")
    bsha("maps estimate.h5 -o maps")
    bsha("report estimate.h5 -o report.html")
    summary, page = Path("maps/summary.json").read_text(), Path("report.html").read_text()
    assert "1 of the 300 scans looks failed" in json.loads(summary)["cautions"][0]
    assert "Data quality" in page and "1 far higher than the others" in page
    assert "p0005" not in summary + page + Path("qc/summary.json").read_text()


def test_every_warning_reaches_the_summary(lab):
    images, covariates, _ = images_of(lab)
    lab.project(images, covariates)
    options = ("--columns age --covariates", lab.table("other.csv", x=1), "--remove", write("gone.txt", "nobody"))
    warnings = [line for line in bsha(PROJECT, *options, "-o projected.h5").splitlines() if "Warning: " in line]
    assert len(warnings) == 2
    assert [line.split("Warning: ")[1] for line in warnings] == info("projected.h5")["cautions"]


def test_the_simulator_lists_the_faults_that_project_finds():
    bsha("simulate --lifelike --people 250 --snps 2500 --shape cube --side 12 --patch-size 9 --failed 0.02 -o study")
    write("study/study.toml", Path("study/study.toml").read_text().replace("[sample]", "[qc]"))
    bsha("run study/study.toml")
    faults, people = table("study/faults.tsv"), table("study/results/qc/people.tsv").set_index("id")
    assert set(people.index[people.verdict == "failed"]) == set(faults.id[faults.fault != "cropped"])
    assert people.gaps[faults.id[faults.fault == "cropped"]].between(0.04, 0.2).all()


@pytest.mark.parametrize(("case", "failed"), [("blank-image-twins", "T000"), ("blank-image-false-positives", "P251")])
def test_the_saved_cases(data, case, failed):
    folder = data / "cases" / case
    twins = "twins" in case
    bsha(*(("families", folder / "families.csv") if twins else ("grm --import", folder / "g")), "-o relations.h5")
    bsha("atlas -o atlas.h5 --mask", folder / "mask.nii.gz")
    bsha("phenotypes --atlas atlas.h5 -o phenotypes.h5 --stack", folder / "stack.nii.gz", "--ids", folder / "ids.txt")
    assert f"or largely so: '{failed}'\n" in bsha("project relations.h5 phenotypes.h5 -o projected.h5")
    bsha("estimate projected.h5 -o estimate.h5")
    found = info("estimate.h5")
    assert found["mean_h2"] == pytest.approx(0.51, abs=0.02) if twins else found["n_selected"] == 0


def test_the_real_thalamus_surfaces_and_qtim_lose_nobody(data):
    thickness = np.load(data / "images/sudmex_thalamus_138subj.npz")["thickness"]
    lab = Lab((thickness.shape[1], 1, 1), pedigree=(30, 30, 10, 8))
    lab.project(thickness)
    assert not len(lab.failed())
    path = data / "tables/qtim_freesurfer_ses01.tsv.gz"
    ids = table(path).participant_id
    np.float32(simulated_grm(len(ids), 3000)).tofile("k.rel.bin")
    write("k.rel.id", "\n".join(ids))
    bsha("grm --import k.rel.bin -o grm.h5")
    for columns in ("", "--columns '*_thickavg'"):
        bsha("phenotypes -o phenotypes.h5 --table", path, columns)
        bsha("project grm.h5 phenotypes.h5 -o projected.h5")
        assert info("projected.h5")["n_samples"] == info("phenotypes.h5")["n_samples"] > 1070

"""Failed scans and gaps move no method's answer, and clean studies lose nobody. All through the real steps."""

import json
from pathlib import Path

import numpy as np
import pytest

from bsha_cli.simulate import scanning
from tests.commands import bsha, write
from tests.lab import Lab, european_grm, simulated_grm, spoil

pytestmark = pytest.mark.verify
METHODS = {
    "unrelated": ("reml", "mmhe", "megha", "smooth", "sample"),
    "twins": ("reml", "nnls", "falconer", "bayes-reml", "smooth", "sample"),
}
# Choices that `project` makes once for a study, and could make otherwise for a study of other people.
SETTLED = {"unrelated": {"keep_related": True, "pcs": 0}, "twins": {"twin_environment": "off"}}
MASKS = {50: (5, 5, 2), 216: (6, 6, 6), 1728: (12, 12, 12)}


def means(lab, design, voxels=slice(None)):
    return np.array([lab.h2(method)[voxels].mean() for method in METHODS[design]])


@pytest.mark.parametrize("voxels", MASKS)
@pytest.mark.parametrize("design", METHODS)
def test_failed_scans_move_no_method(data, design, voxels):
    """The first failed scan is that of the person with the largest diagonal of the GRM."""
    lab = Lab(MASKS[voxels], european_grm(data) if design == "unrelated" else None)
    first, worst, missed = None if lab.grm is None else lab.grm.diagonal().argmax(), 0, []
    for seed in range(12 if voxels < 1000 else 6):
        rng, count = np.random.default_rng([51, voxels, seed]), len(lab) // 50
        faults = np.resize(scanning.FAULTS, count) if seed % 6 == 5 else [scanning.FAULTS[seed % 6]] * count
        covariates = lab.covariates(rng)
        images = lab.scanned(lab.values(0.5, rng), covariates, rng)
        bad = spoil(lab, images, faults, rng, first)
        lab.project(images, covariates)
        if not np.array_equal(failed := lab.failed(), bad):  # otherwise the two projections are the same bits
            ours = means(lab, design)
            lab.project(None, covariates, without=bad, keep_failed=True)
            worst = max(worst, np.abs(ours - means(lab, design)).max())
            missed.append(
                f"{faults[0]}: {len(np.setdiff1d(bad, failed))} missed, {len(np.setdiff1d(failed, bad))} false"
            )
    print(f"{design}, {voxels} voxels: a mean h² moves by at most {worst:.4f}; {missed}")
    assert worst <= 0.02


@pytest.mark.parametrize("design", METHODS)
def test_clean_studies_lose_nobody(design):
    """Lifelike, with people whose noise differs by nature, in masks and samples of several sizes."""
    lost = []
    for shape, people in (((5, 5, 2), 600), ((8, 8, 8), 60), ((8, 8, 8), 1000), ((14, 14, 14), 200)):
        grm = simulated_grm(people, 5000) if design == "unrelated" else None
        lab = Lab(shape, grm, (people // 5, people // 5, people // 10, people // 10))
        for seed in range(50):
            rng = np.random.default_rng([52, people, seed])
            covariates = lab.covariates(rng)
            values = lab.values(0.4, rng, seed % 4, 0.2 + 0.05 * (seed % 4))
            values *= np.exp(rng.normal(0, 0.12, (len(lab), 1))).astype(np.float32)
            images = lab.scanned(values, covariates, rng)
            lab.project(scanning.with_skewed_edge(images, lab.mask, rng) if seed % 2 else images, covariates)
            lost.append(len(lab.failed()))
    print(f"{design}: {np.mean(np.array(lost) == 0):.1%} of {len(lost)} studies lose nobody; {sum(lost)} people in all")
    assert np.mean(np.array(lost) == 0) >= 0.95


@pytest.mark.parametrize("design", METHODS)
def test_a_region_that_one_in_twenty_lack(design):
    """Against the study without those people, whose own region differs from the whole study's by chance."""
    lab, differences = Lab((12, 12, 12), simulated_grm(600, 5000) if design == "unrelated" else None), []
    for seed in range(6):
        rng = np.random.default_rng([23, seed])
        covariates = lab.covariates(rng)
        images = lab.scanned(lab.values(0.5, rng), covariates, rng)
        lacking, region = rng.permutation(len(lab))[: len(lab) // 20], slice(0, 432)
        images[lacking, region] = np.nan if seed % 2 else 0
        lab.project(images, covariates, **SETTLED[design])
        assert not len(lab.failed())
        ours = means(lab, design, region)
        lab.project(None, covariates, without=lacking, **SETTLED[design])
        differences.append(ours - means(lab, design, region))
    print(design, dict(zip(METHODS[design], np.abs(differences).max(axis=0).round(4).tolist(), strict=True)))
    assert np.abs(differences).max() <= 0.02


@pytest.mark.parametrize("design", METHODS)
def test_a_table_with_two_percent_missing(data, design):
    lab, rng = Lab((68, 1, 1), european_grm(data) if design == "unrelated" else None), np.random.default_rng(24)
    covariates = lab.covariates(rng)
    values = lab.scanned(lab.values(0.5, rng), covariates, rng).astype(float)
    values[rng.random(values.shape) < 0.02] = np.nan
    columns = {f"t{number}": column for number, column in enumerate(values.T)}
    together = lab.table_h2(columns, covariates, **SETTLED[design])
    alone = [lab.table_h2({name: column}, covariates, **SETTLED[design])[0] for name, column in columns.items()]
    print(f"{design}: REML differs by at most {np.abs(together - alone).max():.4f}")
    assert np.abs(together - alone).max() <= 0.01


@pytest.mark.parametrize(("scenario", "variance"), [(1, "low"), (3, "high"), (4, "low")])
def test_cleaning_costs_the_papers_scenarios_nothing(scenario, variance):
    """Table 1 is made from rotated values, without `project`. These cells go from genotypes and images."""
    errors = []
    for seed in (1, 2):
        bsha(f"simulate --scenario {scenario} --variance {variance} --seed {seed} -o study")
        config = Path("study/study.toml").read_text().replace("[estimate]", "")
        for options in ("", "raw = true"):
            bsha("run", write("study/own.toml", config.replace("[project]", f"[project]\n{options}")))
            errors.append(json.loads(Path("study/results/maps/posterior/summary.json").read_text())["accuracy"]["rmse"])
    cleaned, raw = np.reshape(errors, (-1, 2)).mean(axis=0)
    print(f"scenario {scenario} {variance}: BSHA's RMSE is {cleaned:.4f}, and {raw:.4f} with --raw")
    assert cleaned <= 1.05 * raw

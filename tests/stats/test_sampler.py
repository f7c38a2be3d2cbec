"""The sampler finds what is there, from any start, and nothing that is not."""

from dataclasses import replace

import numpy as np
import pytest
from arviz_stats.base import array_stats

from bsha_cli.declarations.settings import SimulateSettings
from bsha_cli.simulate.accuracy import accuracy
from bsha_cli.simulate.anatomy import anatomy_of, cube
from bsha_cli.simulate.truth import true_map
from bsha_cli.stats.pooling.smooth import Pooling
from bsha_cli.stats.sampler.chain import Record
from bsha_cli.stats.sampler.diagnostics import effective_size, r_hat
from bsha_cli.stats.sampler.run import Frame, Sampler, pool
from bsha_cli.stats.sampler.summary import quantile
from tests import arrays
from tests.studies import SHORT, fitted, rmse, sampled, twin_study, unrelated_study


@pytest.mark.parametrize(("h2", "se", "size"), [(0.7, 0.2, 300), (0.06, 0.02, 21_000)], ids=["strong", "faint"])
@pytest.mark.parametrize("screen", [True, False])
def test_every_start_finds_the_same_patches(h2, se, size, screen):
    study, truth = unrelated_study(1, se, size, side=14, patches=2, h2=h2)
    found = [
        sampled(study, truth, replace(SHORT, chains=1, start=start, screen=screen))["pip"] > 0.5
        for start in ("off", "on", "random")
    ]
    for selected in found:
        assert selected[truth.h2 > 0].mean() > 0.85
        assert selected[truth.h2 == 0].sum() < 20
        assert np.sum(selected != found[0]) < 10


def test_regions_locked_together_are_still_found_from_all_off():
    study, truth = unrelated_study(2, side=24, per_side=4, patches=2)
    complete = replace(truth, anatomy=anatomy_of(truth.labels, np.transpose(np.triu_indices(64, 1))))
    selected = sampled(study, complete, replace(SHORT, chains=1, start="off", screen=False))["pip"] > 0.5
    assert selected[truth.h2 > 0].mean() > 0.9
    assert selected[truth.h2 == 0].sum() < 20


def test_smooth_noise_fools_the_plain_model_but_not_the_screen():
    study, truth = unrelated_study(4, truth="null", fwhm=4)
    assert np.sum(sampled(study, truth, replace(SHORT, screen=False, temper=1))["pip"] > 0.5) > 50
    maps = sampled(study, truth)
    assert not maps["pip"].any() and not maps["screen"].any()
    assert np.median(maps["h2_upper"]) > 0.3, "outside the screen, an interval must not claim [0, 0]"


def test_ragged_patches_do_not_switch_on_their_whole_regions():
    study, truth = unrelated_study(0, side=30, per_side=3, scenario=1, truth="ragged", variance="high")
    assert np.sum(sampled(study, truth)["pip"][truth.h2 == 0] > 0.5) < 40


def test_weak_heritability_everywhere_is_not_inflated():
    study, truth = unrelated_study(3, side=28, truth="uniform", h2=0.15, fwhm=3)
    plan, posterior = Sampler(study, truth.anatomy, SHORT).run()
    h2, selected = posterior.maps["h2"], posterior.maps["pip"] > 0.5
    assert plan.weight < 1
    assert rmse(h2, truth) < 0.1
    assert h2[selected].mean() == pytest.approx(0.15, abs=0.05)
    assert accuracy(posterior.maps, selected, truth.h2)["coverage"] > 0.9


@pytest.mark.parametrize("c2", [0, 0.4])
def test_twins_patches_are_unbiased_whatever_the_shared_environment(c2):
    study, truth = twin_study(5, h2=0.5, c2=c2)
    h2 = sampled(study, truth)["h2"]
    assert h2[truth.h2 > 0].mean() == pytest.approx(0.5, abs=0.05)
    assert rmse(h2, truth) < rmse(fitted(study, "nnls")["h2"], truth) / 2


def test_shared_environment_alone_selects_nothing():
    study, truth = twin_study(6, truth="null", c2=0.5, fwhm=3)
    assert not sampled(study, truth)["pip"].any()


@pytest.mark.parametrize("shift", [0, 1.5])
def test_diagnostics_match_arviz(shift):
    rng = np.random.default_rng(0)
    draws = np.apply_along_axis(np.convolve, 1, rng.standard_t(3, (4, 400)), np.ones(5), "same").round()
    draws[0] += shift
    assert r_hat(draws) == pytest.approx(array_stats.rhat(draws), rel=1e-3)
    assert effective_size(draws) == pytest.approx(array_stats.ess(draws), rel=0.03)


def test_quantiles_allow_for_the_mass_at_zero():
    mass = np.zeros((11, 3), np.float32)
    mass[4] = 0.4, 0.6, 1.0
    assert quantile(mass, np.linspace(0, 1, 11), 0.5) == pytest.approx([0, 0.35 + 0.1 / 6, 0.4])


@pytest.mark.parametrize(("scenario", "regions", "drawn"), [(1, 4, True), (3, 8, True), (5, 4, False), (6, 8, False)])
def test_the_papers_scenarios(scenario, regions, drawn):
    truth = true_map(cube(), SimulateSettings(scenario=scenario), np.random.default_rng(0))
    heritable = truth.h2 > 0
    assert heritable.sum() == 400
    assert len(np.unique(truth.anatomy.region[heritable])) == regions
    assert truth.h2[heritable].mean() == pytest.approx(0.5 if drawn else 0.7, abs=0.03)
    assert np.mean(truth.variance[~heritable]) == pytest.approx(10 / 4, rel=0.02)
    assert truth.anatomy.graph_within_regions.clusters(heritable)[1].max() + 1 == regions


@pytest.mark.parametrize("design", ["unrelated", "twins"])
def test_both_maps_keep_each_regions_level(design):
    study, truth = arrays.lifelike(3, design, 0.12, "regions", cube(20, 2))
    true, smooth = truth.anatomy.region_means(truth.h2), Pooling.of(study, truth.anatomy, 1).shares()
    for maps in (sampled(study, truth), smooth):
        assert np.abs(truth.anatomy.region_means(maps["h2"]) - true).max() < 0.07
        assert rmse(maps["h2"], truth) < 0.6 * rmse(study.reml_h2(), truth)


def test_a_wholly_heritable_brain_is_mapped_whole_and_pooling_narrows_its_intervals():
    study, truth = arrays.lifelike(4, "unrelated", 0.06, "dense", cube(16, 2))
    posterior, reml = Sampler(study, truth.anatomy, SHORT).run()[1], study.whole_reml()
    maps = posterior.maps
    assert (maps["pip"] > 0.5).mean() > 0.95 and rmse(maps["h2"], truth) < 0.85 * rmse(reml["h2"], truth)
    assert np.mean(maps["h2_upper"] - maps["h2_lower"]) < 0.8 * np.mean(reml["h2_upper"] - reml["h2_lower"])
    assert accuracy(maps, maps["pip"] > 0.5, truth.h2)["coverage"] > 0.93 and posterior.disagreement < 0.05


@pytest.mark.parametrize(("lost", "matters"), [(4, False), (400, True)])
def test_chains_disagree_by_their_maps_and_not_their_counts(lost, matters):
    tallies = np.zeros((4, 3, 1715), np.float32)
    tallies[:, 1] = 10
    tallies[0, 1, :lost] = 0
    records = [Record(tally, np.zeros(1), np.zeros((10, 5))) for tally in tallies]
    posterior = pool(Frame(np.array([0, 0.5, 1]), None, 1), np.ones(1715, bool), records)
    assert (posterior.disagreement > 0.2) == matters

"""The streamed engine's error rates and intervals, through the real steps."""

import numpy as np
import pytest

from bsha_cli import api
from bsha_cli.stats.pvalues import SIGNIFICANT
from tests.commands import stored
from tests.lab import Lab, analyse, european_grm, simulated_grm, structured_grm
from tests.verify.test_families import covers
from tests.verify.test_null import MESSES, assert_nothing_found

pytestmark = pytest.mark.verify


@pytest.mark.parametrize("mess", MESSES)
def test_messy_studies_find_nothing(data, mess):
    lab = Lab((8, 8, 8), structured_grm() if mess == "sites" else european_grm(data))
    assert_nothing_found(f"streamed, {mess}", lab, mess, 161, 50, engine="streamed")


def test_intervals_and_false_discoveries():
    """Half the image has an h² from 0.2 to 0.7, and the brain-wide factors are as heritable as the place."""
    lab, rows = Lab((10, 8, 8), simulated_grm(900, 2500)), []
    truth = np.repeat(np.append(np.zeros(5), np.linspace(0.2, 0.7, 5)), 64)
    covariates = lab.covariates(np.random.default_rng(0))
    for seed in range(300):
        rng = np.random.default_rng([162, seed])
        lab.project(lab.scanned(lab.values(truth, rng, fwhm=0), covariates, rng), covariates, engine="streamed")
        rows.append([covers(api.info(analyse("reml")), "whole_h2", truth.mean())])
        own = truth.reshape(10, 8, 8).ravel(order="F")[stored("reml.h5", "space")["places"]]
        for maps in (stored("reml.h5", "maps"), stored(analyse("smooth", seed), "maps")):
            selected = maps["logp_fdr"] >= SIGNIFICANT
            heritable = {name: values[own > 0] for name, values in maps.items()}
            rows[-1] += [covers(heritable, "h2", own[own > 0]), np.sum(selected & (own == 0)) / max(selected.sum(), 1)]
    whole, reml, reml_false, smooth, smooth_false = found = np.mean(rows, axis=0)
    print(f"whole covered; REML's coverage and false discoveries; smooth's: {found.round(3)}")
    assert min(whole, reml, smooth) >= 0.93 and max(reml_false, smooth_false) <= 0.05


def test_traits_that_many_lack():
    """The streamed engine has no exact likelihood for them, so their intervals are checked."""
    lab, rng = Lab((600, 1, 1), simulated_grm(2000, 4000)), np.random.default_rng(163)
    values = lab.values(0.5, rng, 0, 0).astype(float)
    values[rng.random(values.shape) < np.repeat([0.05, 0.3, 0.6], 200)] = np.nan
    lab.table_h2({f"t{n}": own for n, own in enumerate(values.T)}, None, engine="streamed")
    maps = stored("reml.h5", "maps")
    covered = ((maps["h2_lower"] <= 0.5) & (maps["h2_upper"] >= 0.5)).reshape(3, -1).mean(axis=1)
    print(f"with 5%, 30% and 60% lacking: means {maps['h2'].reshape(3, -1).mean(axis=1).round(3)}, cover {covered}")
    assert covered.mean() >= 0.93 and maps["h2"].mean() == pytest.approx(0.5, abs=0.02)

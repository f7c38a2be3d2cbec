"""Simulated studies as arrays, for the tests of the statistics."""

import numpy as np
from scipy import stats

from bsha_cli.declarations.estimators import ESTIMATORS
from bsha_cli.declarations.settings import EstimateSettings, SamplerSettings, SimulateSettings
from bsha_cli.designs.families import simulation as twins
from bsha_cli.simulate.anatomy import cube
from bsha_cli.simulate.noise import Texture
from bsha_cli.simulate.truth import true_map
from bsha_cli.stats.compare import Contest, Verdict
from bsha_cli.stats.sampler.run import Sampler
from tests import arrays

SHORT = SamplerSettings(iterations=1000, burn_in=400)


def unrelated_study(seed, se=0.2, size=300, side=20, per_side=2, **truth):
    rng, settings = np.random.default_rng(seed), SimulateSettings(**truth)
    true = true_map(cube(side, per_side), settings, rng)
    return arrays.rotated_study(true, arrays.spectrum(size, se), settings.fwhm, rng), true


def twin_study(seed, pairs=(150, 90), side=20, per_side=2, **truth):
    rng, settings = np.random.default_rng(seed), SimulateSettings(**truth)
    true, pedigree = true_map(cube(side, per_side), settings, rng), twins.twin_pedigree(*pairs)
    values = twins.family_values(pedigree, Texture(true.labels > 0, settings.fwhm), (true.h2, settings.c2, 0.0), rng)
    return arrays.twin_study(values, pedigree), true


def fitted(study, method, **settings):
    return ESTIMATORS[method].fit(study, slice(None), EstimateSettings(method=method, **settings))


def sampled(study, truth, settings=SHORT):
    return Sampler(study, truth.anatomy, settings).run()[1].maps


def verdict(study, truth):
    contest = Contest(study, truth.anatomy, 1)
    return Verdict(np.array([contest.scores(fold) for fold in range(5)])).best


def rmse(h2, truth):
    return float(np.sqrt(np.mean((h2 - truth.h2) ** 2)))


def most_rejections(studies, level=0.05):
    """The count that a test at exactly `level` passes in one run of 200."""
    return int(stats.binom.ppf(0.995, studies, level))

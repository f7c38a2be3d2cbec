"""Cleaning a voxel, against the plain way of doing each step."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from bsha_cli.stats.cleaning.groups import Grouping
from bsha_cli.stats.cleaning.marking import mark
from bsha_cli.stats.cleaning.voxels import Cleaner
from bsha_cli.stats.residuals import orthonormal_design, remove_covariates


def least_squares(y, x):
    return y - x @ np.linalg.lstsq(x, y, rcond=1e-9)[0]


def people(rng, count=300):
    site = rng.integers(3, size=count)
    return site, orthonormal_design(np.column_stack([rng.normal(size=count), site == 1, site == 2]))[0]


@given(st.integers(0, 999), st.floats(0, 0.8))
def test_covariates_are_fitted_to_the_people_who_have_each_voxel(seed, share):
    rng = np.random.default_rng(seed)
    site, design = people(rng, 80)
    gaps = rng.random((5, 80)) < share * np.arange(5)[:, None] / 4
    gaps[1] |= site == 2
    values = np.where(gaps, 0, rng.normal(3, 1, gaps.shape))
    residuals = values.copy()
    remove_covariates(residuals, design, gaps)
    assert not residuals[gaps].any()
    for y, ours, lacks in zip(values, residuals, gaps, strict=True):
        assert ours[~lacks] == pytest.approx(least_squares(y[~lacks], design[~lacks]), abs=1e-6)


@pytest.mark.parametrize("image", [True, False])
def test_normal_scores_of_an_even_a_skewed_and_a_piled_voxel(image):
    rng = np.random.default_rng(0)
    _, design = people(rng)
    even = rng.logistic(size=300) + 20 * design[:, 1]
    traits = np.column_stack([even, np.exp(even), np.maximum(even, 0)])
    traits[:9] = np.nan
    cleaned, x, y = Cleaner(design, [], image, raw=False, normalise=True)(traits), design[9:], traits[9:].T

    def scores(values):
        return least_squares(stats.norm.ppf((stats.rankdata(values) - 3 / 8) / 291.25), x)

    for row, expected in enumerate((scores(least_squares(y[0], x)), scores(scores(y[1])), scores(y[2]))):
        assert cleaned.values[row, 9:] == pytest.approx(expected, abs=1e-4)
        restored = np.linalg.norm(cleaned.values[row]) * cleaned.unit[row]
        assert restored == pytest.approx(np.linalg.norm(least_squares(y[row], x)), rel=1e-4)
    assert cleaned.piled.tolist() == [False, False, True]


def test_zeros_are_gaps_in_grey_matter_but_not_at_a_floor():
    rng = np.random.default_rng(3)
    grey, floored = rng.beta(3, 4.5, (600, 200)), np.maximum(rng.normal(1.65, 1, (600, 200)), 0)
    grey[:30] = 0
    assert np.mean(mark(grey, image=True).count == 570) > 0.97
    assert np.mean(mark(floored, image=True).count == 600) > 0.9


def test_one_wild_value_does_not_decide_the_covariates_fit():
    rng = np.random.default_rng(4)
    _, design = people(rng)
    sound = rng.normal(size=300)
    spiked = np.where(np.arange(300) == sound.argmax(), 1e5, sound)
    cleaned = Cleaner(design, [], True, raw=False, normalise=True)(np.column_stack([sound, spiked]))
    assert np.corrcoef(cleaned.values)[0, 1] > 0.995


def test_a_trait_with_few_values_is_left_alone():
    rng = np.random.default_rng(1)
    site, design = people(rng)
    grade = rng.binomial(4, 0.05 + 0.2 * site).astype(float)
    cleaned = Cleaner(design, [Grouping.of(site, design)], False, raw=False, normalise=True)(grade[:, None])
    assert cleaned.values[0] * cleaned.unit[0] == pytest.approx(least_squares(grade, design))


def test_groups_are_scaled_alike_only_where_they_differ():
    rng = np.random.default_rng(2)
    site, design = people(rng)
    cleaner = Cleaner(design, [Grouping.of(site, design)], True, raw=False, normalise=False)
    traits = rng.normal(size=(300, 1000))
    for alike in (traits, np.exp(traits)):
        assert cleaner(alike).rescaled.mean() < 0.03 and cleaner.pooled_over(alike)[0].pooled is None
    traits *= np.array([1, 1.2, 2])[site, None]
    values = cleaner.pooled_over(traits)[0](traits).values
    variances = [np.mean(values[:, site == each] ** 2 / values.var(axis=1, keepdims=True)) for each in range(3)]
    assert variances == pytest.approx([1, 1, 1], abs=0.02)

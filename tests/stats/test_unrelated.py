"""Projection, REML and the scores against dense algebra."""

import numpy as np
import pytest
from scipy import stats

from bsha_cli.designs.unrelated.simulation import genotype_blocks, grm_of
from bsha_cli.designs.unrelated.stats import moments
from bsha_cli.designs.unrelated.stats.projection import ancestry_components, diagonal_weights, diagonalise
from bsha_cli.designs.unrelated.stats.shuffles import PeopleShuffle
from bsha_cli.designs.unrelated.stats.study import UnrelatedStudy
from bsha_cli.stats.permutation import generators
from bsha_cli.stats.pvalues import logp_fdr, logp_of_lrt
from bsha_cli.stats.ranks import normal_scores
from bsha_cli.stats.residuals import orthonormal_design, residualise
from tests.arrays import spectrum
from tests.reference import dense

PEOPLE = 70


@pytest.fixture(scope="module")
def problem():
    """With a duplicate person, and traits from no heritability to nothing else."""
    rng = np.random.default_rng(0)
    calls = np.vstack(list(genotype_blocks(PEOPLE, 150, 0, rng)))
    calls[:, 1] = calls[:, 0]
    grm, covariates = grm_of([calls], PEOPLE), rng.normal(size=(PEOPLE, 2))
    h2 = np.linspace(0, 0.999, 24)
    y = np.column_stack([rng.multivariate_normal(5 + covariates[:, 0], h * grm + (1 - h) * np.eye(PEOPLE)) for h in h2])
    design, _ = orthonormal_design(covariates)
    eigenvalues, basis = diagonalise(grm.copy(), design)
    found = residualise(y.T.copy(), design, None, basis)
    study = UnrelatedStudy(found.values, eigenvalues.clip(0), scheme=PeopleShuffle(basis, found.ancestry))
    return study, y, np.column_stack([np.ones(PEOPLE), covariates]), grm


def test_the_table_is_the_restricted_likelihood(problem):
    study, y, x, grm = problem
    curves = study.curves()
    expected = np.array([dense.restricted_loglik(y[:, 9], x, h * grm + (1 - h) * np.eye(PEOPLE)) for h in curves.grid])
    assert curves.table[9] == pytest.approx(expected - expected[0], abs=2e-3, rel=1e-4)
    between = dense.restricted_loglik(y[:, 9], x, 0.333 * grm + 0.667 * np.eye(PEOPLE)) - expected[0]
    assert curves.at(np.full(24, 0.333))[9] == pytest.approx(between, abs=1e-3)


def test_reml_its_test_and_its_interval(problem):
    study, y, x, grm = problem
    maps = study.reml()
    assert maps["h2"].min() == 0 and maps["h2"].max() > 0.99
    for trait, values in enumerate(y.T):
        (h2,), best = dense.reml(values, x, [grm])
        assert maps["h2"][trait] == pytest.approx(h2, abs=1e-4)
        assert maps["lrt"][trait] == pytest.approx(
            2 * (best - dense.restricted_loglik(values, x, np.eye(PEOPLE))), abs=1e-3
        )
        for end in (maps["h2_lower"][trait], maps["h2_upper"][trait]):
            fall = best - dense.restricted_loglik(values, x, end * grm + max(1 - end, 1e-7) * np.eye(PEOPLE))
            assert fall < 1.93 if end in (0, 1) else fall == pytest.approx(stats.chi2.ppf(0.95, 1) / 2, abs=2e-3)


def test_remls_standard_error_is_its_spread():
    eigenvalues, rng = spectrum(3000, 0.06), np.random.default_rng(0)
    maps = UnrelatedStudy(rng.normal(size=(1500, 3000)) * np.sqrt(0.5 * eigenvalues + 0.5), eigenvalues).reml()
    assert maps["h2"].mean() == pytest.approx(0.5, abs=0.005)
    assert maps["se"].mean() == pytest.approx(maps["h2"].std(), rel=0.05)


def test_reml_reaches_one():
    eigenvalues = spectrum(200, 0.3)
    maps = UnrelatedStudy(eigenvalues[None].copy(), eigenvalues).reml()
    assert maps["h2"] == maps["h2_upper"] == 1
    assert 0 < maps["se"] < 1


def test_mmhe_solves_its_moment_equations(problem):
    study, y, x, grm = problem
    p = np.eye(PEOPLE) - x @ np.linalg.pinv(x)
    pk, r = p @ grm, p @ y
    system = [[np.trace(pk @ pk), np.trace(pk)], [np.trace(pk), PEOPLE - 3]]
    g, e = np.linalg.solve(system, [np.sum(r * (grm @ r), axis=0), np.sum(r * r, axis=0)]).clip(0)
    assert moments.mmhe(study.score_test())["h2"] == pytest.approx(g / (g + e), abs=1e-5)


def test_megha_stays_finite_far_in_the_tail():
    eigenvalues = np.append(np.full(19_900, 0.5), np.full(100, 100.0))
    logp = moments.megha(UnrelatedStudy(np.sqrt(np.stack([eigenvalues, eigenvalues**0.9])), eigenvalues).score_test())[
        "logp"
    ]
    assert np.isfinite(logp).all() and logp[0] > logp[1] > 300


def test_shuffling_people_is_freedman_and_lanes_scheme(problem):
    study, y, x, grm = problem
    p = np.eye(PEOPLE) - x @ np.linalg.pinv(x)
    shuffled = p @ (p @ y)[generators(1, range(1))[0].permutation(PEOPLE)]
    ratio = np.sum(shuffled * (grm @ shuffled), axis=0) / np.sum(shuffled**2, axis=0)
    expected = (ratio - study.eigenvalues.mean()) * (PEOPLE - 3) * study.standard_error / 2
    assert study.scores(generators(1, range(1)))[0] == pytest.approx(expected, abs=1e-3)


def test_the_test_by_eigenvalues_leaves_out_the_grms_diagonal(problem):
    study, y, x, _ = problem
    weights = diagonal_weights(study.eigenvalues, study.scheme.basis)
    diagonal = residualise(y.T.copy(), np.linalg.qr(x)[0], None, study.scheme.basis, weights).diagonal
    centred = study.scheme.basis * (study.eigenvalues - study.eigenvalues.mean()) @ study.scheme.basis.T
    np.fill_diagonal(centred, 0)
    residuals = study.values @ study.scheme.basis.T
    expected = np.sum(residuals @ centred * residuals, axis=1) * study.standard_error / 2
    scores = UnrelatedStudy(study.values, study.eigenvalues, diagonal=diagonal).scores([None])
    assert scores[0] == pytest.approx(expected, abs=1e-3)


def test_nothing_of_a_fold_reaches_its_training_study(problem):
    study = problem[0]
    spoilt = study.values.copy()
    spoilt[:, 2::5] *= 3
    ours, theirs = (UnrelatedStudy(values, study.eigenvalues).hold_out(2)[0] for values in (study.values, spoilt))
    for measure in (
        lambda s: s.curves().table,
        lambda s: s.moments(),
        lambda s: s.reml_h2(),
        lambda s: s.scores(generators(1, range(3))),
    ):
        np.testing.assert_array_equal(measure(ours), measure(theirs))


def test_ancestry_is_what_stands_clear_of_the_bulk():
    rng, ones = np.random.default_rng(1), np.full((300, 1), 300**-0.5)
    frequency = rng.uniform(0.2, 0.8, (4000, 1)) + 0.05 * rng.normal(size=(4000, 3)).clip(-3, 3)
    for populations, expected in ((1, 0), (3, 2)):
        calls = rng.binomial(2, frequency[:, np.arange(300) % populations]).astype(np.int8)
        assert ancestry_components(diagonalise(grm_of([calls], 300), ones)[0]) == expected


def test_p_values_and_ranks_match_scipy():
    rng = np.random.default_rng(0)
    p = rng.random(200) ** 3
    assert 10 ** -logp_fdr(-np.log10(p)) == pytest.approx(stats.false_discovery_control(p))
    assert 10 ** -logp_of_lrt(np.array([0, 2.7, 30])) == pytest.approx([1, *stats.chi2.sf([2.7, 30], 1) / 2])
    assert 1000 < logp_of_lrt(np.array([5000.0])) < 1100


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_normal_scores_match_scipys_ranks(dtype):
    rng = np.random.default_rng(0)
    values = np.vstack([rng.integers(-4, 5, (3, 40)), rng.normal(size=(3, 40)) * [[1e-30], [1], [1e30]]]).astype(dtype)
    values[::2, :5], values[1, :3] = np.nan, -0.0
    ranks, counts = stats.rankdata(values, axis=1, nan_policy="omit"), np.isfinite(values).sum(axis=1, keepdims=True)
    assert normal_scores(values) == pytest.approx(np.nan_to_num(stats.norm.ppf((ranks - 3 / 8) / (counts + 1 / 4))))

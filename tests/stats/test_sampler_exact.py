"""The sampler is the paper's model."""

from dataclasses import replace
from itertools import product

import numpy as np
import pytest
from scipy import integrate, stats

from bsha_cli.declarations.settings import SamplerSettings
from bsha_cli.designs.unrelated.stats.published import PublishedParameters
from bsha_cli.designs.unrelated.stats.study import UnrelatedStudy
from bsha_cli.stats.sampler.ising import Ising, Spins
from bsha_cli.stats.sampler.run import Sampler, pool
from bsha_cli.stats.spatial.anatomy import Anatomy
from bsha_cli.stats.spatial.graph import Graph
from tests.reference.dense import restricted_loglik
from tests.reference.sampler import enumerate_posterior, paper_sampler

# Two connected regions: a square of four voxels, and a pair. The edge 3-4 crosses their border.
TINY = Anatomy(
    np.array([0, 0, 0, 0, 1, 1]),
    np.array([[0, 1], [1, 2], [2, 3], [3, 0], [3, 4], [4, 5]]),
    np.zeros((6, 3)),
    2,
    np.array([[0, 1]]),
)
PLAIN = SamplerSettings(screen=False, temper=1, chains=1, iterations=200_000, burn_in=1000)


@pytest.mark.parametrize("backwards", [False, True])
def test_sweeps_of_long_runs_match_enumeration(backwards):
    """Many copies of a triangle with a tail, so that each colour fills several tiles."""
    edges, field, copies = np.array([[0, 1], [1, 2], [2, 0], [2, 3]]), np.array([1.0, -2, 0.3, 0.8]), 2501
    graph = Graph.from_edges(edges + 4 * np.arange(copies)[:, None, None], 4 * copies)
    nodes, rng, seen = np.argsort(graph.colours, kind="stable"), np.random.default_rng(0), np.zeros(16)
    spins = Spins(Ising.on(graph, -0.2, 0.7, nodes), np.zeros(len(nodes), bool))
    for _ in range(100):
        spins.sweep(field[nodes % 4].astype(np.float32), 10, rng, backwards)
        seen += np.bincount(spins.on[np.argsort(nodes)].reshape(-1, 4) @ [8, 4, 2, 1], minlength=16)
    states = np.array(list(product((0, 1), repeat=4)))
    weights = np.exp(states @ (field - 0.2) + 0.7 * np.sum(states[:, edges[:, 0]] == states[:, edges[:, 1]], axis=1))
    assert stats.chisquare(seen, seen.sum() * weights / weights.sum()).pvalue > 0.001


def tiny_study(people, seed):
    rng = np.random.default_rng(seed)
    snps = rng.normal(size=(people, people // 2))
    grm = snps @ snps.T / snps.shape[1]
    eigenvalues, basis = np.linalg.eigh(grm)
    eigenvalues = eigenvalues.clip(0)
    h2 = np.array([0.7, 0.6, 0.2, 0.0, 0.0, 0.4])[:, None]
    values = rng.normal(size=(6, people)) * np.sqrt(2 * (h2 * eigenvalues + 1 - h2))
    variances = np.mean(values**2, axis=1)
    study = UnrelatedStudy((values / np.sqrt(variances)[:, None]).astype(np.float32), eigenvalues)
    return study, variances, grm, basis @ values.T


@pytest.mark.parametrize(
    "changes",
    [
        {},
        {"mu1": -1.0, "mu2": 0.4, "phi1": 0.6, "phi2": 0.5, "alpha_shape": 2.0, "alpha_rate": 3.0},
        {"ising": False},
        {"dirichlet": False},
        {"region_level": False},
    ],
    ids=["default", "other priors", "BSHA1", "BSHA2", "BSHA3"],
)
def test_matches_exact_enumeration(changes):
    study, _, grm, y = tiny_study(20, seed=3)
    settings, grid = replace(PLAIN, **changes), study.curves().grid
    no_covariates = np.empty((20, 0))
    loglik = np.array(
        [[restricted_loglik(v, no_covariates, h * grm + (1 - h) * np.eye(20)) for h in grid] for v in y.T]
    )
    pip, mean = enumerate_posterior(loglik[:, 1:] - loglik[:, :1], grid[1:], TINY, settings)
    sampler = Sampler(study, TINY, settings)
    plan = replace(sampler.plan(), ground=None, worth=None)  # the chain alone, without each place's own weights
    maps = pool(replace(sampler.frame(plan), median=True), plan.allowed, sampler.run_chains(plan, [0])).maps
    assert np.sum((pip > 0.1) & (pip < 0.9)) >= 2, "the problem should leave room for doubt"
    # 20,000 nearly independent rounds have a standard error under 0.005.
    assert maps["pip"] == pytest.approx(pip, abs=0.015)
    assert maps["h2_mean"] == pytest.approx(mean, abs=0.008)


def test_as_published_matches_the_papers_six_steps():
    study, variances, grm, y = tiny_study(12, seed=5)
    settings = replace(PLAIN, as_published=True, components=5, iterations=100_000, a0=2.0, b0=1.5, a1=1.5)
    draws = paper_sampler(y, grm, TINY, settings, 20_000, np.random.default_rng(1))[1000:]
    maps = Sampler(study, TINY, settings, PublishedParameters(study, variances, settings)).run()[1].maps
    for ours, theirs in ((maps["pip"], draws > 0), (maps["h2_mean"], draws)):
        batches = theirs.reshape(38, -1, 6).mean(axis=1)
        error = np.hypot(batches.std(axis=0, ddof=1) / np.sqrt(len(batches)), 0.004)
        assert error.max() < 0.02
        assert np.all(np.abs(ours - theirs.mean(axis=0)) < 3.5 * error)
    assert maps["h2_upper"] == pytest.approx(np.quantile(draws, 0.975, axis=0), abs=0.03)


@pytest.mark.parametrize("people", [12, 400])
def test_published_evidence_matches_quadrature(people):
    study, variances, _, _ = tiny_study(people, seed=1)
    evidence = PublishedParameters(study, variances, replace(PLAIN, as_published=True)).evidence
    z, log_sigma2 = study.values[0] * np.sqrt(variances[0]), np.linspace(-6, 6, 4001)

    def log_marginal(eta2):
        scale = np.sqrt(eta2 * study.eigenvalues + np.exp(log_sigma2)[:, None])
        log = stats.norm.logpdf(z, scale=scale).sum(axis=1) + stats.invgamma.logpdf(np.exp(log_sigma2), 1) + log_sigma2
        return log.max() + np.log(integrate.trapezoid(np.exp(log - log.max()), log_sigma2))

    points = np.flatnonzero(evidence.table[0] > evidence.table[0].max() - 15)[::3]
    expected = [log_marginal(evidence.levels[point + 1]) - log_marginal(0) for point in points]
    assert evidence.table[0, points] == pytest.approx(expected, abs=0.03)

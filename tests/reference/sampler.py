"""The paper's model by routes that share nothing with the sampler: enumeration, and its steps 1 to 6."""

from itertools import product

import numpy as np
from scipy import integrate, special, stats


def ising_log_prior(states, edges, mu, phi):
    return mu * np.sum(states) + phi * sum(states[a] == states[b] for a, b in edges)


def partitions(items):
    if not items:
        yield []
        return
    for rest in partitions(items[1:]):
        yield [[items[0]], *rest]
        for place, block in enumerate(rest):
            yield [*rest[:place], [items[0], *block], *rest[place + 1 :]]


def chinese_restaurant(sizes, shape, rate):
    """The probability of a partition under a Dirichlet process, with α ~ Gamma(shape, rate) integrated out."""

    def given(alpha):
        log = len(sizes) * np.log(alpha) + special.gammaln(sizes).sum() + special.gammaln(alpha)
        return np.exp(log - special.gammaln(alpha + sum(sizes))) * stats.gamma.pdf(alpha, shape, scale=1 / rate)

    return integrate.quad(given, 0, np.inf)[0] if sizes else 1.0


def enumerate_posterior(log_evidence, grid, anatomy, settings):
    """Exact inclusion probabilities and mean h², summing over c, u, partitions and atoms."""
    voxels, likelihood = len(log_evidence), np.exp(log_evidence.astype(float))
    edges = [(a, b) for a, b in anatomy.edges if anatomy.region[a] == anatomy.region[b]]
    prior = {}
    for c, u in product(product((0, 1), repeat=anatomy.n_regions), product((0, 1), repeat=voxels)):
        if all(c) or settings.region_level:
            log = ising_log_prior(c, anatomy.region_edges, settings.mu1, settings.phi1 * settings.ising)
            log += ising_log_prior(u, edges, settings.mu2, settings.phi2 * settings.ising)
            active = tuple(v for v in range(voxels) if u[v] and c[anatomy.region[v]])
            prior[active] = prior.get(active, 0) + np.exp(log)
    total, included, mean, chances = 0, np.zeros(voxels), np.zeros(voxels), {}
    for active, mass in prior.items():
        for blocks in partitions(list(active)) if settings.dirichlet else [[[v] for v in active]]:
            sizes = tuple(sorted(map(len, blocks)))
            if sizes not in chances:
                chances[sizes] = chinese_restaurant(sizes, settings.alpha_shape, settings.alpha_rate)
            joint = [likelihood[block].prod(axis=0) for block in blocks]
            weight = mass * np.prod([each.mean() for each in joint]) * (chances[sizes] if settings.dirichlet else 1)
            total += weight
            for block, each in zip(blocks, joint, strict=True):
                included[block] += weight
                mean[block] += weight * (each @ grid) / each.sum()
    return included / total, mean / total


def paper_sampler(y, grm, anatomy, settings, sweeps, rng):
    """Steps 1 to 6 with dense matrices and the slips corrected; returns the draws of h² (sweeps, voxels)."""
    s, (people, voxels), size = settings, y.shape, settings.components
    region, identity = anatomy.region, np.eye(people)
    edges = [(a, b) for a, b in anatomy.edges if region[a] == region[b]]

    def loglik(genetic, residual):
        """For arrays that end in the voxels' axis."""
        covariance = np.multiply.outer(genetic, grm) + np.multiply.outer(residual, identity)
        solved = np.linalg.solve(covariance, y.T[..., None])[..., 0]
        return -(np.linalg.slogdet(covariance)[1] + np.sum(y.T * solved, axis=-1)) / 2

    def log_ig(x, shape, scale):  # as a density in log x, where the proposals are symmetric
        return -shape * np.log(x) - scale / x

    def gibbs(states, place, graph, mu, phi, evidence):
        both = [ising_log_prior(np.where(np.arange(len(states)) == place, x, states), graph, mu, phi) for x in (0, 1)]
        states[place] = rng.random() < special.expit(both[1] - both[0] + evidence)

    c, u, label = np.ones(anatomy.n_regions, int), np.ones(voxels, int), np.zeros(voxels, int)
    sigma2, eta2, weights, alpha = np.ones(voxels), np.ones(size), np.full(size, 1 / size), 1.0
    draws = np.empty((sweeps, voxels))
    for sweep in range(sweeps):
        gamma = c[region] * u
        # Step 1.
        proposal = sigma2 * np.exp(0.7 * rng.normal(size=voxels))
        current, proposed = (loglik(gamma * eta2[label], x) + log_ig(x, s.a1, s.b1) for x in (sigma2, proposal))
        sigma2 = np.where(np.log(rng.random(voxels)) < proposed - current, proposal, sigma2)
        exact = (s.b1 + np.sum(y**2, axis=0) / 2) / rng.gamma(s.a1 + people / 2, size=voxels)
        sigma2 = np.where(gamma, sigma2, exact)
        # Step 2.
        proposal = eta2 * np.exp(0.8 * rng.normal(size=size))
        gain = np.bincount(label, loglik(gamma * proposal[label], sigma2) - loglik(gamma * eta2[label], sigma2), size)
        gain += log_ig(proposal, s.a0, s.b0) - log_ig(eta2, s.a0, s.b0)
        eta2 = np.where(np.log(rng.random(size)) < gain, proposal, eta2)
        eta2 = np.where(np.bincount(label, gamma, size) > 0, eta2, s.b0 / rng.gamma(s.a0, size=size))
        # Step 3.
        each = loglik(np.repeat(eta2[:, None], voxels, axis=1), sigma2)
        label = np.argmax(np.log(weights + 1e-300)[:, None] + gamma * each + rng.gumbel(size=each.shape), axis=0)
        # Step 4, and α.
        counts = np.bincount(label, minlength=size)
        left = np.maximum(rng.beta(alpha + voxels - np.cumsum(counts)[:-1], 1 + counts[:-1]), 1e-300)
        weights = np.append(1 - left, 1) * np.append(1, np.cumprod(left))
        alpha = rng.gamma(s.alpha_shape + size - 1) / (s.alpha_rate - np.log(left).sum())
        # Steps 5 and 6.
        factor = each[label, np.arange(voxels)] - loglik(np.zeros(voxels), sigma2)
        for r in range(len(c)):
            gibbs(c, r, anatomy.region_edges, s.mu1, s.phi1, np.sum(factor * u * (region == r)))
        for v in range(voxels):
            gibbs(u, v, edges, s.mu2, s.phi2, factor[v] * c[region[v]])
        draws[sweep] = c[region] * u * eta2[label] / (eta2[label] + sigma2)
    return draws

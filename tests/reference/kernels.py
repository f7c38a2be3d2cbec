"""The sampler's two dense kernels, written plainly. They take the same random numbers, so they must agree exactly."""

import numpy as np
from scipy import stats


def uniforms(seed, counter, count):
    """SplitMix64's words from place `counter` on, each as two floats."""
    halves, mask = [], 2**64 - 1
    for place in range(counter + 1, counter + 2 + count // 2):
        x = (seed + place * 0x9E3779B97F4A7C15) & mask
        x = ((x ^ x >> 30) * 0xBF58476D1CE4E5B9) & mask
        x = ((x ^ x >> 27) * 0x94D049BB133111EB) & mask
        x ^= x >> 31
        halves += [x & 0xFFFFFFFF, x >> 32]
    return [((half >> 9) + 0.5) / 2**23 for half in halves[:count]]


def ising_sweeps(on, adjacency, runs, mu, phi, field, sweeps, seed):
    """Gibbs draws of one node at a time, from the whole energy in each of its two states."""

    def energy(x):
        return (mu + field) @ x + phi * np.sum(adjacency * np.equal.outer(x, x)) / 2

    on = on.astype(int)
    for turn, (first, size) in enumerate(runs.tolist() * sweeps):
        for node, u in enumerate(uniforms(seed, 512 * turn, size), first):
            flipped = on ^ (np.arange(len(on)) == node)
            if u < 1 / (1 + np.exp(energy(on) - energy(flipped))):
                on = flipped
    return on


def mixture_moves(likelihood, atoms, weights, alpha, base, position, draws):
    """Metropolis moves that judge each proposal by the whole posterior. `likelihood` is (points, active voxels)."""

    def log_posterior(atoms, weights):
        left = np.cumsum(weights[::-1])[::-1][:-1]
        sticks = stats.beta.logpdf(weights[:-1] / left, 1, alpha).sum() - np.log(left).sum()
        return np.log(weights @ likelihood[atoms]).sum() + np.log(base[atoms]).sum() + sticks

    for move, which, partner, stride, amount, smallness, accept in draws:
        kind, a = int(3 * move), int(which * len(atoms))
        b = (a + 1 + int(partner * (len(atoms) - 1))) % len(atoms)
        new_atoms, new_weights, shift, jacobian = atoms.copy(), weights.copy(), 0.0, 1.0
        if kind != 1:
            new_atoms[a] += int(len(base) ** (abs(2 * stride - 1) ** 3)) * (1 if stride > 0.5 else -1)
        if not 0 <= new_atoms[a] < len(base):
            continue
        if kind == 1:
            shift = (weights[a] + weights[b]) * (2 * amount - 1) * 300**-smallness
        elif kind == 2:
            before, after = position[[atoms[a], new_atoms[a]]] - position[atoms[b]]
            if before * after <= 0:
                continue
            shift, jacobian = weights[a] * (1 - before / after), before / after
        new_weights[[a, b]] += -shift, shift
        if new_weights.min() > 1e-3:
            gain = log_posterior(new_atoms, new_weights) - log_posterior(atoms, weights) + np.log(jacobian)
            atoms, weights = (new_atoms, new_weights) if np.log(accept) < gain else (atoms, weights)
    return atoms, weights

"""The Dirichlet process on the grid, by truncated stick-breaking: steps 2 to 4 of the paper, and α.

Gibbs steps through the labels are exact and quick, but barely move when very many voxels each say little.
Metropolis moves with the labels summed out cover that case.
"""

import math
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np

from bsha_cli.common.arrays import Array, Arrays
from bsha_cli.stats.kernels import helper, kernel, log32, random_words, unit_float
from bsha_cli.stats.sampler.ising import new_seed
from bsha_cli.stats.sampler.model import Model

_TILE = 1024
_NEGLIGIBLE = 1e-12  # lighter components are skipped; their products would be slow subnormal numbers
_MOVABLE = 1e-3  # the lightest component that Metropolis moves handle
_CROWDED = 2000  # given the labels, an atom with so many members stays where it is


class Members(NamedTuple):
    """Each component's number of active voxels and, where `summed`, the sum of their log likelihoods."""

    counts: Array
    sums: Array
    summed: Array


@dataclass
class Mixture:
    """Components at grid points `atoms` with `weights`, under concentration `alpha`."""

    atoms: Array
    weights: Array
    alpha: float

    @classmethod
    def of_base(cls, model: Model) -> Self:
        """The base measure itself."""
        return cls(np.arange(len(model.base)), model.base / model.base.sum(), 1.0)

    @classmethod
    def fitted(cls, model: Model, active: Array, rng: np.random.Generator) -> Self:
        """A first state: one component for all the `active` voxels."""
        size = model.settings.components
        counts, sums = np.zeros(size, np.int64), np.zeros((size, len(model.base)))
        counts[0], sums[0] = active.sum(), model.loglik(active)
        mixture = cls(np.zeros(size, np.int64), np.zeros(size), 1.0)
        mixture.update(model, Members(counts, sums, np.ones(size, bool)), rng)
        return mixture

    def likelihood(self, model: Model) -> tuple[Array, Array]:
        """Each voxel's likelihood with its label summed out, and its log Bayes factor for being active."""
        mixed, log_factor = np.empty((2, len(model.peak)), np.float32)
        _mix(model.table, self.atoms, self.weights, model.peak, mixed, log_factor)
        if model.local is not None:
            _average_factors(log_factor, model.local, model.ground, np.exp(-np.abs(log_factor - model.local)))
        return mixed, log_factor

    def move(self, model: Model, active: Array, mixed: Array, moves: int, rng: np.random.Generator) -> None:
        """Metropolis moves with the labels summed out; `mixed` is kept up to date."""
        position = model.evidence.levels[model.evidence.level]
        draws = rng.random((moves, 7))
        _move((model.table, active, mixed), self.atoms, self.weights, self.alpha, (model.base, position), draws)

    def label(self, model: Model, active: Array, mixed: Array, tally: Array, rng: np.random.Generator) -> Array:
        """Draw the voxels' labels. Unless `tally` (levels, V) is empty, add their probabilities to it."""
        labels = np.empty(len(active), np.uint16)
        rows = model.evidence.level[self.atoms]
        _label((model.table, active, mixed), (self.atoms, self.weights, rows), new_seed(rng), labels, tally)
        return labels

    def members(self, model: Model, active: Array, labels: Array) -> Members:
        counts = np.zeros(len(self.atoms), np.int64)
        _count_members(active, labels, counts)
        return Members(counts, model.sum_logs(active, labels, counts < _CROWDED), counts < _CROWDED)

    def update(self, model: Model, members: Members, rng: np.random.Generator) -> None:
        """Draw the atoms, α and the weights given the labels."""
        counts = members.counts.copy()
        drawn = np.argmax(members.sums + np.log(model.base) + rng.gumbel(size=members.sums.shape), axis=1)
        self.atoms = np.where(members.summed, drawn, self.atoms)
        shape, rate = model.settings.alpha_shape, model.settings.alpha_rate
        self.alpha = _reorder(counts, self.atoms, self.alpha, shape, rate, rng.random((6, 4)))
        later = counts.sum() - np.cumsum(counts)
        left = np.append(rng.beta(self.alpha + later[:-1], 1 + counts[:-1]), 0.0)  # 1 - π', exact when tiny
        self.weights = (1 - left) * np.append(1.0, np.cumprod(left[:-1]))


@kernel
def _mix(table: Array, atoms: Array, weights: Array, peak: Array, mixed: Array, log_factor: Array) -> None:
    for first in range(0, len(mixed), _TILE):
        tile = slice(first, first + _TILE)
        total, top, out = mixed[tile], peak[tile], log_factor[tile]
        for i in range(len(total)):
            total[i] = 0
        for k in range(len(atoms)):
            if weights[k] > _NEGLIGIBLE:
                weight, row = np.float32(weights[k]), table[atoms[k]][tile]
                for i in range(len(total)):
                    total[i] += weight * row[i]
        for i in range(len(total)):
            out[i] = log32(total[i]) + top[i]


@kernel
def _average_factors(logs: Array, others: Array, alone: Any, ratios: Array) -> None:
    for v in range(len(logs)):
        mean = max(logs[v], others[v]) + log32((np.float32(1) + ratios[v]) * np.float32(0.5))
        logs[v] = others[v] if alone[v] else mean


@kernel
def _label(voxels: Arrays, components: Arrays, seed: int, labels: Array, tally: Array) -> None:
    (table, active, mixed), (atoms, weights, rows) = voxels, components
    words = np.empty(_TILE // 2, np.uint64)
    bits = words.view(np.uint32)
    left, share = np.empty(_TILE, np.float32), np.empty(_TILE, np.float32)
    chosen = np.empty(_TILE, np.int32)
    for first in range(0, len(mixed), _TILE):
        tile = slice(first, first + _TILE)
        total, on, out = mixed[tile], active[tile], labels[tile]
        random_words(seed, first, words[: (len(total) + 1) // 2])
        for i in range(len(total)):
            left[i] = unit_float(bits[i]) * total[i]
            share[i] = np.float32(on[i]) / total[i]
        for k in range(len(atoms)):
            if weights[k] > _NEGLIGIBLE:
                weight, row = np.float32(weights[k]), table[atoms[k]][tile]
                for i in range(len(total)):
                    chosen[i] = np.int32(k) if left[i] > 0 else chosen[i]
                    left[i] -= weight * row[i]
                if len(tally):
                    into = tally[rows[k]][tile]
                    for i in range(len(total)):
                        into[i] += weight * row[i] * share[i]
        for i in range(len(total)):
            out[i] = chosen[i]


@kernel
def _count_members(active: Array, labels: Array, counts: Array) -> None:
    """One vectorised pass for each component, until all the active voxels are counted."""
    uncounted: Any = 0
    for v in range(len(active)):
        uncounted += active[v]
    for k in range(len(counts)):
        count = np.int32(0)
        for v in range(len(labels) if uncounted else 0):
            count = np.int32(count + ((labels[v] == np.uint16(k)) & active[v]))
        counts[k] = count
        uncounted -= count


@helper
def _log_chance_of_counts(counts: Array, alpha: float) -> float:
    """log p(labels | α), with the sticks integrated out."""
    total, later = 0.0, counts[-1]
    for k in range(len(counts) - 2, -1, -1):
        if counts[k] + later:
            total += math.log(alpha) + math.lgamma(1.0 + counts[k]) + math.lgamma(alpha + later)
            total -= math.lgamma(1 + alpha + counts[k] + later)
        later += counts[k]
    return total


@kernel
def _reorder(counts: Array, atoms: Array, alpha: float, shape: float, rate: float, draws: Array) -> float:
    """Metropolis swaps of neighbouring components, and steps of log α; returns α."""
    current = _log_chance_of_counts(counts, alpha)
    for which, accept_swap, stride, accept_alpha in draws:
        k = int(which**2 * (len(counts) - 1))
        counts[k], counts[k + 1] = counts[k + 1], counts[k]
        proposed = _log_chance_of_counts(counts, alpha)
        if math.log(accept_swap) < proposed - current:
            atoms[k], atoms[k + 1] = atoms[k + 1], atoms[k]
            current = proposed
        else:
            counts[k], counts[k + 1] = counts[k + 1], counts[k]
        step = 3 * (stride - 0.5)
        other = alpha * math.exp(step)
        proposed = _log_chance_of_counts(counts, other)
        if math.log(accept_alpha) < proposed - current + shape * step - rate * (other - alpha):
            alpha, current = other, proposed
    return alpha


@helper
def _log_prior_change(weights: Array, alpha: float, a: int, b: int, shift: float) -> float:
    """The change in the log stick-breaking density when `shift` of weight goes from a to b."""
    if a > b:
        a, b, shift = b, a, -shift
    last = len(weights) - 1
    change = (alpha - 1) * math.log1p(shift / weights[last]) if b == last else 0.0
    remaining = 0.0
    for k in range(last, a, -1):
        remaining += weights[k]
        if k <= b and k < last:
            change -= math.log1p(shift / remaining)
    return change


@helper
def _grid_step(u: float, points: int) -> int:
    """A symmetric step along the grid, mostly short."""
    size = int(points ** (abs(2 * u - 1) ** 3))
    return size if u > 0.5 else -size


@helper
def _try_change(voxels: Arrays, points: tuple[int, ...], change: Array, needed: float) -> bool:
    """Add `change` of weight at three grid `points`, if that gains the active voxels `needed` log likelihood."""
    table, active, mixed = voxels
    r0, r1, r2 = table[points[0]], table[points[1]], table[points[2]]
    c0, c1, c2 = change[0], change[1], change[2]
    smallest = np.float32(1e-30)
    gain: Any = 0.0
    for first in range(0, len(mixed), _TILE):
        part = np.float32(0)
        for v in range(np.uint32(first), np.uint32(min(first + _TILE, len(mixed)))):
            ratio = np.float32(1) + (c0 * r0[v] + c1 * r1[v] + c2 * r2[v]) / mixed[v]
            part += np.float32(active[v]) * log32(ratio if ratio > smallest else smallest)
        gain += part
    if gain < needed:
        return False
    for v in range(len(mixed)):
        moved = mixed[v] + c0 * r0[v] + c1 * r1[v] + c2 * r2[v]
        mixed[v] = moved if moved > smallest else smallest
    return True


@kernel
def _move(voxels: Arrays, atoms: Array, weights: Array, alpha: float, grid: Arrays, draws: Array) -> None:
    """Metropolis moves on the posterior of the atoms g and weights w, with the labels summed out:

        Π_active Σ_k w_k L_v(g_k) × Π_k base(g_k) × p(w | α),   p(w | α) ∝ w_K^(α - 1) / Π_k<K (w_k + … + w_K).

    The last factor is that of Beta(1, α) sticks, with the Jacobian of the change to weights. A move takes two
    components a and b and (0) steps a's atom along the grid, (1) passes some weight from a to b, or (2) steps
    a's atom and passes the weight that keeps their mean h². The proposals are symmetric, but (2) multiplies w_a by
    before / after, the ratio of its distances from b, which is its Jacobian. A move changes each voxel's
    `mixed` likelihood at three grid points at most, so it costs one pass. tests/reference/kernels.py is the plain form.
    """
    base, position = grid
    movable = np.empty(len(atoms), np.int64)
    change = np.empty(3, np.float32)
    count = 0
    for k in range(len(atoms)):
        movable[count] = k
        count += weights[k] > _MOVABLE
    for move, which, partner, stride, amount, smallness, accept in draws:
        kind = int(3 * move) if count > 1 else 0
        first = int(which * count)
        a, b = movable[first], movable[(first + 1 + int(partner * (count - 1))) % count]
        target = atoms[a] if kind == 1 else atoms[a] + _grid_step(stride, len(base))
        if not 0 <= target < len(base):
            continue
        shift, log_ratio = 0.0, math.log(base[target] / base[atoms[a]])
        if kind == 1:
            shift = (weights[a] + weights[b]) * (2 * amount - 1) * 300**-smallness
        elif kind == 2:
            before, after = position[atoms[a]] - position[atoms[b]], position[target] - position[atoms[b]]
            if before * after <= 0:
                continue
            shift = weights[a] * (1 - before / after)
            log_ratio += math.log(before / after)
        if min(weights[a] - shift, weights[b] + shift) <= _MOVABLE:
            continue
        if shift:
            log_ratio += _log_prior_change(weights, alpha, a, b, shift)
        change[0], change[1], change[2] = -weights[a], weights[a] - shift, shift
        points = (atoms[a], target, atoms[b])
        if _try_change(voxels, points, change, math.log(accept) - log_ratio):
            atoms[a] = target
            weights[a] -= shift
            weights[b] += shift

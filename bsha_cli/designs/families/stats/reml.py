"""Kernels that evaluate and maximise the restricted likelihood of families, one voxel at a time.

With V a family's covariance at a total variance of 1, W its inverse, X the q covariates and m = N - q,

    log L = -½ (log |V| + log |X'WX| + m log v + r'Pr / v),   r'Pr = r'Wr - r'WX (X'WX)⁻¹ X'Wr,

and the best v is r'Pr / m. Eliminating X'WX from the matrix that X'Wr and r'Wr border leaves r'Pr in its corner.
tests/reference/dense.py has the plain form, with N × N matrices.

For REML, x = -log(1 - share), where A, C and T each take their share of what the ones before them leave.
That makes the constraints a box, and x[0] a function of h² alone. With SPM's prior, x is the log of A, C, T, E.
"""

import math
from typing import NamedTuple

import numpy as np

from bsha_cli.common.arrays import Array
from bsha_cli.stats.evidence import INTERVAL_DROP
from bsha_cli.stats.kernels import helper, kernel

_TOP = 12.0
_LEAST_E = 1e-7  # identical twins with identical values would otherwise have no variance


class Shapes(NamedTuple):
    """The families' shapes: (size, count) of each, and their matrices end to end; see `likelihood`."""

    sizes: Array
    kinship: Array
    twins: Array
    entry_class: Array
    cross: Array  # (P, q, q) terms of X'WX
    freedom: float


class _Problem(NamedTuple):
    shapes: Shapes
    terms: Array
    weights: Array
    work: Array
    system: Array  # minus the Hessian and the gradient, and a `damped` copy
    damped: Array
    slope: Array
    ahead: Array  # the objective, one difference up each coordinate
    start: Array  # of a `step` in the coordinates that are `moving`
    step: Array
    moving: Array
    prior_mean: float
    prior_precision: float  # 0 for plain REML
    floor: float  # of x
    delta: float  # of the finite differences


def _problem(shapes: Shapes, prior_mean: float = 0.0, prior_precision: float = 0.0) -> _Problem:
    classes, covariates, _ = shapes.cross.shape
    side = max(int(shapes.sizes[:, 0].max()), covariates + 1)
    terms = np.empty((classes, covariates + 1))
    floor, delta = (-math.inf, 2e-3) if prior_precision else (0.0, 1e-4)
    scratch = np.empty((side, side)), *np.empty((2, 5, 5)), *np.empty((4, 4)), np.empty(4, np.int64)
    return _Problem._make((shapes, terms, np.empty(classes), *scratch, prior_mean, prior_precision, floor, delta))


def weights_at(shapes: Shapes, shares: Array) -> tuple[Array, Array]:
    """(G, P) entries of the inverse covariances, and (G,) log determinants, at (G, 3) `shares`."""
    problem = _problem(shapes)
    weights, log_determinants = np.empty((len(shares), len(problem.weights))), np.empty(len(shares))
    _invert_all(problem, np.ascontiguousarray(shares, np.float64), weights, log_determinants)
    return weights, log_determinants


def loglik_at(shapes: Shapes, terms: Array, shares: Array) -> Array:
    """Each voxel's restricted log likelihood at its own (V, 4) `shares`, with a total variance of 1."""
    out = np.empty(len(terms))
    _evaluate_all(_problem(shapes), terms, np.ascontiguousarray(shares, np.float64), out)
    return out


def maximise(
    shapes: Shapes, terms: Array, shares: Array, free: tuple[int, ...], prior: tuple[float, float] | None = None
) -> tuple[Array, Array]:
    """From (V, 4) `shares`, the best ones over the components `free` and their log likelihood; NaN if unconverged.

    `prior` is the mean and variance of a normal prior on each log component.
    """
    if prior is None:
        problem, x = _problem(shapes), _to_box(shares)
    else:
        problem, free = _problem(shapes, prior[0], 1 / prior[1]), (*free, 3)
        x = np.where(np.isin(np.arange(4), free), np.log(np.maximum(shares, 0.05)), -np.inf)
    x = np.ascontiguousarray(x, np.float64)
    found, loglik = np.empty((len(x), 4)), np.empty(len(x))
    _maximise_all(problem, terms, x, np.array(free, np.int64), found, loglik)
    return found, loglik


def h2_interval(shapes: Shapes, terms: Array, shares: Array, free: tuple[int, ...], se: float) -> Array:
    """(V, 2) 95% profile-likelihood intervals around the maxima `shares`. `se` only scales the first step."""
    ends = np.empty((len(terms), 2))
    others = np.array([component for component in free if component], np.int64)
    _intervals(_problem(shapes), terms, _to_box(shares), others, se, ends)
    return ends


def _to_box(shares: Array) -> Array:
    left = np.maximum(np.cumsum(shares[:, ::-1], axis=1, dtype=np.float64)[:, ::-1], 1e-300)
    return np.ascontiguousarray(np.clip(np.log(left / left[:, [1, 2, 3, 3]]), 0, _TOP))


@helper
def _invert(shapes: Shapes, a: float, c: float, t: float, weights: Array, work: Array) -> float:
    """Fill `weights` by sweeping each shape's covariance; returns the log determinant of the whole sample's."""
    e, entry, log_determinant = max(1 - a - c - t, 0.0) + _LEAST_E, 0, 0.0
    for shape in range(len(shapes.sizes)):
        size, determinant = shapes.sizes[shape, 0], 1.0
        if size <= 2:  # most families, and worth a closed form
            own = a + c + t + e
            shared = a * shapes.kinship[entry + 1] + c + t * shapes.twins[entry + 1] if size == 2 else 0.0
            determinant = (own - shared) * (own + shared)
            weights[shapes.entry_class[entry + size - 1]] = -shared / determinant
            weights[shapes.entry_class[entry]] = own / determinant
            log_determinant += shapes.sizes[shape, 1] * (math.log(determinant) if size == 2 else math.log(own))
            entry += size * size
            continue
        for i in range(size):
            for j in range(size):
                place = entry + i * size + j
                work[i, j] = a * shapes.kinship[place] + c + t * shapes.twins[place] + e * (i == j)
        for k in range(size):
            determinant *= work[k, k]
            pivot, work[k, k] = 1 / work[k, k], 1.0
            for j in range(size):
                work[k, j] *= pivot
            for i in range(size):
                if i != k:
                    factor, work[i, k] = work[i, k], 0.0
                    for j in range(size):
                        work[i, j] -= factor * work[k, j]
        for i in range(size):
            for j in range(size):
                weights[shapes.entry_class[entry + i * size + j]] = work[i, j]
        entry += size * size
        log_determinant += shapes.sizes[shape, 1] * math.log(determinant)
    return log_determinant


@helper
def _eliminate(matrix: Array, size: int) -> float:
    """Factor the lower triangle of a symmetric matrix in place; returns the log determinant, or NaN."""
    log_determinant, product = 0.0, 1.0
    for k in range(size):
        if not matrix[k, k] > 0:
            return math.nan
        product *= matrix[k, k]
        if not 1e-100 < product < 1e100:
            log_determinant, product = log_determinant + math.log(product), 1.0
        for i in range(k + 1, size + 1):
            factor = matrix[i, k] / matrix[k, k]
            for j in range(k + 1, i + 1):
                matrix[i, j] -= factor * matrix[j, k]
    return log_determinant + math.log(product)


@helper
def _loglik(problem: _Problem, a: float, c: float, t: float, variance: float) -> float:
    """The restricted log likelihood; with a `variance` of 0, at the best one."""
    shapes, work, cross = problem.shapes, problem.work, problem.shapes.cross
    log_determinant = _invert(shapes, a, c, t, problem.weights, work)
    q = cross.shape[1]
    for i in range(q + 1):
        for j in range(i + 1):
            work[i, j] = 0
    for p in range(len(cross)):
        weight = problem.weights[p]
        for i in range(q):
            for j in range(i + 1):
                work[i, j] += weight * cross[p, i, j]
        for j in range(q + 1):
            work[q, j] += weight * problem.terms[p, j]
    log_determinant += _eliminate(work, q)  # which leaves r'Pr in the corner
    squares = float(work[q, q])
    variance = variance or squares / shapes.freedom
    return -(log_determinant + shapes.freedom * math.log(variance) + squares / variance) / 2


@helper
def _shares(problem: _Problem, x: Array) -> tuple[float, float, float, float]:
    """The shares of A, C and T at `x`, and the total variance (0 where it is profiled out)."""
    if problem.prior_precision:
        a, c, t = math.exp(x[0]), math.exp(x[1]), math.exp(x[2])
        total = a + c + t + math.exp(x[3])
        return a / total, c / total, t / total, total
    a = 1 - math.exp(-x[0])
    c = (1 - a) * (1 - math.exp(-x[1])) if x[1] else 0.0
    return a, c, (1 - a - c) * (1 - math.exp(-x[2])) if x[2] else 0.0, 0.0


@helper
def _objective(problem: _Problem, x: Array) -> float:
    a, c, t, variance = _shares(problem, x)
    value = _loglik(problem, a, c, t, variance)
    for k in range(4):
        if problem.prior_precision and x[k] > -math.inf:
            value -= problem.prior_precision * (x[k] - problem.prior_mean) ** 2 / 2
    return value


@helper
def _nudged(problem: _Problem, x: Array, i: int, j: int, step: float) -> float:
    """The objective with x[i] and, if it is another, x[j] moved by `step`."""
    first, second = x[i], x[j]
    x[i], x[j] = first + step, second + step
    value = _objective(problem, x)
    x[i], x[j] = first, second
    return value


@helper
def _newton_step(system: Array, size: int, damped: Array, step: Array) -> float:
    """Solve for `step`, damping the curvature until it is positive; returns gradient · step.

    `system` has minus the Hessian in its lower triangle, and the gradient as its row `size`.
    """
    damping = 0.0
    for _ in range(40):
        for i in range(size + 1):
            for j in range(i + 1):
                damped[i, j] = system[i, j] + damping * (i == j)
        if not math.isnan(_eliminate(damped, size)):
            break
        damping = 4 * damping + 1e-3
    rise = 0.0
    for i in range(size - 1, -1, -1):
        step[i] = damped[size, i]
        for j in range(i + 1, size):
            step[i] -= damped[j, i] * step[j]
        step[i] /= damped[i, i]
        rise += step[i] * system[size, i]
    return rise


@helper
def _differences(problem: _Problem, x: Array, free: Array, value: float, moving: Array, system: Array) -> int:
    """Fill `system` for the coordinates that are not pressed against a bound; lists them, and returns how many."""
    slope, ahead, size = problem.slope, problem.ahead, 0
    for k in free:
        up, down = _nudged(problem, x, k, k, problem.delta), _nudged(problem, x, k, k, -problem.delta)
        if (x[k] <= problem.floor and up <= down) or (x[k] >= _TOP and up >= down):
            continue
        moving[size], slope[size], ahead[size] = k, (up - down) / (2 * problem.delta), up
        system[size, size] = (2 * value - up - down) / problem.delta**2
        for j in range(size):
            system[size, j] = (
                up + ahead[j] - _nudged(problem, x, k, moving[j], problem.delta) - value
            ) / problem.delta**2
        size += 1
    for j in range(size):
        system[size, j] = slope[j]
    return size


@helper
def _advance(problem: _Problem, x: Array, moving: Array, step: Array, value: float) -> float:
    """Move `x` along `step`, halved until it beats `value`; returns the new value."""
    start, length = problem.start, 1.0
    for j in range(len(moving)):
        start[j], length = x[moving[j]], min(length, 2 / abs(step[j]))
    for _ in range(30):
        for j in range(len(moving)):
            x[moving[j]] = min(max(start[j] + length * step[j], problem.floor), _TOP)
        higher = _objective(problem, x)
        if higher > value:
            return higher
        length /= 2
    return value


@helper
def _climb(problem: _Problem, x: Array, free: Array, tolerance: float) -> tuple[float, bool]:
    """Projected Newton steps by central differences. Moves `x`; returns the peak, and whether it converged."""
    system, step, moving = problem.system, problem.step, problem.moving
    value = _objective(problem, x)
    for _ in range(200):
        size = _differences(problem, x, free, value, moving, system)
        rise = _newton_step(system, size, problem.damped, step)
        if rise < tolerance:
            return value + rise / 2, True
        higher = _advance(problem, x, moving[:size], step, value)
        if higher == value:
            return value, rise < 1e-5  # so small a rise is lost in rounding
        value = higher
    return value, False


@helper
def _load_voxel_terms(problem: _Problem, terms: Array) -> None:
    for p in range(terms.shape[0]):
        for j in range(terms.shape[1]):
            problem.terms[p, j] = terms[p, j]


@kernel
def _invert_all(problem: _Problem, shares: Array, weights: Array, log_determinants: Array) -> None:
    for g in range(len(shares)):
        a, c, t = shares[g, 0], shares[g, 1], shares[g, 2]
        log_determinants[g] = _invert(problem.shapes, a, c, t, weights[g], problem.work)


@kernel
def _evaluate_all(problem: _Problem, terms: Array, shares: Array, out: Array) -> None:
    for v in range(len(terms)):
        _load_voxel_terms(problem, terms[v])
        out[v] = _loglik(problem, shares[v, 0], shares[v, 1], shares[v, 2], np.float64(1))


@kernel
def _maximise_all(problem: _Problem, terms: Array, x: Array, free: Array, found: Array, loglik: Array) -> None:
    for v in range(len(terms)):
        _load_voxel_terms(problem, terms[v])
        _, converged = _climb(problem, x[v], free, np.float64(1e-9))
        a, c, t, variance = _shares(problem, x[v])
        found[v, 0], found[v, 1], found[v, 2], found[v, 3] = a, c, t, max(1 - a - c - t, 0.0)
        # Where twins' values are identical the likelihood has no peak, and rises all the way to E = 0.
        loglik[v] = _loglik(problem, a, c, t, variance) if converged or found[v, 3] < 1e-5 else math.nan


@kernel
def _intervals(problem: _Problem, terms: Array, best: Array, others: Array, se: float, ends: Array) -> None:
    """Solve √(ℓmax - ℓ(h²)) = √1.92, which is nearly linear in h², by the secant method inside a bracket."""
    x, target = np.empty(4), math.sqrt(INTERVAL_DROP)
    for v in range(len(terms)):
        _load_voxel_terms(problem, terms[v])
        peak, h2 = _objective(problem, best[v]), 1 - math.exp(-best[v, 0])
        for side in range(2):
            end = side * (1 - math.exp(-_TOP))
            inner, outer, last, last_fall = h2, 3 * side - 1.0, h2, 0.0
            h = min(max(h2 + (2 * side - 1) * se * (1.01 - h2), 0.0), (1 + h2) / 2)
            for k in range(4):
                x[k] = best[v, k]
            for _ in range(40):
                x[0] = min(-math.log(1 - h), _TOP)
                fall = math.sqrt(max(peak - _climb(problem, x, others, np.float64(1e-3))[0], 0.0))
                inner, outer = (h, outer) if fall < target else (inner, h)
                if abs(fall - target) < 3e-3 or abs(inner - end) < 1e-4 or abs(inner - outer) < 1e-5:
                    break
                following = h + (target - fall) * (h - last) / (fall - last_fall)
                following = min(max(following, 0.0), (9 + h) / 10)
                last, last_fall = h, fall
                between = min(inner, outer) < following < max(inner, outer)
                h = following if between else (inner + min(max(outer, 0.0), 1.0)) / 2
            ends[v, side] = side if abs(inner - end) < 1e-4 else h

"""The paper's own parameters as an evidence table: a grid over η², with σ² integrated out.

With total variance t = η² + σ² and h = η² / t, a voxel's log likelihood is
-½ Σ log(h λ + 1 - h) - (m/2) log t - Q(h) / 2t, so one table of Q serves every (η², σ²).
"""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import special

from bsha_cli.common.arrays import Array
from bsha_cli.declarations.settings import SamplerSettings
from bsha_cli.designs.unrelated.stats.study import UnrelatedStudy
from bsha_cli.stats.evidence import Evidence, h2_grid
from bsha_cli.stats.kernels import helper, kernel
from bsha_cli.stats.study import fill_by_blocks

_DEPTH = 12.0  # the integral stops where its integrand has fallen by so many nats
_REACH = 9.0  # of log(σ² / η²); beyond it, h² is as good as 0 or 1
_NO_MASS = np.empty((0, 0), np.float32)


@dataclass(frozen=True)
class PublishedParameters:
    """η² has base measure IG(a0, b0) and σ² the prior IG(a1, b1), in the units of `variances`."""

    study: UnrelatedStudy
    variances: Array
    settings: SamplerSettings

    @cached_property
    def h2(self) -> Array:
        return h2_grid(self.study.standard_error, coarsest=100)

    @cached_property
    def _likelihood(self) -> tuple[Array, Array]:
        """Q (V, R) for a variance of 1, and the log determinants (R,), at even steps of log(σ² / η²)."""
        steps = min(math.ceil(2 * _REACH / min(0.1, self.study.standard_error / 2)), 600)
        h2 = np.append(special.expit(np.linspace(_REACH, -_REACH, steps + 1)[:-1]), 0)
        variance = 1 + np.outer(self.study.eigenvalues - 1, h2)
        return self.study.weighted_squares(1 / variance), np.log(variance).sum(axis=0)

    @cached_property
    def _eta2(self) -> tuple[Array, Array]:
        """Log-spaced points that span the prior and the data, and the prior mass of the cell around each."""
        a0, b0 = self.settings.a0, self.settings.b0
        low = b0 / special.gammainccinv(a0, 1e-12)
        # A vague prior's 99% point is astronomical, and would leave few points near the data.
        high = max(b0 / max(special.gammainccinv(a0, 0.99), 1e-4), 2 * float(self.variances.max()))
        spacing = min(0.1, self.study.standard_error)
        points = np.geomspace(low, high, min(max(math.ceil(math.log(high / low) / spacing), 40), 250))
        below = special.gammaincc(a0, b0 / np.sqrt(points[:-1] * points[1:]))
        return points, np.diff(below, prepend=0, append=1)

    def _integrate(self, block: slice, mass: Array, width: int) -> Array:
        q, log_determinant = self._likelihood
        out = np.zeros((len(q[block]), width), np.float32)
        prior = (float(len(self.study.eigenvalues)), self.settings.a1, self.settings.b1)
        _integrate(
            q[block] * self.variances[block, None].astype(float), log_determinant, self._eta2[0], prior, mass, out
        )
        return out

    @cached_property
    def evidence(self) -> Evidence:
        points, base = self._eta2
        table = np.empty((len(self._likelihood[0]), len(points)), np.float32)
        fill_by_blocks(table, lambda block: self._integrate(block, _NO_MASS, len(points)))
        return Evidence(table, base, np.arange(len(points)) + 1, np.append(0, points), 1 / self.variances)

    def mass_of_h2(self, mass: Array) -> Array:
        """Posterior mass (levels, V) over η², as mass over the levels `h2` of η² / (η² + σ²)."""
        spread = np.empty((mass.shape[1], len(self.h2)), np.float32)
        fill_by_blocks(spread, lambda block: self._integrate(block, mass[1:, block].T.copy(), len(self.h2)))
        return np.ascontiguousarray(spread.T)


@helper
def _integrand(q: Array, log_det: Array, eta2: float, prior: tuple[float, float, float], x: float) -> float:
    """Log of likelihood × prior at σ² = exp(x), as a density in x."""
    m, shape, scale = prior
    sigma2 = math.exp(x)
    total = eta2 + sigma2
    place = min(max((x - math.log(eta2)) / (2 * _REACH) + 0.5, 0.0), 1.0) * (len(q) - 1)
    i = min(int(place), len(q) - 2)
    part = place - i
    misfit = (q[i] + part * (q[i + 1] - q[i])) / total + log_det[i] + part * (log_det[i + 1] - log_det[i])
    return -(misfit + m * math.log(total)) / 2 - shape * x - scale / sigma2


@helper
def _peak(
    q: Array, log_det: Array, eta2: float, prior: tuple[float, float, float], x: float
) -> tuple[float, float, float]:
    """The integrand's mode, found uphill from `x`; its height; and its width."""
    delta, reach = 0.01, 2.0
    height, curvature = _integrand(q, log_det, eta2, prior, x), 1.0
    for _ in range(100):
        left = _integrand(q, log_det, eta2, prior, x - delta)
        right = _integrand(q, log_det, eta2, prior, x + delta)
        curvature = max((2 * height - left - right) / delta**2, 1.0)
        step = min(max((right - left) / (2 * delta) / curvature, -reach), reach)
        if step * step * curvature < 0.02:
            break
        higher = _integrand(q, log_det, eta2, prior, x + step)
        if higher > height:
            x, height = x + step, higher
        else:
            reach = abs(step) / 3
    return x, height, 1 / math.sqrt(curvature)


@kernel
def _integrate(
    q: Array, log_det: Array, points: Array, prior: tuple[float, float, float], mass: Array, out: Array
) -> None:
    """Integrate over σ² by the trapezium rule, outwards from the mode.

    With no `mass`, `out` gets the log evidence of each point. Otherwise each point's mass is spread over h².
    """
    m, shape, scale = prior
    spread = np.empty(out.shape[1])
    for v in range(len(q)):
        row = q[v]
        null = math.lgamma(shape + m / 2) - (shape + m / 2) * math.log(scale + row[-1] / 2)
        x = math.log((scale + row[-1] / 2) / (shape + m / 2))
        for g in range(len(points)):
            if len(mass) and mass[v, g] < 1e-7:
                continue
            x, height, width = _peak(row, log_det, points[g], prior, x)
            spacing, area = min(width, 0.5) * (0.4 if len(mass) else 1.2), 0.0
            if len(mass):
                spread[:] = 0
            elif height < null - 60:  # hopeless, so Laplace's approximation will do
                out[v, g] = height - null + math.log(2.5 * width)
                continue
            for direction in (-1, 1):
                for step in range(max(direction, 0), 2000):
                    at = x + direction * step * spacing
                    fall = _integrand(row, log_det, points[g], prior, at) - height
                    if fall < -_DEPTH:
                        break
                    area += math.exp(fall)
                    if len(mass):
                        h = points[g] / (points[g] + math.exp(at))
                        spread[max(round(h * (len(spread) - 1)), 1)] += math.exp(fall)
            if len(mass):
                for level in range(len(spread)):
                    out[v, level] += mass[v, g] * spread[level] / area
            else:
                out[v, g] = height - null + math.log(area * spacing)

"""Sites and other groups that differ in variance.

A GRM's diagonal differs between ancestries, and twins and siblings are often scanned at different sites. Either
way, a noisier site would pass for heritability or hide it.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy import special

from bsha_cli.common.arrays import Array
from bsha_cli.stats.residuals import remove_covariates, sums_of_squares

_LEVEL = 0.01  # of the tests for a difference
_FEWEST_FOR_GAIN, _CLEARLY = 5, 6.6  # people; a fall in deviance, which is χ²(1)'s 1% point
_PRIOR_FREEDOM = 2.0  # a group's variance is drawn to the common one as if so many of its people had that


@dataclass(frozen=True)
class Grouping:
    """Person i is in group `level[i]`, and has `freedom[i]` of a residual degree of freedom."""

    level: Array
    member: Array  # (N, groups)
    freedom: Array

    @classmethod
    def of(cls, labels: Array, design: Array) -> Self:
        levels, level = np.unique(labels, return_inverse=True)
        member = (level[:, None] == np.arange(len(levels))).astype(np.float32)
        return cls(level, member, np.maximum(1 - np.square(design).sum(axis=1), 0).astype(np.float32))

    def equalise(self, residuals: Array, gaps: Array | None) -> Array:
        """Scale the groups alike, in place, in those rows of `residuals` where they differ; returns these rows.

        The test is Bartlett's with Box's allowance for kurtosis, without which any skewed voxel would fail it.
        """
        freedom = np.maximum((self.freedom @ self.member)[None] - (0 if gaps is None else gaps @ self.member), 0)
        squares = np.square(residuals)
        sums, whole = squares @ self.member, freedom.sum(axis=1, keepdims=True)
        common = np.maximum(sums.sum(axis=1, keepdims=True) / whole, 1e-30)
        kurtosis = sums_of_squares(squares)[:, None] / whole / common / common
        freedom = np.where(freedom > 0.5, freedom, 0)
        log_ratio = np.log(np.maximum(sums / common, 1e-3) / np.maximum(freedom, 0.5))
        statistic = -np.sum(freedom * log_ratio, axis=1) * 2 / np.maximum(kurtosis[:, 0] - 1, 2)
        degrees = np.maximum(np.count_nonzero(freedom, axis=1) - 1, 1)
        critical = special.chdtri(np.arange(self.member.shape[1] + 1), _LEVEL)[degrees]
        rows = np.flatnonzero(statistic > critical)
        residuals[rows] *= _shrunk_scale(log_ratio, freedom)[rows].astype(residuals.dtype)[:, self.level]
        return rows

    def gains(self, values: Array, design: Array, gaps: Array | None, pooled: bool) -> tuple[Array, Array]:
        """(rows, N) factors that give the groups one SD, and by how much they beat none; one row for all if `pooled`.

        A gain, such as another unit, multiplies the covariates' effects too, and mere noise does not. So
        scaling before the fit is right only where it clearly raises the likelihood: where the second result is above 0.
        """
        present = np.ones(values.shape, np.float32) if gaps is None else (~gaps).astype(np.float32)
        sizes = present @ self.member
        centred = (values - (values @ self.member / np.maximum(sizes, 1))[:, self.level]) * present
        known = sizes >= _FEWEST_FOR_GAIN
        log_sd = np.log(np.square(centred) @ self.member / np.maximum(sizes - 1, 1) + 1e-30) / 2
        log_sd -= np.sum(log_sd * sizes * known, axis=1, keepdims=True) / np.maximum(
            np.sum(sizes * known, axis=1, keepdims=True), 1
        )
        log_sd = np.median(log_sd * known, axis=0, keepdims=True) if pooled else log_sd * known

        def deviance(log_gain: Array) -> Array:
            residuals = (values * np.exp(-log_gain)[:, self.level]).astype(values.dtype)
            remove_covariates(residuals, design, gaps)
            return np.sum(known * sizes * (np.log(np.square(residuals) @ self.member + 1e-30) + 2 * log_gain), axis=1)

        better = deviance(0 * log_sd) - deviance(log_sd)
        merit = better.mean(keepdims=True) - _CLEARLY / 4 if pooled else better - _CLEARLY
        return np.exp(-log_sd)[:, self.level], merit

    def pooled_scale(self, residuals: Array, present: Array) -> Array | None:
        """(N,) factors that scale the groups alike over all the rows of `residuals`; None unless they differ.

        People differ in noise by nature, so the test is an analysis of variance of their log mean squares.
        """
        freedom = self.freedom * present.sum(axis=0)
        squares = np.einsum("vn,vn->n", residuals, residuals, dtype=np.float64)
        known = (self.freedom > 0.25) & (squares > 0)
        level, noise = self.level[known], np.log(squares[known] / freedom[known])
        sizes = np.bincount(level, minlength=self.member.shape[1])
        means, groups = np.bincount(level, noise, len(sizes)) / np.maximum(sizes, 1), np.count_nonzero(sizes)
        if not 1 < groups < len(level):
            return None
        between = sizes @ np.square(means - noise.mean()) / (groups - 1)
        within = np.square(noise - means[level]).sum() / (len(level) - groups)
        if between <= within * special.fdtri(groups - 1, len(level) - groups, 1 - _LEVEL):
            return None
        variance = (squares @ self.member + 1e-30) / (freedom @ self.member + 1e-30)
        log_ratio = np.log(variance * freedom.sum() / squares.sum())
        return _shrunk_scale(log_ratio * (sizes > 0), sizes * np.sqrt(len(residuals)))[self.level]


def _shrunk_scale(log_variance_ratio: Array, freedom: Array) -> Array:
    return np.exp(-log_variance_ratio / 2 * freedom / (freedom + _PRIOR_FREEDOM))

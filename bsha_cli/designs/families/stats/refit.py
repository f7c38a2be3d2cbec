"""Fitting the covariates again among some of the people, with a row for each person."""

import numpy as np

from bsha_cli.common.arrays import Array
from bsha_cli.stats.kernels import kernel


def refitted(residuals: Array, design: Array) -> Array:
    """(N, V) `residuals`, changed into those on another orthonormal `design` with a variance of 1. Gaps stay 0."""
    design = design.astype(residuals.dtype)
    variance = _subtract_fit(residuals, design, design.T @ residuals) / (len(design) - design.shape[1])
    residuals *= (np.maximum(variance, 1e-30) ** -0.5).astype(residuals.dtype)
    return residuals


@kernel
def _subtract_fit(residuals: Array, design: Array, coefficients: Array) -> Array:
    """Returns the sums of squares of what is left."""
    fit, squares = np.empty(residuals.shape[1], residuals.dtype), np.zeros(residuals.shape[1])
    for n in range(len(residuals)):
        row, fit[:] = residuals[n], 0
        for k in range(len(coefficients)):
            x, own = design[n, k], coefficients[k]
            for v in range(len(row)):
                fit[v] += x * own[v]
        for v in range(len(row)):
            row[v] = row[v] - fit[v] if row[v] != 0 else row[v]
            squares[v] += row[v] * row[v]
    return squares

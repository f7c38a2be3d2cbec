"""Removing covariates from voxels."""

from dataclasses import dataclass

import numpy as np

from bsha_cli.arrays import Array
from bsha_cli.devices import fetch

# Below this share of its own variance, what covariates leave of a column is rounding.
_NOTHING_LEFT = 1e-10


def orthonormal_design(columns: Array) -> tuple[Array, list[int]]:
    """An orthonormal basis of the intercept and (N, k) `columns`, and the columns that added nothing to it."""
    people = len(columns)
    basis, redundant = np.full((people, 1), 1 / np.sqrt(people)), []
    for number, column in enumerate(columns.T):
        rest = centred = column - column.mean()
        for _ in range(2):  # twice is enough to make Gram-Schmidt exact
            rest = rest - basis @ (basis.T @ rest)
        if rest @ rest > _NOTHING_LEFT * (centred @ centred) and np.ptp(column) > 1e-12 * np.abs(column).max():
            basis = np.column_stack([basis, rest / np.linalg.norm(rest)])
        else:
            redundant.append(number)
    return basis, redundant


@dataclass(frozen=True)
class Residuals:
    """`values` (V, m) with a mean square of 1 and their `variances`, for the voxels that were `usable`.

    `diagonal` is the part of each one's score that comes from the GRM's diagonal, and `ancestry` (V, pcs)
    what the ancestry components took, on the scale of `values`.
    """

    usable: Array
    values: Array
    variances: Array
    diagonal: Array
    ancestry: Array


def residualise(
    traits: Array, design: Array, basis: Array | None, rank_normalize: bool, weights: Array | None = None, pcs: int = 0
) -> Residuals:
    """Residuals of (N, V) `traits` on an orthonormal `design`, rotated by `basis` (N, m) if there is one.

    A voxel is unusable if it is not finite, is constant, or is explained by the covariates. `weights` (N,) are
    those of people's squared residuals in `diagonal`; `design` must then span all that `basis` does not.
    Its last `pcs` columns are ancestry. The rotation is done on the device that holds `basis`.
    """
    low, high = traits.min(axis=0), traits.max(axis=0)
    usable = np.isfinite(low) & np.isfinite(high) & (low < high)
    if not usable.all():
        traits, low, high = traits[:, usable], low[usable], high[usable]
    if rank_normalize:
        from bsha_cli.stats.ranks import normal_scores  # SciPy is slow to import

        traits, span = normal_scores(np.ascontiguousarray(traits.T)).T, np.ones(len(low), traits.dtype)
    else:
        span = high - low  # squares of values near 1e±20 do not fit float32
        traits = traits - low
        traits /= span
    traits -= traits.mean(axis=0)
    total = np.einsum("nv,nv->v", traits, traits)
    design = design.astype(traits.dtype)
    fitted = design.T @ traits
    traits -= design @ fitted
    ancestry = fitted[len(fitted) - pcs :].T
    diagonal = np.zeros(len(total)) if weights is None else weights.astype(traits.dtype) @ np.square(traits)
    if basis is None:
        values, freedom = np.ascontiguousarray(traits.T), len(design) - design.shape[1]
    else:
        values, freedom = fetch(np.asarray(traits, like=basis).T @ basis), basis.shape[1]
    squares = np.einsum("vm,vm->v", values, values)
    if not np.all(left := squares > _NOTHING_LEFT * total):
        usable[usable] = left
        values, squares, span, diagonal, ancestry = (each[left] for each in (values, squares, span, diagonal, ancestry))
    scale = np.sqrt(squares / freedom)[:, None]
    values /= scale
    return Residuals(
        usable, values, squares / freedom * span.astype(np.float64) ** 2, diagonal * freedom / squares, ancestry / scale
    )

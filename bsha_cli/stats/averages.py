"""Weighted sums of h² over voxels, such as a region's mean, with their intervals.

The unclipped moments have no bias, so neither has a sum of them. Its error is the same sum of what each of the
study's independent units adds to each voxel's, which allows for smooth noise and for factors that span the brain.
"""

from typing import Any

import numpy as np
from scipy import special

from bsha_cli.common.arrays import Array, blocks
from bsha_cli.runtime import imap
from bsha_cli.stats.pvalues import logp_of_t
from bsha_cli.stats.study import BLOCK, Moments


def weighted_sums(study: Moments, weights: Any) -> dict[str, Array]:
    """For sparse (sums, V) `weights`: each sum's `value`, 95% interval, and two-sided `logp` against 0."""

    def of_block(block: slice) -> tuple[Array, Array, Array]:
        rows = np.unique((own := weights[:, block]).indices)
        own = own[rows].toarray() if len(rows) < 64 else own[rows]
        value, terms = study.influence(block)
        return rows, own @ value, own @ terms

    weights, values = weights.astype(np.float32).tocsc(), np.zeros(weights.shape[0])
    terms = np.zeros((len(values), study.influence(slice(0, 1))[1].shape[1]), np.float32)
    for rows, value, own in imap(of_block, blocks(study.n_voxels, BLOCK)):
        values[rows] += value
        terms[rows] += own
    variance = np.maximum(np.square(terms, out=terms).sum(axis=1, dtype=float), 1e-30)
    # Satterthwaite's degrees of freedom, which are few where a few units carry the variance.
    terms /= variance[:, None].astype(np.float32)
    freedom = 2 / np.maximum(np.einsum("su,su->s", terms, terms) - 1 / terms.shape[1], 2 / terms.shape[1])
    margin = special.stdtrit(freedom, 0.975) * np.sqrt(variance)
    logp = np.maximum(logp_of_t(np.abs(values) / np.sqrt(variance), freedom) - np.log10(2), 0)
    return {"value": values, "lower": values - margin, "upper": values + margin, "logp": logp}

"""Ranks as normal scores."""

import numpy as np
from scipy import special

from bsha_cli.arrays import Array


def normal_scores(rows: Array, tied: Array | None = None) -> Array:
    """Blom's scores within each row, among its values that are not NaN; those that are get 0.

    Equal values share their mean rank. That is slow, so a mask `tied` may name the only rows that need it.
    `scipy.stats.rankdata` takes a second to import.
    """
    size, gaps = rows.shape[1], np.isnan(rows)
    counts = size - np.count_nonzero(gaps, axis=1)
    keys = np.where(gaps, np.inf, rows) if counts.min(initial=size) < size else rows  # NaN slows the sort tenfold
    order = np.argsort(keys, axis=1)
    distinct_counts, count_number = np.unique(counts, return_inverse=True)
    shares = (np.arange(2 * size - 1) / 2 + 5 / 8) / (distinct_counts[:, None] + 1 / 4)
    by_twice_rank = np.where(shares < 1, special.ndtri(shares), 0).astype(rows.dtype)
    in_order = by_twice_rank[:, ::2][count_number]
    tied = np.ones(len(rows), bool) if tied is None else tied
    if tied.any():
        twice_rank = _first_plus_last(np.take_along_axis(keys[tied], order[tied], axis=1))
        in_order[tied] = by_twice_rank[count_number[tied, None], twice_rank]
    scores = np.empty(rows.shape, rows.dtype)
    order += np.arange(0, rows.size, size)[:, None]
    scores.ravel()[order.ravel()] = in_order.ravel()
    return scores


def _first_plus_last(ordered: Array) -> Array:
    """For each value of sorted rows, the sum of the first and last places that hold it."""
    changes, size = ordered[:, 1:] != ordered[:, :-1], ordered.shape[1]
    edge, places = np.ones((len(ordered), 1), bool), np.arange(size, dtype=np.int32)
    first = np.maximum.accumulate(places * np.hstack([edge, changes]), axis=1)
    last = np.minimum.accumulate(np.where(np.hstack([changes, edge]), places, size)[:, ::-1], axis=1)[:, ::-1]
    return first + last

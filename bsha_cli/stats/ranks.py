"""Ranks as normal scores."""

import numpy as np
from scipy import special

from bsha_cli.arrays import Array


def normal_scores(rows: Array) -> Array:
    """Blom's scores within each row; ties share their mean rank. `scipy.stats` takes a second to import."""
    count = rows.shape[1]
    order = np.argsort(rows, axis=1)
    changes = np.diff(np.take_along_axis(rows, order, axis=1), axis=1) != 0
    edge, places = np.ones((len(rows), 1), bool), np.arange(count, dtype=np.int32)
    first = np.maximum.accumulate(places * np.hstack([edge, changes]), axis=1)
    last = np.minimum.accumulate(np.where(np.hstack([changes, edge]), places, count)[:, ::-1], axis=1)[:, ::-1]
    by_twice_rank = special.ndtri((np.arange(2 * count - 1) / 2 + 5 / 8) / (count + 1 / 4))
    scores = np.empty(rows.shape, rows.dtype)
    np.put_along_axis(scores, order, by_twice_rank[first + last], axis=1)
    return scores

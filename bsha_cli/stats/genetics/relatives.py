"""Finding close relatives in a GRM, and choosing whom to leave out."""

import heapq
from collections import defaultdict

import numpy as np

from bsha_cli.common.arrays import Array

_PEERS = 21


def _peers(grm: Array, person: int) -> Array:
    row, count = grm[person].copy(), max(1, min(_PEERS, len(grm) // 4))
    row[person] = -np.inf
    return np.argpartition(row, -count)[-count:]


def chance_sd(grm: Array) -> float:
    """A robust SD of unrelated people's entries once ancestry is allowed for. It is 1 / √(independent SNPs)."""
    sample = np.argsort(np.diagonal(grm))[:: 1 + len(grm) // 40]
    excess = [grm[person] - np.median(grm[_peers(grm, person)], axis=0) for person in sample]
    return float(1.4826 * np.median(np.abs(excess - np.median(excess))))


def related_pairs(grm: Array, threshold: float) -> tuple[Array, Array]:
    """Pairs (P, 2) whose entry is above `threshold` once ancestry is allowed for, and those adjusted entries.

    Shared ancestry makes j about as like i's nearest peers as like i, and kinship does not. So the median of
    j's entries with i's peers is taken off. Principal components would hide duplicates, which form their own.
    """
    pairs, ancestry = [np.empty((0, 2), int)], [np.empty(0)]
    for person in range(len(grm)):
        if len(others := np.flatnonzero((grm[person] > threshold) & (np.arange(len(grm)) != person))):
            pairs.append(np.column_stack([np.full(len(others), person), others]))
            ancestry.append(np.median(grm[_peers(grm, person)][:, others], axis=0))
    both_ways, expected = np.concatenate(pairs), np.concatenate(ancestry)
    expected = (expected + expected[np.lexsort(both_ways.T)]) / 2  # so that the order of people has no say
    excess = grm[tuple(both_ways.T)] - np.maximum(expected, 0)
    related = (excess > threshold) & (both_ways[:, 0] < both_ways[:, 1])
    return both_ways[related], excess[related]


def fewest_to_drop(pairs: Array, rank: Array) -> Array:
    """People whose removal leaves no pair: greedily, who has most relatives, and of those the highest `rank`."""
    relatives = defaultdict(set)
    for a, b in pairs.tolist():
        relatives[a].add(b)
        relatives[b].add(a)
    queue = [(-len(others), -rank[person], person) for person, others in relatives.items()]
    heapq.heapify(queue)
    dropped = []
    while queue:
        count, order, person = heapq.heappop(queue)
        if -count == len(relatives[person]):
            dropped.append(person)
            for other in relatives.pop(person):
                relatives[other].remove(person)
        elif relatives[person]:
            heapq.heappush(queue, (-len(relatives[person]), order, person))
    return np.array(sorted(dropped), int)

"""Ising indicators, for voxels and for regions alike.

The prior is exp(μ Σ x + φ Σ I[x_a = x_b]), with each edge counted once. The data add an outside field.
"""

import math
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from bsha_cli.common.arrays import Array, Arrays
from bsha_cli.stats.kernels import find_root, kernel, log32, random_words, unit_float
from bsha_cli.stats.spatial.graph import Graph

_TILE = 1024
_BYTE_NUMBERS = np.uint64(0x0001020304050607)  # times 256^k, its top byte is k
_LOG_PER_BIT = np.float32(math.log(2) / 2**23)
_LOG_OFFSET = np.float32(127 * math.log(2) + 1e-3)


def new_seed(rng: np.random.Generator) -> int:
    """A seed for one call of a kernel."""
    return rng.bit_generator.random_raw() >> 1


@dataclass(frozen=True)
class Ising:
    """The prior log odds of a node are `isolated` + 2 φ (its neighbours that are on)."""

    neighbours: Array
    runs: Array  # the first and the number of consecutive nodes of which no two are neighbours
    phi: float
    isolated: Array
    unbonded: Array  # the log odds without its edges in this graph

    @classmethod
    def on(cls, graph: Graph, mu: float, phi: float, nodes: Array | None = None) -> Self:
        """The prior on `nodes` (by default all) of `graph`, given that all the others are off.

        Sweeps are quickest where nodes of one colour come together.
        """
        nodes = np.arange(graph.size) if nodes is None else nodes
        part = graph.subgraph(nodes)
        isolated = mu - phi * graph.degree[nodes]
        neighbours = part.neighbours if phi else np.empty((len(nodes), 0), np.uint32)
        unbonded = isolated + phi * part.degree
        starts = np.flatnonzero((np.diff(graph.colours[nodes], prepend=-1) != 0) | (np.arange(len(nodes)) % _TILE == 0))
        runs = np.column_stack([starts, np.diff(starts, append=len(nodes))])
        return cls(neighbours, runs, float(phi), isolated.astype(np.float32), unbonded.astype(np.float32))


class Spins:
    """The indicators `on`, with each node's count of neighbours that are on kept up to date."""

    def __init__(self, prior: Ising, on: Array) -> None:
        self.prior = prior
        self.on = np.zeros(len(on), np.uint8)
        self._count = np.zeros(len(on) + 1, np.float32)
        self.set(on)

    def set(self, on: Array) -> None:
        _assign(self.on, self._count, self.prior.neighbours, on.astype(np.uint8))

    def sweep(self, field: Array, sweeps: int, rng: np.random.Generator, backwards: bool = False) -> None:
        """Gibbs sweeps over the nodes in order."""
        prior = self.prior
        nodes = (self.on, self._count, prior.neighbours, prior.isolated + field)
        _sweep(nodes, prior.runs, np.float32(2 * prior.phi), sweeps, backwards, new_seed(rng))

    def flip_patches(self, field: Array, rng: np.random.Generator) -> None:
        """A Swendsen-Wang move. Past the critical coupling, single flips cannot turn a patch over."""
        prior = self.prior
        self.set(_patch_states(self.on, prior.neighbours, prior.unbonded + field, prior.phi, new_seed(rng)))

    def log_prior(self) -> float:
        """Up to a constant; 0 with every node off."""
        halves = self.prior.isolated + np.float32(self.prior.phi) * self._count[:-1]
        return float(np.sum(halves * self.on))

    def entropy(self, field: Array) -> float:
        """The summed entropies of the nodes, each given its neighbours."""
        odds = np.abs(self.prior.isolated + field + np.float32(2 * self.prior.phi) * self._count[:-1])
        rare = np.exp(-np.minimum(odds, 30))
        return float(np.sum(np.log1p(rare) + odds * rare / (1 + rare)))


@kernel
def _assign(on: Array, count: Array, neighbours: Array, wanted: Array) -> None:
    for node in range(len(on)):
        if on[node] != wanted[node]:
            for k in range(neighbours.shape[1]):
                count[neighbours[node, k]] += np.float32(wanted[node]) - np.float32(on[node])
            on[node] = wanted[node]


@kernel
def _sweep(nodes: Arrays, runs: Array, coupling: np.float32, sweeps: int, backwards: bool, seed: int) -> None:
    """Given the rest, a node's log odds of being on are `odds` + `coupling` × `count` of its neighbours that are on.

    With u uniform, it changes state if log(u / (1 - u)) is below the log odds of the other state, which is a
    Gibbs draw. Few do. A run's nodes are independent given the rest, so a vectorised pass marks those for which
    a lower bound on log u passes, and only they take the exact test. The marks are bytes, read in `eights`;
    `busy` lists the eights that have one. tests/reference/kernels.py is the plain form.
    """
    on, count, neighbours, odds = nodes
    words = np.empty(_TILE // 2, np.uint64)
    bits = words.view(np.uint32)
    eights = np.empty(_TILE // 8, np.uint64)
    marked = eights.view(np.uint8)
    busy = np.empty(_TILE // 8, np.uint64)
    for turn in range(sweeps * len(runs)):
        first, size = runs[len(runs) - 1 - turn % len(runs) if backwards else turn % len(runs)]
        random_words(seed, turn * len(words), words[: (size + 1) // 2])
        groups = (size + 7) // 8
        eights[groups - 1] = 0
        for i in range(np.uint64(size)):
            node = np.uint64(first) + i
            # A float's bits, read as an integer, are nearly its logarithm and never above it.
            least = np.float32(np.float32(unit_float(bits[i])).view(np.int32)) * _LOG_PER_BIT - _LOG_OFFSET
            log_odds = odds[node] + coupling * count[node]
            marked[i] = least < (-log_odds if on[node] else log_odds)
        found = np.uint64(0)
        for group in range(np.uint64(groups)):  # listed without a branch, which would be mispredicted
            busy[found] = group
            found += np.uint64(eights[group] != 0)
        for place in range(found):
            marks = eights[busy[place]]
            while marks:
                lowest = marks & (~marks + np.uint64(1))
                marks ^= lowest
                i = np.uint64(8) * busy[place] + (lowest * _BYTE_NUMBERS >> np.uint64(56))
                node = np.uint64(first) + i
                u, log_odds = unit_float(bits[i]), odds[node] + coupling * count[node]
                if log32(u / (np.float32(1) - u)) < (-log_odds if on[node] else log_odds):
                    change = np.float32(1 - 2 * np.int32(on[node]))
                    on[node] ^= 1
                    for k in range(neighbours.shape[1]):
                        count[neighbours[node, k]] += change


@kernel
def _patch_states(on: Array, neighbours: Array, field: Array, phi: float, seed: int) -> Array:
    """Bond agreeing neighbours with probability 1 - exp(-φ), and draw each bonded patch as one node."""
    size, width = neighbours.shape
    words = np.empty(width // 2 + 1, np.uint64)
    bits = words.view(np.uint32)
    bonded = np.empty(width + 1, np.uint32)
    chance = np.uint32((1 - math.exp(-phi)) * (2**32 - 1))
    parent = np.empty(size, np.uint32)
    uniform_bits = np.empty(size, np.uint32)
    for node in range(size):
        random_words(seed, node * len(words), words)
        uniform_bits[node] = bits[width]
        count = 0
        for k in range(width):
            other = min(neighbours[node, k], np.uint32(node))
            bonded[count] = other
            count += (other != node) & (on[other] == on[node]) & (bits[k] < chance)
        root: Any = np.uint32(node)
        parent[node] = root
        for k in range(count):
            other = find_root(parent, bonded[k])
            parent[max(root, other)] = min(root, other)
            root = min(root, other)
    total = np.zeros(size)
    for node in range(size):  # a parent precedes its children, so it already points at its root
        parent[node] = parent[parent[node]]
        total[parent[node]] += field[node]
    states = np.empty(size, np.uint8)
    for node in range(size):
        if parent[node] == node:
            states[node] = unit_float(uniform_bits[node]) * (1 + math.exp(-total[node])) < 1
        else:
            states[node] = states[parent[node]]
    return states

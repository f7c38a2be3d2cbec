"""Ising indicators, for voxels and for regions alike.

The prior is exp(μ Σ x + φ Σ I[x_a = x_b]), with each edge counted once. The data add an outside field.
"""

import math
from dataclasses import dataclass
from typing import Self

import numpy as np

from bsha_cli.arrays import Array
from bsha_cli.stats.kernels import find_root, inline, kernel, log32, random_words, unit_float
from bsha_cli.stats.spatial.graph import Graph

_TILE = 1024


def new_seed(rng: np.random.Generator) -> int:
    """A seed for one call of a kernel."""
    return rng.bit_generator.random_raw() >> 1


@dataclass(frozen=True)
class Ising:
    """The prior log odds of a node are `isolated` + 2 φ (its neighbours that are on)."""

    neighbours: Array
    phi: float
    isolated: Array
    unbonded: Array  # the log odds without its edges in this graph

    @classmethod
    def on(cls, graph: Graph, mu: float, phi: float, nodes: Array | None = None) -> Self:
        """The prior on `nodes` (by default all) of `graph`, given that all the others are off."""
        nodes = np.arange(graph.size) if nodes is None else nodes
        part = graph.subgraph(nodes)
        isolated = mu - phi * graph.degree[nodes]
        neighbours = part.neighbours if phi else np.empty((len(nodes), 0), np.uint32)
        unbonded = isolated + phi * part.degree
        return cls(neighbours, float(phi), isolated.astype(np.float32), unbonded.astype(np.float32))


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
        odds, coupling = prior.isolated + field, np.float32(2 * prior.phi)
        _sweep(self.on, self._count, prior.neighbours, odds, coupling, sweeps, backwards, new_seed(rng))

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


@inline
def _flip(on: Array, count: Array, neighbours: Array, node: int) -> None:
    change = np.float32(1 - 2 * np.int32(on[node]))
    on[node] ^= 1
    for k in range(neighbours.shape[1]):
        count[neighbours[node, k]] += change


@kernel
def _assign(on: Array, count: Array, neighbours: Array, wanted: Array) -> None:
    for node in range(len(on)):
        if on[node] != wanted[node]:
            _flip(on, count, neighbours, np.uint32(node))


@kernel
def _sweep(
    on: Array,
    count: Array,
    neighbours: Array,
    odds: Array,
    coupling: np.float32,
    sweeps: int,
    backwards: bool,
    seed: int,
) -> None:
    """A node is on if logistic noise falls below its log odds. Few nodes change, so only those cost."""
    words = np.empty(_TILE // 2, np.uint64)
    bits = words.view(np.uint32)
    hurdle = np.empty(_TILE, np.float32)
    tiles = (len(on) + _TILE - 1) // _TILE
    counter = 0
    for _ in range(sweeps):
        for tile in range(tiles):
            first = (tiles - 1 - tile if backwards else tile) * _TILE
            own = odds[first : first + _TILE]
            random_words(seed, counter, words[: (len(own) + 1) // 2])
            counter += len(words)
            for i in range(len(own)):
                u = unit_float(bits[i])
                hurdle[i] = log32(u / (np.float32(1) - u)) - own[i]
            for step in range(len(own)):
                i = np.uint32(len(own) - 1 - step if backwards else step)
                node = np.uint32(first + i)
                if (hurdle[i] < coupling * count[node]) != on[node]:
                    _flip(on, count, neighbours, node)


@kernel
def _patch_states(on: Array, neighbours: Array, field: Array, phi: float, seed: int) -> Array:
    """Bond agreeing neighbours with probability 1 - exp(-φ), and draw each bonded patch as one node."""
    size, width = neighbours.shape
    words = np.empty(width // 2 + 1, np.uint64)
    bits = words.view(np.uint32)
    bonded = np.empty(width + 1, np.uint32)
    chance = np.uint32((1 - math.exp(-phi)) * (2**32 - 1))
    parent = np.empty(size, np.uint32)
    luck = np.empty(size, np.uint32)
    for node in range(size):
        random_words(seed, node * len(words), words)
        luck[node] = bits[width]
        count = 0
        for k in range(width):
            other = min(neighbours[node, k], np.uint32(node))
            bonded[count] = other
            count += (other != node) & (on[other] == on[node]) & (bits[k] < chance)
        root = parent[node] = np.uint32(node)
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
            states[node] = unit_float(luck[node]) * (1 + math.exp(-total[node])) < 1
        else:
            states[node] = states[parent[node]]
    return states

"""Compiled kernels against their plain forms. TFCE's is in test_spatial.py, and twin REML's in test_twins.py."""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from bsha_cli.stats.sampler.ising import Ising, Spins, new_seed
from bsha_cli.stats.sampler.mixture import _move
from bsha_cli.stats.spatial.graph import Graph, lattice_edges
from tests.reference import kernels


@pytest.mark.parametrize("seed", range(3))
def test_the_ising_sweep(seed):
    rng = np.random.default_rng(seed)
    edges = lattice_edges(voxels := np.argwhere(rng.random((5, 5, 4)) < 0.8))
    graph, adjacency = Graph.from_edges(edges, len(voxels)), np.zeros((len(voxels),) * 2)
    adjacency[tuple(edges.T)] = 1
    nodes = np.argsort(graph.colours, kind="stable")
    start, field = rng.random(len(nodes)) < 0.5, rng.normal(size=len(nodes)).astype(np.float32)
    spins = Spins(Ising.on(graph, -0.3, 0.5, nodes), start)
    spins.sweep(field, 5, np.random.default_rng(9))
    linked, kernel_seed = (adjacency + adjacency.T)[np.ix_(nodes, nodes)], new_seed(np.random.default_rng(9))
    plain = kernels.ising_sweeps(start, linked, spins.prior.runs, -0.3, 0.5, field, 5, kernel_seed)
    assert spins.on.tolist() == plain.tolist() != start.tolist()


@pytest.mark.parametrize("seed", range(3))
def test_the_mixture_moves(seed):
    rng, position = np.random.default_rng(seed), np.linspace(0.05, 1, 20)
    table = np.exp(-np.square(position[:, None] - rng.choice([0.3, 0.7], 60)) / 0.1).astype(np.float32)
    active, base = (rng.random(60) < 0.7).astype(np.uint8), rng.dirichlet(np.full(20, 5))
    atoms, weights, draws = np.array([2, 9, 17, 12]), np.array([0.4, 0.3, 0.2, 0.1]), rng.random((150, 7))
    plain = kernels.mixture_moves(table[:, active > 0].astype(float), atoms, weights, 1.7, base, position, draws)
    mixed = (weights @ table[atoms]).astype(np.float32)
    _move((table, active, mixed), atoms, weights, 1.7, (base, position), draws)
    assert atoms.tolist() == plain[0].tolist() != [2, 9, 17, 12]
    assert weights == pytest.approx(plain[1]) and mixed == pytest.approx(weights @ table[atoms], rel=1e-3)


def test_a_cached_kernel_sees_a_constant_change_in_another_file():
    source = "from bsha_cli.stats.kernels import kernel\nfrom constant import X\n@kernel\ndef f():\n    return X\n"
    Path("user.py").write_text(source + "print(f())")
    for value in ("1.5", "2.25"):
        Path("constant.py").write_text(f"X = {value}")
        done = subprocess.run(
            [sys.executable, "user.py"], capture_output=True, env=os.environ | {"NUMBA_CACHE_DIR": "."}
        )
        assert done.stdout.decode().strip() == value
    assert list(Path("bsha").rglob("*.nbc"))

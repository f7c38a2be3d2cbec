"""The screen, which keeps the Ising prior from mistaking a bump of smooth noise for many witnesses.

A permutation test finds voxels at a family-wise 5%. Only the pilot's clusters that hold such a voxel, grown
by one voxel, may be active. So where nothing is heritable, at most 5% of studies select anything.
"""

from dataclasses import dataclass

import numpy as np

from bsha_cli.common.arrays import Array
from bsha_cli.runtime import Progress, pmap
from bsha_cli.stats.permutation import null_maps
from bsha_cli.stats.spatial.graph import Graph
from bsha_cli.stats.spatial.tfce import max_tfce, tfce
from bsha_cli.stats.study import Permutations

LEVEL = 0.05


@dataclass(frozen=True)
class ScreenTest:
    """The TFCE score that is significant when passed, and the family-wise p of the best voxel."""

    critical: float
    p: float
    permutations: int

    @property
    def passed(self) -> bool:
        return self.p <= LEVEL


def enhanced_scores(study: Permutations, graph: Graph) -> Array:
    return tfce(study.scores([None])[0], graph)


def screen_test(study: Permutations, graph: Graph, permutations: int, seed: int) -> ScreenTest:
    """Stops as soon as so many permutations beat the data that the rest could not make it significant."""
    best = enhanced_scores(study, graph).max()
    allowed = int(LEVEL * (permutations + 1)) - 1
    maxima = np.empty(0)
    with Progress("Screen", permutations) as progress:
        for maps in null_maps(study, seed, permutations, size=40):
            maxima = np.append(maxima, pmap(lambda z: max_tfce(z, graph), maps))
            progress.advance(len(maps))
            if (beaten := int(np.sum(maxima >= best))) > allowed:
                break
    return ScreenTest(float(np.sort(maxima)[::-1][allowed]), (beaten + 1) / (len(maxima) + 1), len(maxima))


def allowed_voxels(active: Array, significant: Array, graph: Graph) -> Array:
    """The clusters of `active` that hold a `significant` voxel, grown by one voxel."""
    voxels, cluster = graph.clusters(active)
    kept = np.zeros(graph.size, bool)
    kept[voxels] = np.isin(cluster, cluster[significant[voxels]])
    return graph.grow(kept)

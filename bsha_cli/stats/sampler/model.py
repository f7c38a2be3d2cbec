"""The evidence and the priors, laid out for the chains that share them."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from bsha_cli.common.arrays import Array, Arrays, blocks
from bsha_cli.declarations.settings import SamplerSettings
from bsha_cli.stats.evidence import Evidence
from bsha_cli.stats.kernels import kernel
from bsha_cli.stats.sampler.ising import Ising
from bsha_cli.stats.spatial.anatomy import Anatomy

# Likelihoods are kept above exp(-FLOOR) of the voxel's best, so that float32 mixtures never underflow.
FLOOR = 50.0


@dataclass(frozen=True)
class Support:
    """The `voxels` that may be active, by region and colour, and the Ising priors on them and on the regions."""

    voxels: Array
    region_starts: Array
    voxel_prior: Ising
    region_prior: Ising

    @classmethod
    def of(cls, allowed: Array, anatomy: Anatomy, settings: SamplerSettings) -> Self:
        voxels = np.flatnonzero(allowed)
        voxels = voxels[np.lexsort((anatomy.graph_within_regions.colours[voxels], anatomy.region[voxels]))]
        return cls(
            voxels,
            np.searchsorted(anatomy.region[voxels], np.arange(anatomy.n_regions + 1)),
            Ising.on(anatomy.graph_within_regions, settings.mu2, settings.phi2 * settings.ising, voxels),
            Ising.on(anatomy.region_graph, settings.mu1, settings.phi1 * settings.ising),
        )

    @cached_property
    def region_sizes(self) -> Array:
        return np.diff(self.region_starts)

    @cached_property
    def image_order(self) -> Array:
        return np.argsort(self.voxels).astype(np.uint32)

    def by_voxel(self, of_regions: Array) -> Array:
        return np.repeat(of_regions, self.region_sizes)

    def any_by_region(self, flags: Array) -> Array:
        found = np.logical_or.reduceat(np.append(flags.view(bool), False), self.region_starts[:-1])
        return found & (self.region_sizes > 0)


@dataclass(frozen=True)
class Model:
    """`table` (G, V) holds likelihoods to the power `weight`, each voxel's relative to its `peak`.

    `evidence` is the whole image's, which the models for all the weights share.
    """

    support: Support
    settings: SamplerSettings
    evidence: Evidence
    weight: float
    peak: Array
    table: Array
    base: Array
    # Tempered log Bayes factors under each place's own weights. They are half the prior, and all of it on `ground`.
    local: Array | None = None
    ground: Array | None = None

    @classmethod
    def of(cls, evidence: Evidence, weight: float, support: Support, settings: SamplerSettings) -> Self:
        points = evidence.table.shape[1]
        table, peak = np.empty((points, len(support.voxels)), np.float32), np.empty(len(support.voxels), np.float32)
        for block in blocks(len(peak), 2**17 // points):  # pieces that stay in the cache
            piece = np.multiply(evidence.table[support.voxels[block]].T, np.float32(weight), order="C")
            peak[block] = piece.max(axis=0)
            piece -= peak[block]
            np.exp(np.maximum(piece, np.float32(-FLOOR), out=piece), out=table[:, block])
        return cls(support, settings, evidence, weight, peak, table, np.maximum(evidence.base, 1e-300))

    def sum_logs(self, chosen: Array, labels: Array, wanted: Array) -> Array:
        """(labels, G): the logs of `table`, summed over the `chosen` voxels of each label that is `wanted`."""
        sums, voxels = np.zeros((len(wanted), len(self.base))), (self.support.voxels, self.support.image_order)
        members = (chosen.view(np.uint8), labels, wanted)
        _sum_logs(self.evidence.table, voxels, np.float32(self.weight), self.peak, members, sums)
        return sums

    def loglik(self, chosen: Array) -> Array:
        """(G,) for the `chosen` voxels together, relative to their peaks."""
        return self.sum_logs(chosen, np.zeros(len(chosen), np.uint16), np.ones(1, bool))[0]

    def total_h2(self, atoms: Array, counts: Array, labels: Array, active: Array) -> float:
        """The sum of h² over the active voxels."""
        values = self.evidence.levels[self.evidence.level[atoms]]
        if self.evidence.unit is None:
            return float(values @ counts)
        return float(np.minimum(values[labels] * self.evidence.unit[self.support.voxels], 1) @ active)


@kernel
def _sum_logs(untempered: Array, places: Arrays, weight: np.float32, peak: Array, members: Arrays, sums: Array) -> None:
    (voxels, order), (chosen, labels, wanted), floor = places, members, np.float32(-FLOOR)
    for v in order:  # the table is read far faster from end to end
        if chosen[v] & wanted[labels[v]]:
            row, into, top = untempered[voxels[v]], sums[labels[v]], peak[v]
            for g in range(len(row)):
                value = weight * row[g] - top
                into[g] += value if value > floor else floor  # max would not vectorise

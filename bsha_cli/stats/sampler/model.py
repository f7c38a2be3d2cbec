"""The evidence and the priors, laid out for the chains that share them."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from bsha_cli.arrays import Array, blocks
from bsha_cli.settings import SamplerSettings
from bsha_cli.stats.evidence import Evidence
from bsha_cli.stats.sampler.ising import Ising
from bsha_cli.stats.spatial.anatomy import Anatomy

# Likelihoods are kept above exp(-FLOOR) of the voxel's best, so that float32 mixtures never underflow.
FLOOR = 50.0


@dataclass(frozen=True)
class Support:
    """The `voxels` that may be active, sorted by region, and the Ising priors on them and on the regions."""

    voxels: Array
    region_starts: Array
    voxel_prior: Ising
    region_prior: Ising

    @classmethod
    def of(cls, allowed: Array, anatomy: Anatomy, settings: SamplerSettings) -> Self:
        voxels = np.flatnonzero(allowed)
        voxels = voxels[np.argsort(anatomy.region[voxels], kind="stable")]
        return cls(
            voxels,
            np.searchsorted(anatomy.region[voxels], np.arange(anatomy.n_regions + 1)),
            Ising.on(anatomy.graph_within_regions, settings.mu2, settings.phi2 * settings.ising, voxels),
            Ising.on(anatomy.region_graph, settings.mu1, settings.phi1 * settings.ising),
        )

    @cached_property
    def region_sizes(self) -> Array:
        return np.diff(self.region_starts)

    def by_voxel(self, of_regions: Array) -> Array:
        return np.repeat(of_regions, self.region_sizes)

    def any_by_region(self, flags: Array) -> Array:
        found = np.logical_or.reduceat(np.append(flags.view(bool), False), self.region_starts[:-1])
        return found & (self.region_sizes > 0)


@dataclass(frozen=True)
class Model:
    """Tempered evidence, each voxel's relative to its `peak`: as logs (V, G) and as likelihoods (G, V)."""

    support: Support
    settings: SamplerSettings
    peak: Array
    log_table: Array
    table: Array
    base: Array
    level: Array
    levels: Array
    unit: Array | None

    @classmethod
    def of(cls, evidence: Evidence, weight: float, support: Support, settings: SamplerSettings) -> Self:
        log_table = evidence.table[support.voxels]
        table, peak = np.empty(log_table.shape[::-1], np.float32), np.empty(len(log_table), np.float32)
        for block in blocks(len(peak), 2048):  # pieces that stay in the cache
            piece = log_table[block]
            piece *= np.float32(weight)
            peak[block] = np.ascontiguousarray(piece.T).max(axis=0)
            piece -= peak[block, None]
            table[:, block] = np.exp(np.maximum(piece, np.float32(-FLOOR), out=piece)).T
        unit = None if evidence.unit is None else evidence.unit[support.voxels]
        base = np.maximum(evidence.base, 1e-300)
        level, levels = evidence.level, evidence.levels
        return cls(support, settings, peak, log_table, table, base, level, levels, unit)

    def total_h2(self, atoms: Array, counts: Array, labels: Array, active: Array) -> float:
        """The sum of h² over the active voxels."""
        values = self.levels[self.level[atoms]]
        if self.unit is None:
            return float(values @ counts)
        return float(np.minimum(values[labels] * self.unit, 1) @ active)

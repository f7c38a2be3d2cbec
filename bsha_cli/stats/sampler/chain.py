"""One Markov chain. A round is `SWEEPS` sweeps of the voxels, then one update of everything else."""

from dataclasses import asdict, dataclass, replace
from typing import Any, Self

import numpy as np

from bsha_cli.common.arrays import Array
from bsha_cli.runtime import cached
from bsha_cli.stats.kernels import kernel
from bsha_cli.stats.sampler.ising import Spins
from bsha_cli.stats.sampler.mixture import Mixture
from bsha_cli.stats.sampler.model import Model

SWEEPS = 10
# The first three are the paper's convergence monitors.
TRACED = ("mean_h2", "n_active", "log_posterior", "alpha", "n_components")
_ANNEALING_STEPS = 7
_NO_TALLY = np.empty((0, 0), np.float32)


@dataclass
class Record:
    """What a chain has seen: its `trace` (rounds, TRACED), and sums over those rounds.

    `tally` (levels, V) sums each voxel's probability of each level, and `region_tally` counts the rounds in
    which a region had an active voxel.
    """

    tally: Array
    region_tally: Array
    trace: Array


class Chain:
    """A voxel is active (γ = 1) where its own indicator u and its region's indicator c are both on."""

    def __init__(self, model: Model, u: Array, c: Array, mixture: Mixture, rng: np.random.Generator) -> None:
        self.model, self.rng = model, rng
        self.voxels = Spins(model.support.voxel_prior, u)
        self.regions = Spins(model.support.region_prior, np.logical_or(c, not model.settings.region_level))
        self.adopt(mixture)
        self._region_tally = np.zeros(len(c), np.int64)
        self._trace: list[list[float]] = []

    def adopt(self, mixture: Mixture) -> None:
        """Go on from a copy of `mixture`."""
        self.mixture = replace(mixture, atoms=mixture.atoms.copy(), weights=mixture.weights.copy())
        self._mixed, self.log_factor = self.mixture.likelihood(self.model)

    @cached
    def _tally(self) -> Array:
        return np.zeros((len(self.model.evidence.levels), len(self.voxels.on)), np.float32)

    @property
    def active(self) -> Array:
        return self.voxels.on & self.model.support.by_voxel(self.regions.on)

    @property
    def record(self) -> Record:
        return Record(self._tally, self._region_tally, np.reshape(self._trace, (-1, len(TRACED))))

    def state(self) -> dict[str, Any]:
        """Everything that `resumed` needs to go on exactly as this chain would."""
        return {
            "u": self.voxels.on,
            "c": self.regions.on,
            "mixture": asdict(self.mixture),
            "rng": self.rng.bit_generator.state,
            "record": vars(self.record),
        }

    @classmethod
    def resumed(cls, model: Model, state: dict[str, Any]) -> Self:
        rng = np.random.default_rng()
        rng.bit_generator.state = state["rng"]
        chain = cls(model, state["u"], state["c"], Mixture(**state["mixture"]), rng)
        record = Record(**state["record"])
        chain._tally, chain._region_tally = record.tally, record.region_tally
        chain._trace = record.trace.tolist()
        return chain

    def _field(self, strength: Array) -> Array:
        """What the data say to each u, with each region's data counted at its `strength`."""
        return self.log_factor * self.model.support.by_voxel(strength.astype(np.float32))

    def _region_evidence(self) -> Array:
        """Each region's log Bayes factor for c = 1, given u."""
        sums = np.empty(len(self.regions.on), np.float32)
        _sum_by_region(self.log_factor, self.voxels.on, self.model.support.region_starts, sums)
        return sums

    def log_posterior(self) -> float:
        """Of the indicators given the mixture, less that of all off."""
        likelihood = float(np.sum(self._region_evidence() * self.regions.on, dtype=np.float64))
        return likelihood + self.voxels.log_prior() + self.regions.log_prior()

    def log_mass(self) -> float:
        """A rough log posterior mass of the mode that the chain is in."""
        return self.log_posterior() + self.voxels.entropy(self._field(self.regions.on))

    def update_indicators(self, flip_patches: bool = False, switch_regions: bool = False) -> None:
        """Steps 5 and 6, with the labels summed out, and if asked the moves that change many at once."""
        field = self._field(self.regions.on)
        if flip_patches:
            self.voxels.flip_patches(field, self.rng)
        self.voxels.sweep(field, SWEEPS, self.rng)
        if self.model.settings.region_level:
            evidence = self._region_evidence()
            self.regions.sweep(evidence, 1, self.rng)
            if flip_patches:
                self.regions.flip_patches(evidence, self.rng)
            if switch_regions:
                self._switch_regions()

    def _switch_regions(self) -> None:
        """Propose to switch each region, letting its voxels adapt while its data fade in or out.

        Under c = 0 the voxels follow their prior, so step 5 alone would judge a region by a random pattern
        and miss its patch. Here the work done along the way takes the place of the Bayes factor, as in
        nonequilibrium candidate Monte Carlo. The sweeps alternate in direction, so the path is reversible.
        """
        u, c = self.voxels.on.copy(), self.regions.on.copy()
        evidence = self._region_evidence()
        for step in range(1, _ANNEALING_STEPS):
            strength = np.abs(c - step / _ANNEALING_STEPS)
            self.voxels.sweep(self._field(strength), 1, self.rng, backwards=step % 2 == 0)
            evidence += self._region_evidence()
        self.regions.sweep(evidence / np.float32(_ANNEALING_STEPS), 1, self.rng)
        self.voxels.set(np.where(self.model.support.by_voxel(self.regions.on != c), self.voxels.on, u))

    def update_mixture(self, moves: int, record: bool = False) -> None:
        """Steps 2 to 4, after `moves` Metropolis moves. With `record`, the round is also recorded."""
        model, mixture, active = self.model, self.mixture, self.active
        learn = model.settings.dirichlet
        if not (record or learn):
            return
        log_posterior = self.log_posterior() if record else 0.0
        if learn:
            mixture.move(model, active, self._mixed, moves, self.rng)
        labels = mixture.label(model, active, self._mixed, self._tally if record else _NO_TALLY, self.rng)
        members = mixture.members(model, active, labels)
        if record:
            self._region_tally += model.support.any_by_region(active)
            count = members.counts.sum()
            total = model.total_h2(mixture.atoms, members.counts, labels, active)
            occupied = int(np.count_nonzero(members.counts))
            self._trace.append([total / max(count, 1), count, log_posterior, mixture.alpha, occupied])
        if learn:
            mixture.update(model, members, self.rng)
            self._mixed, self.log_factor = mixture.likelihood(model)


@kernel
def _sum_by_region(values: Array, on: Array, starts: Array, sums: Array) -> None:
    for region in range(len(sums)):
        total = np.float32(0)
        for v in range(np.uint32(starts[region]), np.uint32(starts[region + 1])):
            total += values[v] * np.float32(on[v])
        sums[region] = total

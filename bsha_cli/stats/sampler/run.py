"""The whole of BSHA: plan, run the chains, and pool them."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass
from functools import cached_property

import numpy as np

from bsha_cli.arrays import Array
from bsha_cli.parallel import pmap, stop_if_cancelled
from bsha_cli.progress import Checkpoints, Progress
from bsha_cli.settings import SamplerSettings
from bsha_cli.stats.evidence import Evidence
from bsha_cli.stats.sampler.chain import SWEEPS, TRACED, Chain, Record
from bsha_cli.stats.sampler.model import Model, Support
from bsha_cli.stats.sampler.plan import Plan, Planner
from bsha_cli.stats.sampler.summary import summarise
from bsha_cli.stats.spatial.anatomy import Anatomy
from bsha_cli.stats.streams import Stream, stream
from bsha_cli.stats.study import Study
from bsha_cli.stats.unrelated.published import PublishedEvidence
from bsha_cli.stats.unrelated.study import UnrelatedStudy

_MOVES = 4
_ROUNDS_BETWEEN_LARGE_MOVES = 8


@dataclass(frozen=True)
class Posterior:
    """`maps` for every voxel, each region's probability of an active voxel, and (chains, rounds, TRACED)."""

    maps: dict[str, Array]
    region_probability: Array
    traces: Array


@dataclass(frozen=True)
class Sampler:
    """`variances` are the voxels' own, which only the model as published needs."""

    study: Study
    anatomy: Anatomy
    settings: SamplerSettings
    variances: Array | None = None
    checkpoints: Checkpoints = Checkpoints()

    @cached_property
    def _published(self) -> PublishedEvidence:
        assert isinstance(self.study, UnrelatedStudy) and self.variances is not None
        return PublishedEvidence(self.study, self.variances, self.settings)

    @cached_property
    def _evidence(self) -> Evidence:
        return self._published.evidence if self.settings.as_published else self.study.evidence()

    def plan(self) -> Plan:
        if saved := self.checkpoints.load("plan"):
            return Plan.from_tree(saved)
        plan = Planner(self.anatomy, self.settings).plan(self.study, self._evidence)
        if self.checkpoints.due("plan"):
            self.checkpoints.save("plan", asdict(plan))
        return plan

    def run_chains(self, plan: Plan, numbers: Sequence[int]) -> list[Record]:
        """The records of these chains; none where the screen allows nothing."""
        if plan.pilot is None or not numbers:
            return []
        support = Support.of(plan.allowed, self.anatomy, self.settings)
        model = Model.of(self._evidence, plan.weight, support, self.settings)
        with Progress("Sampling", len(numbers) * self.settings.iterations) as progress:
            return pmap(lambda number: self._run_chain(model, plan, number, progress), numbers)

    def _start_chain(self, model: Model, plan: Plan, number: int) -> Chain:
        assert plan.pilot is not None
        rng, start = stream(self.settings.seed, Stream.CHAIN, number), self.settings.start
        share = {"off": 0.0, "on": 1.0, "random": 0.5}[
            ("random", "off", "on")[number % 3] if start == "mixed" else start
        ]
        u, c = (rng.random(size) < share for size in (len(model.peak), self.anatomy.n_regions))
        return Chain(model, u, c, plan.pilot.mixture, rng)

    def _run_chain(self, model: Model, plan: Plan, number: int, progress: Progress) -> Record:
        name = f"chain{number}"
        saved = self.checkpoints.load(name)
        chain = Chain.resumed(model, saved) if saved else self._start_chain(model, plan, number)
        first = saved["rounds"] if saved else 0
        progress.advance(first * SWEEPS)
        burn_in = -(-self.settings.burn_in // SWEEPS)
        # The pilot's mixture is held at first, so that the indicators forget their start before they shape it.
        held = min(burn_in // 8, 25)
        for done in range(first, burn_in + (self.settings.iterations - self.settings.burn_in) // SWEEPS):
            stop_if_cancelled()
            phase = done % _ROUNDS_BETWEEN_LARGE_MOVES
            chain.update_indicators(done < held or phase == 0, done < held or phase == 4)
            if done >= held:
                chain.update_mixture(_MOVES, record=done >= burn_in)
            progress.advance(SWEEPS)
            if self.checkpoints.due(name):
                self.checkpoints.save(name, {**chain.state(), "rounds": done + 1})
        return chain.record

    def pool(self, plan: Plan, records: Sequence[Record]) -> Posterior:
        """The posterior from all the chains, in order."""
        levels = self._evidence.levels
        mass = np.zeros((len(levels), self.study.n_voxels), np.float32)
        regions = np.zeros(self.anatomy.n_regions)
        traces = np.empty((0, 0, len(TRACED)))
        if records:
            traces = np.stack([record.trace for record in records])
            rounds = traces.shape[0] * traces.shape[1]
            voxels = Support.of(plan.allowed, self.anatomy, self.settings).voxels
            mass[:, voxels] = sum(record.tally for record in records) / np.float32(rounds)
            regions = sum(record.region_tally for record in records) / np.float64(rounds)
        if self.settings.as_published:
            maps = summarise(*self._published.mass_of_h2(mass))
        else:
            # Posterior quantiles are too narrow under smooth noise, and [0, 0] outside the screen.
            maps = summarise(mass, levels)
            lower, upper = self.study.curves().interval()
            maps["h2_lower"], maps["h2_upper"] = np.minimum(lower, maps["h2"]), np.maximum(upper, maps["h2"])
        return Posterior({**maps, "screen": plan.allowed}, regions, traces)

    def run(self) -> tuple[Plan, Posterior]:
        plan = self.plan()
        return plan, self.pool(plan, self.run_chains(plan, range(self.settings.chains)))

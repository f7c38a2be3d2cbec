"""The whole of BSHA: plan, run the chains, and pool them."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass, field, replace
from functools import cached_property

import numpy as np

from bsha_cli.common.arrays import Array
from bsha_cli.declarations.settings import SamplerSettings
from bsha_cli.runtime import Checkpoints, Progress, pmap, stop_if_cancelled
from bsha_cli.stats.evidence import Evidence, Parameters
from bsha_cli.stats.sampler.chain import SWEEPS, TRACED, Chain, Record
from bsha_cli.stats.sampler.model import Model, Support
from bsha_cli.stats.sampler.plan import Plan, Planner
from bsha_cli.stats.sampler.summary import summarise
from bsha_cli.stats.spatial.anatomy import Anatomy
from bsha_cli.stats.streams import Stream, stream
from bsha_cli.stats.study import Study

_MOVES = 4
_ROUNDS_BETWEEN_LARGE_MOVES = 8


@dataclass(frozen=True)
class Frame:
    """What pooling needs besides the chains: the `levels` of h², and each voxel's own (2, V) `intervals`."""

    levels: Array
    intervals: Array | None
    n_regions: int


@dataclass(frozen=True)
class Posterior:
    """`maps` for every voxel, each region's probability of an active voxel, and (chains, rounds, TRACED)."""

    maps: dict[str, Array]
    region_probability: Array
    traces: Array


@dataclass(frozen=True)
class Sampler:
    """Its mixture is on h², or else on the `published` parameters."""

    study: Study
    anatomy: Anatomy
    settings: SamplerSettings
    published: Parameters | None = None
    checkpoints: Checkpoints = field(default_factory=Checkpoints)

    @cached_property
    def _evidence(self) -> Evidence:
        return self.published.evidence if self.published else self.study.evidence()

    def plan(self) -> Plan:
        planner = Planner(self.anatomy, self.settings)
        tree = self.checkpoints.keep("plan", lambda: asdict(planner.plan(self.study, self._evidence)))
        return Plan.from_tree(tree)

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
        held = min(burn_in // 8, 12)
        for done in range(first, burn_in + (self.settings.iterations - self.settings.burn_in) // SWEEPS):
            stop_if_cancelled()
            phase = done % _ROUNDS_BETWEEN_LARGE_MOVES
            chain.update_indicators(done < held or phase == 0, done < held or phase == 4)
            if done >= held:
                chain.update_mixture(_MOVES, record=done >= burn_in)
            progress.advance(SWEEPS)
            if self.checkpoints.due(name):
                self.checkpoints.save(name, {**chain.state(), "rounds": done + 1})
        return self._as_h2(chain.record, model.support)

    def _as_h2(self, record: Record, support: Support) -> Record:
        """`record` with its tally over levels of h², and its voxels in the image's order."""
        tally = record.tally[:, support.image_order]
        return replace(record, tally=self.published.mass_of_h2(tally) if self.published else tally)

    def frame(self) -> Frame:
        if self.published:
            return Frame(self.published.h2, None, self.anatomy.n_regions)
        return Frame(self._evidence.levels, np.stack(self.study.curves().interval()), self.anatomy.n_regions)

    def run(self) -> tuple[Plan, Posterior]:
        plan = self.plan()
        return plan, pool(self.frame(), plan.allowed, self.run_chains(plan, range(self.settings.chains)))


def pool(frame: Frame, allowed: Array, records: Sequence[Record]) -> Posterior:
    """The posterior from the records of all the chains, in order."""
    mass = np.zeros((len(frame.levels), len(allowed)), np.float32)
    regions, traces = np.zeros(frame.n_regions), np.empty((0, 0, len(TRACED)))
    if records:
        traces = np.stack([record.trace for record in records])
        rounds = traces.shape[0] * traces.shape[1]
        mass[:, allowed] = sum(record.tally for record in records) / np.float32(rounds)
        regions += sum(record.region_tally for record in records) / rounds
    maps = summarise(mass, frame.levels)
    if frame.intervals is not None:
        # Posterior quantiles are too narrow under smooth noise, and [0, 0] outside the screen.
        lower, upper = frame.intervals
        maps["h2_lower"], maps["h2_upper"] = np.minimum(lower, maps["h2"]), np.maximum(upper, maps["h2"])
    return Posterior({**maps, "screen": allowed}, regions, traces)

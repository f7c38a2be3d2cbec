"""The whole of BSHA: plan, run the chains, and pool them."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass, field, replace
from functools import cached_property

import numpy as np

from bsha_cli.common.arrays import Array
from bsha_cli.declarations.settings import SamplerSettings
from bsha_cli.runtime import Checkpoints, Progress, pmap, stop_if_cancelled
from bsha_cli.stats.evidence import Evidence, Parameters
from bsha_cli.stats.pooling.inference import WIDEST_FOR_INTERVALS, pooled_interval
from bsha_cli.stats.pooling.scales import WIDTHS, Scales, noise_maps
from bsha_cli.stats.sampler.chain import SWEEPS, TRACED, Chain, Record
from bsha_cli.stats.sampler.levels import Levels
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
    """What pooling needs besides the chains: the `levels` of h², and the (2, V) `intervals`.

    `reml` is given where the grid is coarser than the likelihood, and is then an active voxel's h². The map is
    the posterior `median`, or else the mean, which errs less and keeps a region's level.
    """

    levels: Array
    intervals: Array | None
    n_regions: int
    reml: Array | None = None
    median: bool = True


@dataclass(frozen=True)
class Posterior:
    """`maps` for every voxel, each region's probability of an active voxel, and (chains, rounds, TRACED).

    `disagreement` is how far the worst chain's map lies from the pooled one, as a share of that map's size.
    """

    maps: dict[str, Array]
    region_probability: Array
    traces: Array
    disagreement: float


@dataclass(frozen=True)
class Sampler:
    """Its mixture is on h², or else on the `published` parameters."""

    study: Study
    anatomy: Anatomy
    settings: SamplerSettings
    published: Parameters | None = None
    checkpoints: Checkpoints = field(default_factory=Checkpoints)

    @cached_property
    def evidence(self) -> Evidence:
        return self.published.evidence if self.published else self.study.evidence()

    @cached_property
    def planner(self) -> Planner:
        return Planner(self.anatomy, self.settings, noise_maps(self.study, self.settings.seed))

    def plan(self) -> Plan:
        tree = self.checkpoints.keep("plan", lambda: asdict(self.planner.plan(self.study, self.evidence)))
        return Plan.from_tree(tree)

    def run_chains(self, plan: Plan, numbers: Sequence[int]) -> list[Record]:
        """The records of these chains; none where the screen allows nothing."""
        if not (plan.allowed.any() and numbers):
            return []
        support = Support.of(plan.allowed, self.anatomy, self.settings)
        model = Model.of(self.evidence, plan.weight, support, self.settings)
        levels = None
        if plan.worth is not None and plan.ground is not None and plan.pilot:
            levels = Levels.of(self.evidence, self.anatomy, plan.allowed, plan.worth)
            local = levels.log_factors((plan.ground | (plan.pilot.h2 > 0))[plan.allowed]) * np.float32(plan.weight)
            model = replace(
                model, local=local[np.searchsorted(levels.voxels, support.voxels)], ground=plan.ground[support.voxels]
            )

        def run(number: int) -> Record:
            record = self._run_chain(model, plan, number, progress)
            if levels:
                rng, rounds = stream(self.settings.seed, Stream.PIECES, number), len(record.trace)
                record.tally = levels.mass(record.tally.sum(axis=0) / rounds, rng) * rounds
            return record

        with Progress("Sampling", len(numbers) * self.settings.iterations) as progress:
            return pmap(run, numbers)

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
            if done >= held and (model.local is None or (done - burn_in) % 2 == 0):  # the mixture then matters less
                chain.update_mixture(_MOVES, record=done >= burn_in)
            progress.advance(SWEEPS)
            if self.checkpoints.due(name):
                self.checkpoints.save(name, {**chain.state(), "rounds": done + 1})
        return self._as_h2(chain.record, model.support)

    def _as_h2(self, record: Record, support: Support) -> Record:
        """`record` with its tally over levels of h², and its voxels in the image's order."""
        tally = record.tally[:, support.image_order]
        return replace(record, tally=self.published.mass_of_h2(tally) if self.published else tally)

    def frame_without_intervals(self, reml: Array) -> Frame:
        coarse = self.evidence.levels[1] > self.study.standard_error
        return Frame(self.evidence.levels, None, self.anatomy.n_regions, reml if coarse else None, median=False)

    def frame(self, plan: Plan) -> Frame:
        """Posterior quantiles would be too narrow under smooth noise, and [0, 0] outside the screen."""
        if self.published:
            return Frame(self.published.h2, None, self.anatomy.n_regions)
        reml = self.study.whole_reml()
        ends = np.array([reml["h2_lower"], reml["h2_upper"]])
        # On a sparse map, the pilot is too blurred to show what pooling would take from its patches.
        if plan.pilot and np.mean(plan.pilot.h2 > 0) > 0.5 and len(self.anatomy.edges):
            scales = Scales.of(self.planner.noise, self.anatomy, WIDTHS[: WIDEST_FOR_INTERVALS + 1])
            pooled = pooled_interval(self.study.moments()[:, 0], scales, ends, plan.pilot.h2)
            ends = np.array([pooled["h2_lower"], pooled["h2_upper"]])
        return replace(self.frame_without_intervals(reml["h2"]), intervals=ends)

    def run(self) -> tuple[Plan, Posterior]:
        plan = self.plan()
        return plan, pool(self.frame(plan), plan.allowed, self.run_chains(plan, range(self.settings.chains)))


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
    if frame.reml is not None:
        maps["h2_mean"] = maps["pip"] * frame.reml
    if not frame.median:
        maps["h2"], maps["h2_median"] = maps["h2_mean"], maps["h2"]
    if frame.intervals is not None:
        maps["h2_lower"], maps["h2_upper"] = frame.intervals
    return Posterior({**maps, "screen": allowed}, regions, traces, _disagreement(records, maps, allowed))


def _disagreement(records: Sequence[Record], maps: dict[str, Array], allowed: Array) -> float:
    """Of each chain's probabilities times the pooled level, in root mean squares; 0 where no chain selects any."""
    own = [record.tally.sum(axis=0) / len(record.trace) for record in records]
    if not any(np.any(each > 0.5) for each in own):
        return 0.0
    pip, mean = maps["pip"][allowed], maps["h2_mean"][allowed]
    gaps = [np.linalg.norm((each - pip) * mean / np.maximum(pip, 1e-6)) for each in own]
    return float(max(gaps) / np.linalg.norm(mean))

"""Which map to believe: each method's held-out likelihood, with its choices made without the held-out data."""

from dataclasses import asdict, dataclass, replace

import numpy as np

from bsha_cli.common.arrays import Array
from bsha_cli.declarations.settings import SamplerSettings
from bsha_cli.runtime import Checkpoints
from bsha_cli.stats.pooling.scales import noise_maps
from bsha_cli.stats.pooling.smooth import Pooling
from bsha_cli.stats.sampler.plan import Plan, Planner
from bsha_cli.stats.sampler.run import Sampler, pool
from bsha_cli.stats.spatial.anatomy import Anatomy
from bsha_cli.stats.study import FOLDS, Moments, Study

# The simplest first, so that a tie goes to it.
METHODS = ("none", "constant", "reml", "smooth", "bsha")
_NOISE_MAPS = 16  # enough for a map, though not for its tests
_FINE_GRID = 0.6  # standard errors; on such a grid, the curves' peaks are as good as REML
_CLEAR = 2.0  # standard errors by which a map must beat no heritability


def common_h2(study: Moments) -> float:
    """One value for the whole brain: the mean of the unclipped moments."""
    return float(study.constrain(study.moments().mean(axis=0, dtype=np.float64, keepdims=True))["h2"][0])


class Contest:
    """The folds share the noise's smoothness, the screen's null distribution and one search for BSHA's weight.

    A fold takes the weight that the other folds' scores choose, which spares a search inside each.
    """

    def __init__(self, study: Study, anatomy: Anatomy, seed: int, checkpoints: Checkpoints | None = None) -> None:
        short = SamplerSettings(chains=1, iterations=200, burn_in=100, seed=seed)
        self.sampler, noise = Sampler(study, anatomy, short), noise_maps(study, seed)
        self.planner = Planner(anatomy, short, noise, folds_searched=2)
        tree = (checkpoints or Checkpoints()).keep("plan", lambda: asdict(self.planner.search(study)))
        self.plan = Plan.from_tree(tree)
        self.pooling = Pooling.of(study, anatomy, seed, noise=noise[:_NOISE_MAPS]) if len(anatomy.edges) else None

    def maps(self, training: Study, fold: int) -> dict[str, Array]:
        """Each method's h². One short chain is enough for BSHA's, and a table has nothing to smooth."""
        sampler, curves = replace(self.sampler, study=training), training.curves()
        reml = curves.best() if curves.grid[1] < _FINE_GRID * training.standard_error else training.reml_h2()
        plan = self.planner.plan_of_fold(self.plan, training, sampler.evidence, fold)
        records = sampler.run_chains(plan, range(sampler.settings.chains))
        return {
            "none": np.zeros(training.n_voxels),
            "constant": np.full(training.n_voxels, common_h2(training)),
            "smooth": self.pooling.of_fold(training, FOLDS / (FOLDS - 1)).shares(quickly=True)["h2"]
            if self.pooling
            else reml,
            "bsha": pool(sampler.frame_without_intervals(reml), plan.allowed, records).maps["h2"],
            "reml": reml,
        }

    def scores(self, fold: int) -> Array:
        """The held-out log likelihood of each of `METHODS`, less that of no heritability."""
        training, held_out = self.sampler.study.hold_out(fold)
        maps = self.maps(training, fold)
        return np.array([held_out.score(maps[method]) for method in METHODS])


@dataclass(frozen=True)
class Verdict:
    """From (folds, METHODS) `scores`."""

    scores: Array

    def difference(self, method: str, baseline: str) -> tuple[float, float]:
        """How much better `method` predicts than `baseline`, and the standard error of that across folds."""
        gains = self.scores[:, METHODS.index(method)] - self.scores[:, METHODS.index(baseline)]
        return float(gains.sum()), float(gains.std(ddof=1) * np.sqrt(len(gains)))

    def beats(self, method: str, baseline: str) -> bool:
        gain, error = self.difference(method, baseline)
        return gain > _CLEAR * error

    @property
    def best(self) -> str:
        """The method that predicts best, provided that some map clearly beats no heritability."""
        if not any(self.beats(method, "none") for method in METHODS):
            return "none"
        return METHODS[int(self.scores.sum(axis=0).argmax())]

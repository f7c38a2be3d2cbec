"""Which map to believe: each method's held-out likelihood, with every choice made again inside each fold."""

from dataclasses import dataclass

import numpy as np

from bsha_cli.common.arrays import Array
from bsha_cli.declarations.settings import SamplerSettings
from bsha_cli.stats.sampler.run import Sampler
from bsha_cli.stats.smooth import Pooling
from bsha_cli.stats.spatial.anatomy import Anatomy
from bsha_cli.stats.study import Moments, Study

# The simplest first, so that a tie goes to it.
METHODS = ("none", "constant", "reml", "smooth", "bsha")
_CLEAR = 2.0  # standard errors by which a map must beat no heritability


def common_h2(study: Moments) -> float:
    """One value for the whole brain: the mean of the unclipped moments."""
    return float(study.constrain(study.moments().mean(axis=0, dtype=np.float64, keepdims=True))["h2"][0])


def fit_all(study: Study, anatomy: Anatomy, seed: int) -> dict[str, Array]:
    """Each method's map of h². Two short chains are enough for BSHA's, and a table has nothing to smooth."""
    short = SamplerSettings(chains=2, iterations=600, burn_in=200, seed=seed)
    reml = study.reml_h2()
    return {
        "none": np.zeros(study.n_voxels),
        "constant": np.full(study.n_voxels, common_h2(study)),
        "smooth": Pooling.of(study, anatomy, seed).h2() if len(anatomy.edges) else reml,
        "bsha": Sampler(study, anatomy, short).run()[1].maps["h2"],
        "reml": reml,
    }


def score_fold(study: Study, anatomy: Anatomy, fold: int, seed: int) -> Array:
    """The held-out log likelihood of each of `METHODS`, less that of no heritability."""
    training, held_out = study.hold_out(fold)
    maps = fit_all(training, anatomy, seed)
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

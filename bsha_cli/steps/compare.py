"""`bsha compare`: which map predicts held-out data best."""

from functools import partial
from pathlib import Path

import numpy as np

from bsha_cli.declarations.settings import CompareSettings, Runtime, SamplerSettings
from bsha_cli.designs import Outline
from bsha_cli.designs.projected import Projected, write_result
from bsha_cli.formats import PathLike, store
from bsha_cli.jobs import Job
from bsha_cli.runtime import log, track
from bsha_cli.stats.compare import METHODS, Contest, Verdict, common_h2
from bsha_cli.stats.study import FOLDS

_NAMES = {
    "none": "no heritability",
    "constant": "one value everywhere",
    "smooth": "the smooth map",
    "bsha": "the sparse BSHA map",
    "reml": "the REML map",
}
_COMMANDS = {"smooth": "bsha estimate --method smooth", "bsha": "bsha sample", "reml": "bsha estimate"}
_FEWEST_PEOPLE = 30


def compare(
    projected: PathLike, out: PathLike, settings: CompareSettings = CompareSettings(), *, runtime: Runtime = Runtime()
) -> Path:
    """Score no heritability, one common value, smoothing, BSHA and REML by five-fold held-out likelihood.

    Parameters
    ----------
    projected : The output of `bsha project`.
    out : The file to write, whose path is returned.
    settings : The flags of `bsha compare`, as the fields of `CompareSettings`.
    runtime : Threads, memory and the like, which do not change the result.

    Examples
    --------
    >>> api.compare("projected.h5", "comparison.h5")
    """
    with Job("compare", out, settings, runtime, projected=projected) as job:
        data = Projected.open(job)
        job.summary.update(method="comparison", selection="", best=None, scores=[])
        nothing = np.zeros(len(data.space), bool)
        if data.gaps.people < _FEWEST_PEOPLE:
            job.summary["finding"] = f"No map can be advised: holding people out needs {_FEWEST_PEOPLE} of them."
            write_result(job, data.space, {}, nothing)
            return job.out
        study = data.study(SamplerSettings().screen_permutations)
        contest = Contest(study, data.anatomy, settings.seed, job.checkpoints)

        def score(fold: int) -> store.Tree:
            return {"scores": contest.scores(fold)}

        folds = track(range(FOLDS), "Comparing", FOLDS)
        verdict = Verdict(np.array([job.checkpoints.keep(f"fold{f}", partial(score, f))["scores"] for f in folds]))
        job.summary.update(best=verdict.best, common_h2=common_h2(study))
        compared = [method for method in METHODS if method != "smooth" or len(data.space.edges)]
        job.summary["scores"] = [_row(verdict, method) for method in compared]
        for row in job.summary["scores"][1:]:
            log.info("Held-out log likelihood over no heritability: {gain:+,.1f} ± {se:,.1f} for {name}.".format(**row))
        job.summary["finding"] = _sentence(verdict, compared, job.summary["common_h2"])
        write_result(job, data.space, {}, nothing, fold_scores=verdict.scores)
    return job.out


def check(job: Job[CompareSettings], known: Outline) -> None:
    known.require_identifiable(shuffled=True)
    known.require_room(job, "evidence of folds")


def methods(_: store.Tree) -> str:
    return "Methods were compared by five-fold held-out likelihood."


def _row(verdict: Verdict, method: str) -> store.Tree:
    (gain, se), (behind, behind_se) = (verdict.difference(method, "none"), verdict.difference(verdict.best, method))
    return {
        "method": method,
        "name": _NAMES[method],
        "gain": gain,
        "se": se,
        "behind_best": behind,
        "behind_best_se": behind_se,
    }


def _sentence(verdict: Verdict, compared: list[str], common: float) -> str:
    best = verdict.best
    if best == "none":
        return "Report no map: none predicts held-out data clearly better than no heritability does."
    detail = f"h² = {common:.2f}" if best == "constant" else f"`{_COMMANDS[best]}`"
    close = [_NAMES[method] for method in compared if method not in ("none", best) and not verdict.beats(best, method)]
    rivals = f", though not clearly better than {' or '.join(close)}" if close else ""
    return f"Report {_NAMES[best]} ({detail}): it predicts held-out data best{rivals}."

"""`bsha estimate`: each voxel's h² by REML or another of the usual estimators."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from bsha_cli.common.arrays import Array, blocks
from bsha_cli.common.errors import InputError, UsageError
from bsha_cli.declarations.estimators import ESTIMATORS, TWINS, suited_to
from bsha_cli.declarations.settings import EstimateSettings, Runtime
from bsha_cli.designs import Outline, design_of
from bsha_cli.designs.projected import Projected, counted, write_result
from bsha_cli.estimators.regional import RegionalMeans
from bsha_cli.formats import PathLike, Space, store
from bsha_cli.jobs import Job
from bsha_cli.runtime import imap, track
from bsha_cli.stats.averages import added, share_of, weighted_sums
from bsha_cli.stats.pvalues import SIGNIFICANT, logp_fdr, logp_if_confirmed, logp_of_lrt, precision
from bsha_cli.stats.study import BLOCK, Study

_VALUES_IN_SEGMENT = 2**21


def estimate(
    projected: PathLike, out: PathLike, settings: EstimateSettings = EstimateSettings(), *, runtime: Runtime = Runtime()
) -> Path:
    """Estimate h² in every voxel, with tests and intervals where the method has them.

    Parameters
    ----------
    projected : The output of `bsha project`.
    out : The file to write, whose path is returned.
    settings : The flags of `bsha estimate`, as the fields of `EstimateSettings`.
    runtime : Threads, memory and the like, which do not change the result.

    Examples
    --------
    >>> api.estimate("projected.h5", "smooth.h5", api.EstimateSettings(method="smooth"))
    """
    with Job("estimate", out, settings, runtime, projected=projected) as job:
        data, estimator = Projected.open(job), ESTIMATORS[settings.method]
        study = data.study(in_memory=estimator.whole_image)
        job.summary.update(precision(study.standard_error, study.n_voxels))  # under this model, among these people
        if estimator.rests_on_moments and (cause := data.design.doubt_of_moments(data)):
            job.journal.caution(f"{estimator.label} rests on moments, which are unreliable with {cause}. Prefer REML.")
        weights = RegionalMeans(data.space).weights()
        if estimator.whole_image:
            piece = estimator.fit(study, data.anatomy, job) | {"sums": weighted_sums(study, weights)}
        else:
            piece = _voxelwise(job, data, study, weights)
        piece["n"] = study.people_at_voxels(data.gaps.count)[runtime.my_range(study.n_voxels)]
        data.finish(piece)
    return job.out


def check(job: Job[EstimateSettings], known: Outline) -> None:
    settings, estimator = job.settings, ESTIMATORS[job.settings.method]
    if known.design and estimator.name not in (suited := suited_to("", known.design.HAS)):
        raise UsageError(
            f"--method {estimator.name} is not for a study with {known.design.HAS}. Choose from {', '.join(suited)}."
        )
    for other in ESTIMATORS.values():
        if other is not estimator:
            settings.refuse_unused(*other.options, because=f"only the method {other.name} uses it")
    known.require_identifiable(settings.model == "ace")
    if estimator.whole_image:
        if job.runtime.part:
            raise UsageError(f"--method {estimator.name} needs the whole image, so it cannot go with --part.")
        if known.space and not len(known.space.edges):
            raise InputError("The study's traits have no neighbours to pool over. Use --method reml.")
        known.require_room(job, "folds")


def methods(facts: store.Tree) -> str:
    estimator, design = ESTIMATORS[facts["method"]], design_of(facts["design"])
    text = facts.get("description", estimator.description).format(**facts, source=estimator.citation or design.SOURCE)
    if design.HAS == TWINS:
        text += f" under the {facts['model'].upper()} model" + (", in twins only" if facts["twins_only"] else "")
    return f"Heritability was estimated by {text}, with the false discovery rate held at 5%."


def _voxelwise(job: Job[EstimateSettings], data: Projected, study: Study, weights: Any) -> store.Tree:
    """This part's maps, and its `sums` under the `weights`. Its voxels are read once, a segment at a time."""
    mine, piled, fit = job.runtime.my_range(study.n_voxels), data.record.piled, ESTIMATORS[job.settings.method].fit
    size = max(1, min(_VALUES_IN_SEGMENT // data.values.shape[1], len(mine) // 8) // BLOCK) * BLOCK

    def tested(block: slice) -> dict[str, Array]:
        maps = fit(study, block, job.settings)
        logp = logp_of_lrt(maps["lrt"]) if "lrt" in maps else maps["logp"]
        if piled[block].any():  # the few people who leave a pile could otherwise decide the test
            logp = np.where(piled[block], logp_if_confirmed(logp, study.robust_score(block)), logp)
        return maps | {"logp": logp}

    segments = blocks(mine.stop, size, mine.start)
    fits: list[store.Tree] = []

    def read_once(block: slice) -> tuple[store.Tree, tuple[Array, Array]]:
        return job.checkpoints.keep(f"voxels{block.start}", partial(tested, block)), share_of(study, weights, block)

    def shares() -> Iterator[tuple[Array, Array]]:
        for maps, share in track(imap(read_once, segments), "Estimating", len(segments)):
            fits.append(maps)
            yield share

    sums = added(shares(), weights.shape[0])
    return _joined(fits) | {"sums": sums}


def _joined(pieces: list[store.Tree]) -> dict[str, Array]:
    filled = [piece for piece in pieces if "h2" in piece]
    return {
        name: np.concatenate([piece[name] for piece in filled])
        for name in (filled[0] if filled else ())
        if name != "sums"
    }


def finish(job: Job[EstimateSettings], space: Space, pieces: list[store.Tree]) -> None:
    means, estimator, maps = RegionalMeans(space), ESTIMATORS[job.settings.method], _joined(pieces)
    if not (converged := np.isfinite(maps["h2"])).all():
        if not converged.any():
            raise InputError(f"{estimator.label} converged nowhere. Use --method nnls, which cannot fail.")
        job.journal.caution(
            f"{counted(~converged, space)} did not converge, and are left out of the maps and the mask."
        )
        space, maps = space.subset(converged), {name: values[converged] for name, values in maps.items()}
    if "logp" not in maps:  # in parts of format version 1
        maps["logp"] = logp_of_lrt(maps["lrt"])
    maps["logp_fdr"] = logp_fdr(maps["logp"])
    selected, mean = maps["logp_fdr"] >= SIGNIFICANT, float(maps["h2"].mean())
    finding = f"{estimator.label} finds {counted(selected, space)} heritable at an FDR of 5%"
    if len(space) == 1:
        finding += f"; h² is {mean:.2f}"
    finding += "."
    job.summary.update(method=estimator.name, selection="FDR of 5%", mean_h2=mean, finding=finding)
    write_result(job, space, maps, selected, **means.tell(job, pieces))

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
from bsha_cli.formats.records import ProjectedFile
from bsha_cli.jobs import Job
from bsha_cli.runtime import imap, pmap, track
from bsha_cli.stats.averages import added, share_of, weighted_sums
from bsha_cli.stats.pvalues import SIGNIFICANT, logp_fdr, logp_if_confirmed, logp_of_lrt
from bsha_cli.stats.reliability import corrected
from bsha_cli.stats.study import BLOCK, Study

_VALUES_IN_SEGMENT = 2**21
_VARIANCES = {"h2": "vg", "c2": "vc", "d2": "vd", "e2": "ve"}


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
        job.summary.update(study.precision())  # under this model, among these people
        if estimator.rests_on_moments and (cause := data.design.doubt_of_moments(data)):
            job.journal.caution(f"{estimator.label} rests on moments, which are unreliable with {cause}. Prefer REML.")
        weights, mine = RegionalMeans(data.space).weights(), runtime.my_range(study.n_voxels)
        if estimator.whole_image:
            maps, sums = estimator.fit(study, data.anatomy, job), weighted_sums(study, weights)
            maps |= _joined(pmap(study.descriptives, blocks(study.n_voxels, 4 * BLOCK)))
        else:
            maps, sums = _voxelwise(job, data, study, weights)
        maps = _with_units(maps, data.record, slice(mine.start, mine.stop)) if maps else {}
        maps["n"] = study.people_at_voxels(data.gaps.count)[mine]
        data.finish(maps | ({"sums": sums} if "a" in settings.model else {}))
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
    if settings.model in ("ade", "ce") and estimator.name != "reml":
        raise UsageError(f"--model {settings.model} needs --method reml.")
    known.require_identifiable(settings.model)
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
    intervals = " Single intervals were 95% profile-likelihood intervals." if estimator.name == "reml" else ""
    held = "with the false discovery rate held at 5% (Benjamini and Hochberg 1995)"
    share = "Heritability" if "a" in facts["model"] else "The share of common environment"
    return f"{share} was estimated by {text}, {held}.{intervals}"


def _voxelwise(
    job: Job[EstimateSettings], data: Projected, study: Study, weights: Any
) -> tuple[dict[str, Array], Array]:
    """This part's maps, and its sums under the `weights`. Its voxels are read once, a segment at a time."""
    mine, piled, fit = job.runtime.my_range(study.n_voxels), data.record.piled, ESTIMATORS[job.settings.method].fit
    size = max(1, min(_VALUES_IN_SEGMENT // data.values.shape[1], len(mine) // 8) // BLOCK) * BLOCK

    def tested(block: slice) -> dict[str, Array]:
        maps = fit(study, block, job.settings)
        logp = logp_of_lrt(maps["lrt"]) if "lrt" in maps else maps["logp"]
        if (
            piled[block].any() and "a" in job.settings.model
        ):  # the few people who leave a pile could otherwise decide the test
            logp = np.where(piled[block], logp_if_confirmed(logp, study.robust_score(block)), logp)
        return maps | {"logp": logp} | study.descriptives(block)

    segments = blocks(mine.stop, size, mine.start)
    fits: list[store.Tree] = []

    def read_once(block: slice) -> tuple[store.Tree, tuple[Array, Array]]:
        return job.checkpoints.keep(f"voxels{block.start}", partial(tested, block)), share_of(study, weights, block)

    def shares() -> Iterator[tuple[Array, Array]]:
        for maps, share in track(imap(read_once, segments), "Estimating", len(segments)):
            fits.append(maps)
            yield share

    sums = added(shares(), weights.shape[0])
    return _joined(fits), sums


def _joined(pieces: list[store.Tree]) -> dict[str, Array]:
    return {name: np.concatenate([piece[name] for piece in pieces]) for name in (pieces[0] if pieces else ())}


def _with_units(maps: dict[str, Array], record: ProjectedFile, voxels: slice) -> dict[str, Array]:
    """With each share as a variance in the data's units and, given second scans, as a share of the stable variance."""
    total, shares = maps.pop("variance", 1) * record.variances[voxels], {"e2": 1 - maps["h2"]} | maps
    maps |= {name: shares[share] * total for share, name in _VARIANCES.items() if share in shares}
    if record.reliability is not None and record.retested is not None:
        maps |= corrected(maps, record.reliability[voxels], record.retested[voxels])
    return maps


def finish(job: Job[EstimateSettings], space: Space, pieces: list[store.Tree]) -> None:
    filled = [{name: own for name, own in piece.items() if name != "sums"} for piece in pieces if "h2" in piece]
    means, estimator, maps = RegionalMeans(space), ESTIMATORS[job.settings.method], _joined(filled)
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
    share, label, what = (
        ("h2", "h²", "heritable") if "a" in job.settings.model else ("c2", "c²", "with shared environment")
    )
    finding = f"{estimator.label} finds {counted(selected, space)} {what} at an FDR of 5%"
    finding += f"; {label} is {maps[share][0]:.2f}." if len(space) == 1 else "."
    job.summary.update(method=estimator.name, selection="FDR of 5%", mean_h2=mean, finding=finding)
    tables = design_of(job.summary["design"])().interpret(job, space, maps) | means.tell(job, pieces)
    write_result(job, space, maps, selected, **tables)

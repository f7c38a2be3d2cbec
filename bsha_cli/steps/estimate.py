"""`bsha estimate`: each voxel's h² by REML or another of the usual estimators."""

from functools import partial
from pathlib import Path

import numpy as np

from bsha_cli.arrays import Array, blocks
from bsha_cli.errors import InputError, UsageError
from bsha_cli.formats import store
from bsha_cli.formats.files import PathLike
from bsha_cli.formats.space import Space
from bsha_cli.parallel import imap
from bsha_cli.progress import log, track
from bsha_cli.settings import EstimateSettings, Runtime
from bsha_cli.stats.pvalues import SIGNIFICANT, logp_fdr, logp_if_confirmed, logp_of_lrt
from bsha_cli.stats.study import BLOCK
from bsha_cli.stats.twins.study import TwinStudy
from bsha_cli.stats.unrelated import moments
from bsha_cli.stats.unrelated.study import UnrelatedStudy
from bsha_cli.steps.analysis import Projected, counted, write_part, write_result
from bsha_cli.steps.job import Job

NAMES = {"reml": "REML", "mmhe": "MMHE", "megha": "MEGHA", "nnls": "NNLS", "falconer": "Falconer's formula"}
NAMES |= {"bayes-reml": "Bayesian ReML", "smooth": "Smoothing"}
_FOR_GRM = ("reml", "mmhe", "megha", "smooth")
_FOR_TWINS = ("reml", "nnls", "falconer", "bayes-reml", "smooth")
_VALUES_IN_SEGMENT = 2**21


def estimate(
    projected: PathLike, out: PathLike, settings: EstimateSettings = EstimateSettings(), *, runtime: Runtime = Runtime()
) -> Path:
    """Estimate h² in every voxel, with tests and intervals where the method has them."""
    with Job("estimate", out, settings, runtime, projected=projected) as job:
        data = Projected.open(job, projected, smooth=settings.method == "smooth")
        check_settings(settings, data.twins)
        if settings.method == "smooth" and runtime.part:
            raise UsageError("--method smooth needs the whole image, so it cannot go with --part.")
        smooth = settings.method == "smooth"
        study = _study(job, data.loaded() if smooth else data, settings)
        piece = (
            _smooth(job, data, study, settings) if smooth else _voxelwise(job, study, data.by_voxel["piled"], settings)
        )
        if piece:
            piece["n"] = _people_at_voxels(data, study)[runtime.my_range(study.n_voxels)]
        if runtime.part:
            write_part(job, data.space, piece)
        else:
            finish(job, data.space, [piece])
    return job.out


def check_settings(settings: EstimateSettings, twins: bool) -> None:
    if settings.method not in (methods := _FOR_TWINS if twins else _FOR_GRM):
        design = "twins" if twins else "a GRM"
        raise UsageError(
            f"--method {settings.method} is not for a study with {design}. Choose from {', '.join(methods)}."
        )
    for name, method in settings.ONLY_FOR.items():
        if settings.method != method:
            settings.refuse_unused(name, because=f"only the method {method} uses it")
    if not twins and (settings.twins_only or settings.model != "ace"):
        raise UsageError("--model and --twins-only are for twins, and this study has a GRM.")


def _study(job: Job, data: Projected, settings: EstimateSettings) -> UnrelatedStudy | TwinStudy:
    study, summary = data.study(shared_environment=settings.model == "ace"), data.file.summary
    if isinstance(study, TwinStudy) and settings.twins_only:
        kept = study.pedigree.without_siblings()
        job.lose(int(np.sum(~kept)), "they are siblings who are not twins (--twins-only)")
        job.summary["n_samples"] = int(kept.sum())
        data.require_identifiable(study := study.among(kept))
    relatives, structure = summary.get("n_related_pairs_kept"), summary.get("n_pcs_left")
    if settings.method != "reml" and (relatives or structure):
        cause = "close relatives" if relatives else "population structure that --pcs left in"
        job.caution(f"{NAMES[settings.method]} rests on moments, which are unreliable with {cause}. Prefer REML.")
    return study


def _people_at_voxels(data: Projected, study: UnrelatedStudy | TwinStudy) -> Array:
    if not isinstance(study, TwinStudy) or study.columns is None:
        return data.by_voxel["count"]
    return data.gaps.count_among(study.columns) if data.gaps else np.full(study.n_voxels, len(study.columns))


def _voxelwise(job: Job, study: UnrelatedStudy | TwinStudy, piled: Array, settings: EstimateSettings) -> store.Tree:
    """This part's maps. Its voxels are read once, a segment at a time."""
    mine = job.runtime.my_range(study.n_voxels)
    size = max(1, min(_VALUES_IN_SEGMENT // study.values.shape[1], len(mine) // 8) // BLOCK) * BLOCK

    def fit(block: slice) -> dict[str, Array]:
        if isinstance(study, TwinStudy):
            prior = (settings.prior_mean, settings.prior_variance)
            return study.estimate(block, settings.method, prior)
        segment = study.segment(block)
        if settings.method == "reml":
            return segment.reml()
        return (moments.mmhe if settings.method == "mmhe" else moments.megha)(segment.score_test())

    def tested(block: slice) -> dict[str, Array]:
        maps = fit(block)
        logp = logp_of_lrt(maps["lrt"]) if "lrt" in maps else maps["logp"]
        if piled[block].any():  # the few people who leave a pile could otherwise decide the test
            logp = np.where(piled[block], logp_if_confirmed(logp, study.robust_score(block)), logp)
        return maps | {"logp": logp}

    segments = blocks(mine.stop, size, mine.start)
    fits = imap(lambda block: job.checkpoints.keep(f"voxels{block.start}", partial(tested, block)), segments)
    return _joined(list(track(fits, "Estimating", len(segments))))


def _joined(pieces: list[store.Tree]) -> dict[str, Array]:
    filled = [piece for piece in pieces if piece]
    return {name: np.concatenate([piece[name] for piece in filled]) for name in (filled[0] if filled else ())}


def _smooth(job: Job, data: Projected, study: UnrelatedStudy | TwinStudy, settings: EstimateSettings) -> store.Tree:
    from bsha_cli.stats.smooth import Pooling  # SciPy's sparse matrices are slow to import

    if not len(data.space.edges):
        raise InputError(f"The traits in {data.file.path} have no neighbours to pool over. Use --method reml.")
    pooling = Pooling.of(study, data.anatomy, settings.seed, None if settings.fwhm == "auto" else settings.fwhm)
    job.summary.update(fwhm=pooling.fwhm, adaptive=pooling.adaptive)
    narrowing = ", narrowing where the map changes sharply" if pooling.adaptive else ""
    log.info(f"Pooling over a width (FWHM) of {pooling.fwhm:.1f} mm{narrowing}.")
    return pooling.maps()


def finish(job: Job, space: Space, pieces: list[store.Tree]) -> None:
    settings = job.settings
    assert isinstance(settings, EstimateSettings)
    maps = _joined(pieces)
    if not (converged := np.isfinite(maps["h2"])).all():
        if not converged.any():
            raise InputError(f"{NAMES[settings.method]} converged nowhere. Use --method nnls, which cannot fail.")
        job.caution(f"{counted(~converged, space)} did not converge, and are left out of the maps and the mask.")
        space, maps = space.subset(converged), {name: values[converged] for name, values in maps.items()}
    if "logp" not in maps:  # in parts of format version 1
        maps["logp"] = logp_of_lrt(maps["lrt"])
    maps["logp_fdr"] = logp_fdr(maps["logp"])
    selected, mean = maps["logp_fdr"] >= SIGNIFICANT, float(maps["h2"].mean())
    finding = f"{NAMES[settings.method]} finds {counted(selected, space)} heritable at an FDR of 5%"
    # Clipping at 0 makes the mean of unpooled estimates positive where nothing is heritable.
    if settings.method == "smooth" or len(space) == 1:
        finding += f"; h² {'is' if len(space) == 1 else 'averages'} {mean:.2f}"
    finding += "."
    job.summary.update(method=settings.method, selection="FDR of 5%", mean_h2=mean, finding=finding)
    job.summary["best_fdr"] = float(10 ** -maps["logp_fdr"].max())
    write_result(job, space, maps, selected)

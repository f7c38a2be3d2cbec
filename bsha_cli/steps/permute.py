"""`bsha permute`: permutation p-values, and for twins the whole-image summaries."""

from functools import partial
from pathlib import Path

import numpy as np

from bsha_cli.arrays import Array
from bsha_cli.errors import InputError
from bsha_cli.formats import store
from bsha_cli.formats.files import PathLike
from bsha_cli.formats.grids import TraitGrid
from bsha_cli.formats.space import Space
from bsha_cli.progress import log, track
from bsha_cli.settings import PermuteSettings, Runtime
from bsha_cli.stats.permutation import CORRECTIONS, FamilyWiseTests, batches, generators
from bsha_cli.stats.pvalues import SIGNIFICANT, logp_against
from bsha_cli.stats.streams import Stream
from bsha_cli.stats.twins import summaries
from bsha_cli.stats.twins.study import TwinStudy
from bsha_cli.steps.analysis import Projected, anatomy_of, counted, write_part, write_result
from bsha_cli.steps.job import Job
from bsha_cli.steps.provenance import Paths, as_paths


def permute(
    projected: PathLike,
    out: PathLike,
    settings: PermuteSettings = PermuteSettings(),
    *,
    within: Paths = None,
    runtime: Runtime = Runtime(),
) -> Path:
    """Test h² > 0 by permutation: uncorrected, by FDR, and family-wise for voxels, clusters and TFCE."""
    with Job("permute", out, settings, runtime, projected=projected, within=within) as job:
        data = Projected.open(job, projected)
        check_settings(settings, data.twins, data.space)
        if masks := as_paths(within):
            data = data.within(voxels_within(data.space, masks))
        job.summary["within_mask"] = bool(masks)
        data.tell_cost_of_shuffling(settings.permutations // runtime.share[1])
        piece = _permute(job, data.loaded(), settings)
        if runtime.part:
            write_part(job, data.space, piece)
        else:
            finish(job, data.space, [piece])
    return job.out


def check_settings(settings: PermuteSettings, twins: bool, space: Space | None) -> None:
    if not twins:
        unused = ("model", "bootstraps") if settings.bootstraps else ("model",)
        settings.refuse_unused(*unused, because="only twins have summaries of the whole image")
    if space and not space.is_image:
        settings.refuse_unused("cluster_p", because="the traits of a table form no clusters")


def voxels_within(space: Space, masks: list[Path]) -> Array:
    from bsha_cli.formats.atlases import read_mask  # nibabel is slow to import

    if isinstance(space.grid, TraitGrid):
        raise InputError(f"{masks[0]} is an image, but this study's traits come from a table.")
    if not (inside := read_mask(masks, space.grid)[space.places]).any():
        raise InputError(f"{masks[0]} holds none of the study's voxels. Is it in the same space?")
    return inside


def _permute(job: Job, data: Projected, settings: PermuteSettings) -> store.Tree:
    """The observed statistics, and this part's share of the permutations and bootstraps."""
    study = data.study(shared_environment=settings.model == "ace", shuffled=True)
    tests = FamilyWiseTests(study.scores([None])[0], data.anatomy.graph, settings.cluster_p)
    whole = summaries.ImageSummaries(study, data.by_voxel["variances"]) if isinstance(study, TwinStudy) else None
    job.summary["shuffled"] = "MZ and DZ labels" if whole else "people" if data.shuffles_people else "eigenvalues"

    def shuffle(numbers: range) -> store.Tree:
        reached, maxima = tests.tally(study.scores(generators(settings.seed, numbers)))
        extra = {"null_summaries": whole.shuffled(generators(settings.seed, numbers))} if whole else {}
        return {"reached": reached, "maxima": maxima, **extra}

    def resample(numbers: range) -> store.Tree:
        assert whole is not None
        return {"resampled_summaries": whole.resampled(generators(settings.seed, numbers, Stream.BOOTSTRAP))}

    tasks = []
    for name, compute, total in (
        ("shuffle", shuffle, settings.permutations),
        ("resample", resample, settings.bootstraps * bool(whole)),
    ):
        every = batches(total)
        tasks += [(f"{name}{number}", partial(compute, every[number])) for number in job.runtime.my_range(len(every))]
    tallies: store.Tree = {}
    for name, task in track(tasks, "Permuting", len(tasks)):
        tallies = _combined([tallies, job.checkpoints.keep(name, task)])
    return {"z": tests.z, "summaries": whole and whole.shuffled([None])[0], "tallies": tallies}


def _combined(tallies: list[store.Tree]) -> store.Tree:
    """Counts are added, and the rows for each permutation are joined in order."""
    names = {name: [each[name] for each in tallies if name in each] for tally in tallies for name in tally}
    return {name: sum(arrays) if name == "reached" else np.concatenate(arrays) for name, arrays in names.items()}


def finish(job: Job, space: Space, pieces: list[store.Tree]) -> None:
    settings = job.settings
    assert isinstance(settings, PermuteSettings)
    tallies = _combined([piece["tallies"] for piece in pieces])
    tests = FamilyWiseTests(pieces[0]["z"], anatomy_of(space).graph, settings.cluster_p)
    maps = tests.maps(tallies["reached"], tallies["maxima"])
    job.summary["n_significant"] = {name: int(np.sum(maps[name] >= SIGNIFICANT)) for name in ("logp_fdr", *CORRECTIONS)}
    job.summary["best_p"] = {name: float(10 ** -maps[name].max()) for name in ("logp_fdr", *CORRECTIONS)}
    rule, name = ("TFCE at a family-wise 5%", "logp_tfce") if len(space.edges) else ("a family-wise 5%", "logp_fwe")
    selected = maps[name] >= SIGNIFICANT
    finding = (
        f"By permutation, {counted(selected, space)} pass {rule} (smallest p = {job.summary['best_p'][name]:.2g})."
    )
    if pieces[0]["summaries"] is not None:
        job.summary["image_summaries"] = _summarise(pieces[0]["summaries"], tallies, len(space))
    job.summary.update(method="permutation", selection=rule, finding=finding)
    write_result(job, space, maps, selected, maxima=tallies["maxima"])


def _summarise(observed: Array, tallies: store.Tree, voxels: int) -> list[store.Tree]:
    rows = []
    for column, name in enumerate(summaries.NAMES[: None if voxels > 2 else -1]):  # images of two cannot correlate
        value = observed[column]
        p = float(10 ** -logp_against(value - 1e-6, tallies["null_summaries"][:, column]))
        row: store.Tree = {"name": name, "value": float(value), "p": p, "lower": None, "upper": None}
        if "resampled_summaries" in tallies:
            # Resampling adds noise, which h² ≥ 0 turns into a shift. Plain percentiles can miss the value itself.
            resampled = tallies["resampled_summaries"][:, column]
            ends = value + np.quantile(resampled, [0.025, 0.975]) - np.median(resampled)
            row["lower"], row["upper"] = (ends if name == summaries.NAMES[-1] else ends.clip(0, 1)).tolist()
        interval = "" if row["lower"] is None else " (95% interval {lower:.3f} to {upper:.3f})".format(**row)
        log.info(f"{name}: {value:.3f}{interval}, p = {p:.2g}.")
        rows.append(row)
    return rows

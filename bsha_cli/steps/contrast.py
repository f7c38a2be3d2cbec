"""`bsha contrast`: the difference in h² between two groups of people."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from bsha_cli.common.arrays import Array, blocks
from bsha_cli.common.errors import InputError, number_of, some
from bsha_cli.declarations.settings import ContrastSettings, Runtime
from bsha_cli.designs.projected import Projected
from bsha_cli.estimators import signed
from bsha_cli.estimators.regional import RegionalMeans
from bsha_cli.formats import PathLike, Style, Tree, store
from bsha_cli.formats.results import Result
from bsha_cli.jobs import Job, Paths
from bsha_cli.runtime import imap, log, track
from bsha_cli.stats.averages import intervals, weighted_sums
from bsha_cli.stats.evidence import signed_root
from bsha_cli.stats.paired import bootstrap_scores, two_sided
from bsha_cli.stats.pvalues import logp_fdr
from bsha_cli.stats.study import BLOCK, Study

_ENDS = {"": "value", "_lower": "lower", "_upper": "upper"}


def contrast(
    first: PathLike,
    second: PathLike,
    out: PathLike,
    settings: ContrastSettings = ContrastSettings(),
    *,
    projected: Paths = None,
    runtime: Runtime = Runtime(),
) -> Path:
    """The first group's h² less the second's, in each voxel, each region and the whole mask.

    Parameters
    ----------
    first : The output of `bsha estimate` or `sample` for one group.
    second : The same for another group, of different people.
    out : The file to write, whose path is returned.
    settings : The flags of `bsha contrast`, as the fields of `ContrastSettings`.
    projected : The two outputs of `bsha project` that they came from, if those do not lie near them.
    runtime : Threads, memory and the like, which do not change the result.

    Examples
    --------
    >>> api.contrast("women/reml.h5", "men/reml.h5", "contrast.h5")
    """
    with Job("contrast", out, settings, runtime, first=first, second=second, projected=projected) as job:
        results = [Result.read(job.open(path, "estimate", "posterior")) for path in (first, second)]
        groups = [_group(job, result, Path(path)) for result, path in zip(results, (first, second), strict=True)]
        _require_comparable(results, groups)
        a, b = groups[0].in_common_with(groups[1])
        space, people = a.space, [each.gaps.people for each in groups]
        job.room.require(signed.bytes_of_bootstrap(job, len(space), sum(people)), 100 * len(space))
        studies = [each.design.load(each) for each in (a, b)]
        job.summary.update(design=a.design.NAME, n_samples=sum(people), groups=people)
        _tell_power(job, studies, len(space))
        h2 = [result.maps["h2"][result.space.columns_of(space)] for result in results]
        maps = {"difference": h2[0] - h2[1]} | _tests(job, studies)
        weights = RegionalMeans(space).weights()
        means = intervals(_difference([weighted_sums(study, weights) for study in studies]))
        job.summary.update({f"whole_difference{end}": float(means[key][0]) for end, key in _ENDS.items()})
        mean = "{whole_difference:+.2f} (95% interval {whole_difference_lower:+.2f} to {whole_difference_upper:+.2f})"
        finding = (
            _name_groups(job, groups)
            + f"On average the first group's h² differs from the second's by {mean.format(**job.summary)}. "
        )
        tables = {"regions": _regions(means, a)} if space.is_image else {}
        styles = {"difference": Style("difference in h²", signed=True)}
        signed.finish(job, space, maps, styles, f"{finding}They differ in {{count}} {space.unit}", **tables)
    return job.out


def methods(facts: Tree) -> str:
    first, second = facts["groups"]
    return (
        f"Differences in h² between groups of {first:,} and {second:,} people had to pass both a likelihood-ratio "
        f"test and a sandwich test of the unclipped moment estimates. {signed.about_bootstrap(facts)}"
    )


def _name_groups(job: Job[ContrastSettings], groups: list[Projected]) -> str:
    """By their results' files, with their folders if the names are the same."""
    paths = [job.paths[name][0].absolute() for name in ("first", "second")]
    first, second = ("/".join(path.parts[-1 - (paths[0].name == paths[1].name) :]) for path in paths)
    job.journal.hide_file_names({first, second}, np.concatenate([each.record.people.iid for each in groups]))
    return f"The first group is that of {first}, and the second that of {second}. "


def _group(job: Job[ContrastSettings], result: Result, path: Path) -> Projected:
    """A result holds no ID and no path, so its projected file is found by its fingerprint."""
    folders = dict.fromkeys([path.parent, path.absolute().parent.parent, Path()])
    near = (each for folder in folders for pattern in ("*.h5", "*/*.h5") for each in sorted(folder.glob(pattern)))
    if not (source := store.find(result.project.fingerprint, job.paths["projected"] or near)):
        where = "among those given" if job.paths["projected"] else "near it"
        raise InputError(
            f"The output of `bsha project` that {path} came from, which tells who its people are, is not {where}. "
            "Name both groups' with --projected."
        )
    data = Projected.beside(job, source)
    return replace(data.within(result.space.columns_of(data.space) >= 0), settings=result.step.settings)


def _require_comparable(results: list[Result], groups: list[Projected]) -> None:
    if (shared := groups[0].record.people.find(groups[1].record.people) >= 0).any():
        raise InputError(
            f"The groups overlap: {number_of(int(shared.sum()), 'people')} in both, such as "
            f"{some(groups[1].record.people.iid[shared], 3)}. Choose each with `bsha project --where` or --keep."
        )
    kinds = [
        (each.summary["design"], each.summary["method"], each.step.settings.get("model", "ace")) for each in results
    ]
    if kinds[0] != kinds[1] or "a" not in kinds[0][2]:
        raise InputError(
            "The two need one design, method and model with an h², or else their difference is not the groups'. "
            f"They have {' and '.join(', '.join(each) for each in kinds)}."
        )


def _tell_power(job: Job[ContrastSettings], studies: list[Study], tests: int) -> None:
    first, second = (study.precision() for study in studies)
    se = float(np.hypot(float(first["standard_error"]), float(second["standard_error"])))
    alone, corrected = signed.smallest_detectable(se, tests)
    job.summary.update(first | {"standard_error": se, "detectable_difference": alone})
    log.info(
        f"Near {first['standard_error_at']}, the smallest difference detectable with 80% power is about {alone:.2g} in "
        f"one chosen test, and {corrected:.2g} once corrected for all."
    )


def _difference(sums: list[Array]) -> Array:
    """Of two groups' values, each followed by its units' terms."""
    return np.column_stack([sums[0][:, 0] - sums[1][:, 0], sums[0][:, 1:], -sums[1][:, 1:]])


def _tests(job: Job[ContrastSettings], studies: list[Study]) -> Tree:
    def sums_of(block: slice) -> Array:
        return _difference([np.column_stack(study.influence_on_means(block)) for study in studies])

    multipliers = signed.multipliers_of(job, sums_of(slice(0, 1)).shape[1] - 1)

    curves = [study.curves() for study in studies]

    def compute(block: slice) -> Tree:
        """The moments' tails are too long in small groups, and the likelihood's where values are not normal."""
        found = intervals(sums := sums_of(block))
        robust = signed.z_of(found["logp"], found["value"])
        z = np.clip(signed_root(curves[0], curves[1], block), np.minimum(robust, 0), np.maximum(robust, 0))
        maps = {"se": np.linalg.norm(sums[:, 1:], axis=1), "z": z, "logp": two_sided(z, np.inf)}
        if multipliers.size:
            maps["scores"] = bootstrap_scores(sums[:, 1:], multipliers)
            maps["scores"][:, 0] = z
        return maps

    pieces = blocks(studies[0].n_voxels, BLOCK)
    found = list(track(imap(compute, pieces), "Testing", len(pieces)))
    return {name: np.concatenate([each.pop(name) for each in found]) for name in list(found[0])}


def _regions(means: dict[str, Array], data: Projected) -> Tree:
    count = len(data.space.region_names)
    present, logp = np.bincount(data.space.region, minlength=count) > 0, means["logp"][-count:]
    columns = {f"region_difference{end}": means[key][-count:] for end, key in _ENDS.items()} | {"logp": logp}
    columns["logp_fdr"] = np.zeros(count)
    columns["logp_fdr"][present] = logp_fdr(logp[present])
    return {name: np.where(present, values, np.nan) for name, values in columns.items()}

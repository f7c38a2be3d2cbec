"""`bsha correlate`: whether the same genes act on each voxel and on something else."""

from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from bsha_cli.common.arrays import Array, blocks
from bsha_cli.common.errors import InputError, UsageError, some
from bsha_cli.declarations.settings import CorrelateSettings, Runtime
from bsha_cli.designs import Outline
from bsha_cli.designs.projected import Projected
from bsha_cli.designs.variables import Second, cleaned, count_those_with, read_column
from bsha_cli.estimators import signed
from bsha_cli.formats import PathLike, Space, Style, Tree
from bsha_cli.formats.tables import matching
from bsha_cli.jobs import Job
from bsha_cli.runtime import log
from bsha_cli.stats.gaps import undo_dilution
from bsha_cli.stats.paired import Paired, Tested
from bsha_cli.stats.study import BLOCK

_STYLES = {
    "rg": Style("rg", signed=True),
    "rg_lower": Style("95% from", signed=True, shown="readout traits"),
    "rg_upper": Style("to", signed=True, shown="readout traits"),
    "re": Style("re", signed=True, shown="viewer traits"),
    "rp": Style("rp", signed=True, shown="viewer traits"),
}
_TYPICAL_H2 = 0.5


def correlate(
    projected: PathLike,
    out: PathLike,
    settings: CorrelateSettings = CorrelateSettings(),
    *,
    table: PathLike | None = None,
    with_: PathLike | None = None,
    runtime: Runtime = Runtime(),
) -> Path:
    """Bivariate REML of each voxel with a trait, a region's mean or another modality; or of all pairs of traits.

    Parameters
    ----------
    projected : The output of `bsha project`.
    out : The file to write, whose path is returned.
    settings : The flags of `bsha correlate`, as the fields of `CorrelateSettings`.
    table : A table that holds the second trait.
    with_ : Another output of `bsha project`, each of whose voxels goes with the same one here.
    runtime : Threads, memory and the like, which do not change the result.

    Examples
    --------
    >>> api.correlate("projected.h5", "correlation.h5", api.CorrelateSettings(columns="memory"), table="scores.csv")
    """
    with Job("correlate", out, settings, runtime, projected=projected, table=table, with_=with_) as job:
        data, tables = Projected.open(job), Tree()
        other = Projected.beside(job, Path(with_)) if with_ else None
        data, other = data.in_common_with(other) if other else (data, None)
        pairing, space = data.design.pairing(data), data.space
        if table:
            partner, values = read_column(data, Path(table), settings)
            second = Second.single(data, *cleaned(data, partner, values)[:2])
        elif settings.region:
            second, partner = _region(data, pairing, settings.region)
        elif other:
            second, partner = _same_voxels(data, other), "the other modality"
        else:
            second, space, tables["pairs"] = _all_pairs(data, pairing)
            partner = ""
        job.summary.update(partner=partner, estimator=pairing.METHOD)
        maps = signed.tested(data, pairing, second, _test, partial(_tell_power, job, len(space)))
        unique, coverage = maps.pop("unique"), maps.pop("coverage")
        for name, undone in undo_dilution(maps["rp"], unique, coverage).items():
            maps[name] = np.where(coverage[:, 2] < 1, undone, maps[name])
        log.info(f"rg is blank in {np.isnan(maps['rg']).sum():,} of {len(space):,}, where any value from -1 to 1 fits.")
        subject = f"{space.unit} share genes with {partner}" if partner else "pairs of traits share genes"
        signed.finish(job, space, maps, _STYLES, f"Bivariate REML finds that {{count}} {subject}", **tables)
    return job.out


def check(job: Job[CorrelateSettings], known: Outline) -> None:
    settings = job.settings
    if (chosen := sum(map(bool, (job.path("table"), settings.region, job.path("with_"))))) > 1:
        raise UsageError("Give only one of --table, --region and --with.")
    if not job.path("table"):
        settings.refuse_unused("columns", "id_column", "where", because="no --table is given")
    if not chosen and known.space and (known.space.is_image or len(known.space) < 2):
        raise UsageError("Say what to correlate with: --table with --columns, --region or --with.")
    known.require_identifiable(settings.model)
    tests = known.sizes.voxels if chosen else known.sizes.voxels**2 // 2
    own = known.design.pairing_bytes(known.sizes) if known.design else 0
    job.room.require(own + signed.bytes_of_bootstrap(job, tests, known.sizes.people), 100 * tests)


def methods(facts: Tree) -> str:
    partner = f"with {facts['partner']}" if facts["partner"] else "between the traits"
    return (
        f"Genetic correlations {partner} were estimated in {facts['n_samples']:,} people by bivariate REML"
        f"{facts['estimator']}, with profile-likelihood intervals and likelihood-ratio tests. "
        f"{signed.about_bootstrap(facts)}"
    )


def _test(paired: Paired, voxels: slice | Array, second: Any, scores: bool) -> Tested:
    return paired.correlate(paired.own(voxels), second, scores)


def _tell_power(job: Job[CorrelateSettings], tests: int, paired: Paired) -> None:
    alone, corrected = signed.smallest_detectable(paired.rg_standard_error(_TYPICAL_H2), tests)
    job.summary.update(detectable_rg=alone, detectable_rg_corrected=corrected)
    log.info(
        f"Where both h² are {_TYPICAL_H2}, the smallest rg detectable with 80% power is {alone:.2g} in one chosen "
        f"test, and {corrected:.2g} once corrected for all."
    )
    if alone > 1:
        job.journal.caution(
            "The study is too small to show a genetic correlation in any one place, and most rg will be blank."
        )


def _region(data: Projected, pairing: Any, name: str) -> tuple[Second, str]:
    """The mean of the region's cleaned voxels, each in its own units."""
    names, space = data.space.region_names, data.space
    found = matching(names, [name])
    if len(found) != 1 or not (inside := space.region == names.index(found[0])).any():
        raise InputError(f"--region must name one region that has {space.unit} in the study, such as {some(names)}.")
    weights = inside * np.sqrt(data.record.variances / data.record.variances[inside].max())
    mean = sum(weights[block] @ pairing.residuals(block) for block in blocks(len(space), BLOCK) if inside[block].any())
    absent = np.asarray(data.gaps.missing(np.flatnonzero(inside)[:BLOCK]).all(axis=0))
    if space.is_image:
        log.info(
            "The region's own voxels are part of its mean, so their correlations with it are high by construction."
        )
    return Second.single(data, np.asarray(mean, np.float32)[None] / inside.sum(), absent), f"the mean of {found[0]!r}"


def _same_voxels(data: Projected, other: Projected) -> Second:
    rows, theirs = other.record.people.match(data.record.people), other.design.pairing(other, textbook=True)
    count_those_with(data, "the other modality", rows >= 0)

    def values(tests: Array) -> Array:
        return np.asarray(theirs.residuals(slice(tests[0], tests[-1] + 1))[tests - tests[0]][:, rows] * (rows >= 0))

    def absent(tests: Array) -> Array:
        return other.gaps.missing(tests)[:, rows] | (rows < 0) if other.gaps.gapped[tests].any() else (rows < 0)[None]

    return Second(np.arange(len(data.space)), values, absent)


def _all_pairs(data: Projected, pairing: Any) -> tuple[Second, Space, Tree]:
    (first, second), names = np.triu_indices(len(data.space), 1), np.array(data.space.region_names)[data.space.region]
    residuals, gaps = pairing.residuals(slice(None)), data.gaps.missing(slice(None))
    space = Space.of_traits([f"{a} × {b}" for a, b in zip(names[first], names[second], strict=True)])
    pairs = Second(first, lambda tests: residuals[second[tests]], lambda tests: gaps[second[tests]])
    return pairs, space, {"trait_1": names[first], "trait_2": names[second]}

"""`bsha associate`: the effect of a SNP, a score or any column on every voxel."""

from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from bsha_cli.common.arrays import Array
from bsha_cli.common.errors import InputError, UsageError
from bsha_cli.declarations.settings import AssociateSettings, Runtime
from bsha_cli.designs import Outline
from bsha_cli.designs.projected import Projected
from bsha_cli.designs.variables import Second, cleaned, read_column
from bsha_cli.estimators import signed
from bsha_cli.formats import PathLike, Style, Tree
from bsha_cli.jobs import Job
from bsha_cli.runtime import log
from bsha_cli.stats.paired import Paired, Tested
from bsha_cli.steps.grm import unchanged_filesets

_FEWEST_CARRIERS = 10


def associate(
    projected: PathLike,
    out: PathLike,
    settings: AssociateSettings = AssociateSettings(),
    *,
    table: PathLike | None = None,
    genotypes: PathLike | None = None,
    runtime: Runtime = Runtime(),
) -> Path:
    """Regress every voxel on one variable, under that voxel's own fitted covariance among the people.

    Parameters
    ----------
    projected : The output of `bsha project`.
    out : The file to write, whose path is returned.
    settings : The flags of `bsha associate`, as the fields of `AssociateSettings`.
    table : A table that holds the variable.
    genotypes : The output of `bsha genotypes`, for a SNP.
    runtime : Threads, memory and the like, which do not change the result.

    Examples
    --------
    >>> api.associate("projected.h5", "association.h5", api.AssociateSettings(snps="rs7412"), genotypes="genotypes.h5")
    """
    with Job("associate", out, settings, runtime, projected=projected, table=table, genotypes=genotypes) as job:
        data = Projected.open(job)
        name, values = read_column(data, Path(table), settings) if table else _read_snp(data, settings.snps[0])
        pairing = data.design.pairing(data, textbook=True)
        predictor, absent, unit = cleaned(data, name, values, raw=True)
        if np.sum(values[~absent] != np.median(values[~absent])) < _FEWEST_CARRIERS:
            job.journal.caution(
                f"Under {_FEWEST_CARRIERS} people differ from the rest in {name}, so they decide the map."
            )
        job.summary.update(predictor=name, estimator=pairing.METHOD)
        tell = partial(_tell_power, job, len(data.space), int(np.sum(~absent)))
        maps = signed.tested(data, pairing, Second.single(data, predictor, absent), _test, tell)
        # Values have a mean square of 1 with their gaps at 0, and a gap that is not left out dilutes the effect.
        _, second, both = maps.pop("coverage").T
        scale = np.sqrt(data.record.variances * _share_with_values(data)) / unit * second / both
        scale *= 1 if data.record.linearity is None else data.record.linearity
        maps |= {"beta": maps["beta"] * scale, "se": maps["se"] * scale, "z": signed.z_of(maps["logp"], maps["beta"])}
        finding = f"Given relatedness, {{count}} {data.space.unit} are associated with {name}"
        signed.finish(job, data.space, maps, {"beta": Style("effect", None, signed=True)}, finding)
    return job.out


def check(job: Job[AssociateSettings], known: Outline) -> None:
    settings = job.settings
    if bool(job.path("table")) == bool(job.path("genotypes")) or (job.path("genotypes") and len(settings.snps) != 1):
        raise UsageError("Give either --table with one of its --columns, or --genotypes with one of its --snps.")
    if job.path("table"):
        settings.refuse_unused("snps", because="no --genotypes are given")
    else:
        settings.refuse_unused("columns", "id_column", "where", because="no --table is given")
    own = known.design.pairing_bytes(known.sizes) if known.design else 0
    job.room.require(
        own + signed.bytes_of_bootstrap(job, known.sizes.voxels, known.sizes.people), 100 * known.sizes.voxels
    )


def methods(facts: Tree) -> str:
    return (
        f"The effect of {facts['predictor']} was estimated in {facts['n_samples']:,} people, by a linear mixed model "
        f"whose variances were fitted by REML in each place{facts['estimator']}, and tested by Wald's test. "
        f"{signed.about_bootstrap(facts)}"
    )


def _test(paired: Paired, voxels: slice | Array, predictor: Any, scores: bool) -> Tested:
    return paired.associate(voxels, predictor, scores)


def _share_with_values(data: Projected) -> Array:
    """Of the degrees of freedom."""
    return 1 - (data.gaps.people - data.gaps.count) / (
        data.gaps.people - data.record.design.shape[1] - data.record.ancestry.shape[1]
    )


def _tell_power(job: Job[AssociateSettings], tests: int, people: int, _: Paired) -> None:
    alone, corrected = (each**2 / (1 + each**2) for each in signed.smallest_detectable(people**-0.5, tests))
    job.summary.update(detectable_r2=alone, detectable_r2_corrected=corrected)
    log.info(
        f"With 80% power, the study finds an effect that explains about {alone:.2%} of the variance in one chosen "
        f"test, and {corrected:.2%} once corrected for all."
    )


def _read_snp(data: Projected, name: str) -> tuple[str, Array]:
    """Any variant of the filesets, whether or not it passed their QC; and each person's count of its first allele."""
    source = data.job.open(data.job.paths["genotypes"][0], "genotypes")
    found = [(fileset, choice, each) for fileset, choice in unchanged_filesets(source) for each in fileset.named(name)]
    if len(found) != 1:
        raise InputError(
            f"The genotypes of {source.path} have {len(found)} variants named {name!r}, and one is needed."
        )
    fileset, choice, (number, allele) = found[0]
    with fileset.open("pgenlib", choice["alleles"]) as read:
        calls, rows = read(np.array([number]))[0], fileset.people.match(data.record.people)
    return f"each {allele} allele of {name}", np.where((rows >= 0) & (calls[rows] >= 0), calls[rows], np.nan)

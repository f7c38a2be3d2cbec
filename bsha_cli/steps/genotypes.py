"""`bsha genotypes`: choose the people and SNPs. The genotypes themselves stay where they are."""

import os
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from bsha_cli.common.arrays import Array
from bsha_cli.common.errors import InputError, UsageError
from bsha_cli.declarations.settings import GenotypeSettings, Runtime
from bsha_cli.designs import Outline
from bsha_cli.formats import PathLike, People, plink, store
from bsha_cli.formats.lists import listed
from bsha_cli.formats.records import GenotypesFile
from bsha_cli.jobs import Job, Paths
from bsha_cli.runtime import Progress, imap, log
from bsha_cli.stats.genetics import qc

_CALLS_IN_BLOCK = 2**20
_FILTERS = {"geno": "missing in over {geno:g} of people", "hwe": "Hardy-Weinberg p < {hwe:g}", "maf": "MAF < {maf:g}"}


@dataclass(frozen=True)
class Genotyped:
    """The `people` to use, and their `rows` in each of the `filesets`."""

    filesets: list[plink.Fileset]
    people: People
    rows: list[Array]

    def among(self, kept: Array) -> "Genotyped":
        return Genotyped(self.filesets, self.people[kept], [rows[kept] for rows in self.rows])

    @property
    def loaded(self) -> int:
        return sum(len(fileset.variants.alleles) for fileset in self.filesets)

    @property
    def usable(self) -> list[Array]:
        """Each fileset's biallelic autosomal variants."""
        return [np.flatnonzero(f.variants.autosomal & (f.variants.alleles == 2)) for f in self.filesets]


def genotypes(
    out: PathLike,
    settings: GenotypeSettings = GenotypeSettings(),
    *,
    bfile: Paths = None,
    pfile: Paths = None,
    keep: PathLike | None = None,
    remove: PathLike | None = None,
    runtime: Runtime = Runtime(),
) -> Path:
    """Apply PLINK's QC to the autosomes, and record the people and SNPs that pass.

    Parameters
    ----------
    out : The file to write, whose path is returned.
    settings : The flags of `bsha genotypes`, as the fields of `GenotypeSettings`.
    bfile : Prefix of .bed, .bim and .fam files. Give a list, or put {chr} in it, for one fileset a chromosome.
    pfile : Prefix of .pgen, .pvar and .psam files. Give a list, or put {chr} in it, for one fileset a chromosome.
    keep : Use only the people in this list.
    remove : Leave out the people in this list.
    runtime : Threads, memory and the like, which do not change the result.

    Examples
    --------
    >>> api.genotypes("genotypes.h5", api.GenotypeSettings(maf=0.01), bfile="adni")
    """
    with Job("genotypes", out, settings, runtime, bfile=bfile, pfile=pfile, keep=keep, remove=remove) as job:
        study = check(job, Outline())
        loaded = study.loaded
        counts, gaps = _count(study, settings.reader)
        if (sparse := gaps > settings.mind * len(counts) * qc.SLACK).all():
            raise InputError(f"Everybody lacks over {settings.mind:g} of their calls. Check the files, or --mind.")
        if sparse.any():
            job.journal.lose(sparse.sum(), f"over {settings.mind:g} of their calls are missing (--mind)")
            counts -= _count(study.among(sparse), settings.reader)[0]
            study = study.among(~sparse)
        choice = qc.choose_snps(counts, len(study.people), settings)
        removed = {"not_autosomal_or_biallelic": loaded - len(counts), **choice.removed}
        job.summary.update(n_samples=len(study.people), n_variants=int(choice.kept.sum()), n_variants_loaded=loaded)
        job.summary["removed"] = {"mind": int(sparse.sum()), **removed}
        _tell(job.summary, settings)
        with job.write() as file:
            GenotypesFile(study.people, _choices(study, choice, job.out)).write(file)
    return job.out


def methods(facts: store.Tree) -> str:
    return (
        "After removing people with over {mind:.0%} of calls missing, and autosomal SNPs with over {geno:.0%} missing, "
        "a Hardy-Weinberg p below {hwe:g} or a minor allele frequency below {maf:g}, {n_variants:,} SNPs were left."
    ).format(**facts)


def check(job: Job[GenotypeSettings], known: Outline) -> Genotyped:
    """Check the filesets, and find the people whom they all have and the lists allow."""
    settings, bfile, pfile = job.settings, job.paths["bfile"], job.paths["pfile"]
    keep, remove = job.path("keep"), job.path("remove")
    if bool(bfile) == bool(pfile):
        raise UsageError("Give the genotypes with either --bfile or --pfile.")
    if not (keep or remove):
        settings.refuse_unused("id_column", because="no list of people is given")
    filesets = plink.find_filesets(bfile, "bed") + plink.find_filesets(pfile, "pgen")
    for fileset in filesets:
        fileset.check()
    people = filesets[0].people
    study = Genotyped(filesets, people, [fileset.people.match(people) for fileset in filesets])
    wanted = [(np.min(study.rows, axis=0) >= 0, "they are not in every fileset")]
    wanted += listed(people, keep, remove, settings.id_column, job.journal.caution)
    kept = np.ones(len(people), bool)
    for allowed, reason in wanted:
        job.journal.lose(int(np.sum(kept & ~allowed)), reason)
        kept &= allowed
    if kept.sum() < 2:
        raise InputError(
            f"Fewer than two of the people in {people.source} are in every fileset and allowed by the lists."
        )
    _check_variants(study)
    known.related = people[kept]
    job.room.require(150 * study.loaded, 10 * study.loaded)
    return study.among(kept)


def _check_variants(study: Genotyped) -> None:
    if not sum(map(len, study.usable)):
        raise InputError(f"{study.filesets[0].files[1]} has no biallelic variant on chromosomes 1 to 22.")
    if len(study.filesets) > 1:
        places = [np.unique(f.variants.places[used]) for f, used in zip(study.filesets, study.usable, strict=True)]
        repeats = sum(map(len, places)) - len(np.unique(np.concatenate(places)))
        if repeats > max(min(len(each) for each in places if len(each)) / 2, 2):
            raise InputError(f"{repeats:,} variants are in more than one fileset. Give each chromosome once.")


def _count(study: Genotyped, reader: str) -> tuple[Array, Array]:
    """`qc.count_calls` over all the usable variants."""
    usable = study.usable

    def calls() -> Iterator[Array]:
        for fileset, variants, rows in zip(study.filesets, usable, study.rows, strict=True):
            size = max(16, _CALLS_IN_BLOCK // len(fileset.people))
            yield from plink.read_blocks(fileset, reader, fileset.variants.alleles, variants, rows, size)

    counts, gaps = [], np.zeros(len(study.people), np.int64)
    with Progress("Counting calls", sum(map(len, usable))) as progress:
        for of_snps, of_people in imap(qc.count_calls, calls()):
            counts.append(of_snps)
            gaps += of_people
            progress.advance(len(of_snps))
    return np.concatenate(counts), gaps


def _tell(summary: store.Tree, settings: GenotypeSettings) -> None:
    removed = summary["removed"]
    loaded, unusable = summary["n_variants_loaded"], removed["not_autosomal_or_biallelic"]
    log.info(f"Of {loaded:,} variants, {unusable:,} are not biallelic and autosomal.")
    for name, meaning in _FILTERS.items():
        log.info(f"--{name} removed {removed[name]:,} SNPs ({meaning.format(**vars(settings))}).")
    if not summary["n_variants"]:
        raise InputError("No SNP passes the filters. Check the genotypes, or loosen --geno, --hwe or --maf.")
    log.info(f"Kept {summary['n_samples']:,} people and {summary['n_variants']:,} SNPs.")


def _choices(study: Genotyped, choice: qc.SnpChoice, out: Path) -> store.Tree:
    cuts = np.cumsum([len(variants) for variants in study.usable])[:-1]
    pieces = zip(
        study.filesets,
        study.rows,
        study.usable,
        np.split(choice.kept, cuts),
        np.split(choice.frequency, cuts),
        strict=True,
    )
    return {
        str(number): {
            "prefix": str(fileset.prefix.absolute()),
            "relative_prefix": os.path.relpath(fileset.prefix, out.parent),
            "format": fileset.format,
            "rows": rows,
            "alleles": fileset.variants.alleles,
            "variants": variants[kept].astype(np.uint32),
            "frequency": frequency[kept],
        }
        for number, (fileset, rows, variants, kept, frequency) in enumerate(pieces)
    }

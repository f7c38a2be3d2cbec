"""`bsha families`: read who is whose twin."""

from pathlib import Path

from bsha_cli.common.errors import InputError, some
from bsha_cli.declarations.settings import FamilySettings, Runtime
from bsha_cli.designs import Outline
from bsha_cli.designs.families.design import Families, in_words
from bsha_cli.designs.families.stats.pedigree import Pedigree
from bsha_cli.formats import PathLike
from bsha_cli.formats.families import COLUMNS, read_families
from bsha_cli.formats.records import FamiliesFile
from bsha_cli.formats.tables import read_tables
from bsha_cli.jobs import Job
from bsha_cli.runtime import log


def families(
    table: PathLike, out: PathLike, settings: FamilySettings = FamilySettings(), *, runtime: Runtime = Runtime()
) -> Path:
    """Read twins, siblings and singletons from a long table or APACE's, HCP's, ABCD's or SOLAR's layout.

    Parameters
    ----------
    table : ID, family and zygosity; or APACE's, HCP's, ABCD's or SOLAR's layout.
    out : The file to write, whose path is returned.
    settings : The flags of `bsha families`, as the fields of `FamilySettings`.
    runtime : Threads, memory and the like, which do not change the result.

    Examples
    --------
    >>> api.families("twins.csv", "families.h5")
    """
    with Job("families", out, settings, runtime, table=table) as job:
        record = check(job, Outline())
        with job.write() as file:
            record.write(file)
    return job.out


def check(job: Job[FamilySettings], known: Outline) -> FamiliesFile:
    known.design, (table,) = Families(), job.paths["table"]
    found = read_families(*read_tables([table], job.settings.id_column, job.settings.where, COLUMNS))
    order = found.usable(job.journal.lose)
    pedigree = Pedigree.from_tree(found.pedigree)[order]
    known.design, known.related = Families(pedigree), found.people[order]
    job.summary.update(n_samples=len(order), layout=found.layout, **pedigree.counts())
    log.info(f"Read {table} in the {found.layout} layout: {len(order):,} people in {in_words(job.summary)}.")
    if limitation := pedigree.limitation():
        if not len(pedigree.pairs.first):
            raise InputError(f"{table}: {limitation} Check its column of families.")
        names = dict.fromkeys(found.names[row] for row in order[pedigree.pairs.first])
        job.journal.caution(limitation, f"The families with relatives are {some(names)}.")
    return FamiliesFile(known.related, pedigree.tree())

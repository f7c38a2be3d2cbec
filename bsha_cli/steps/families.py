"""`bsha families`: read who is whose twin."""

from pathlib import Path

from bsha_cli.arrays import Array
from bsha_cli.errors import InputError, number_of, some
from bsha_cli.formats import store
from bsha_cli.formats.families import COLUMNS, Families, read_families
from bsha_cli.formats.files import PathLike
from bsha_cli.formats.tables import read_tables
from bsha_cli.progress import log
from bsha_cli.settings import FamilySettings, Runtime
from bsha_cli.stats.twins.pedigree import Pedigree
from bsha_cli.steps.job import Job


def families(
    table: PathLike, out: PathLike, settings: FamilySettings = FamilySettings(), *, runtime: Runtime = Runtime()
) -> Path:
    """Read twins, siblings and singletons from a long table or APACE's, HCP's, ABCD's or SOLAR's layout."""
    with Job("families", out, settings, runtime, table=table) as job:
        found = read_families(*read_tables([Path(table)], settings.id_column, settings.where, COLUMNS))
        order = found.usable(job.lose)
        pedigree = Pedigree(**found.pedigree)[order]
        job.summary.update(n_samples=len(order), layout=found.layout, **pedigree.counts())
        log.info(f"Read {table} in the {found.layout} layout: {describe(pedigree)}.")
        if limitation := pedigree.limitation():
            if not len(pedigree.pairs.first):
                raise InputError(f"{table}: {limitation} Check its column of families.")
            job.caution(limitation, _related(found, order[pedigree.pairs.first]))
        with job.write() as file:
            store.write_tree(file, {"people": found.people[order].tree(), "pedigree": pedigree.tree()})
    return job.out


def describe(pedigree: Pedigree) -> str:
    counts = pedigree.counts()
    return (
        "{people:,} people in {n_families:,} families, with {n_mz_pairs:,} MZ pairs, {n_dz_pairs:,} DZ pairs, "
        "{n_sibling_pairs:,} pairs of siblings, {n_half_sibling_pairs:,} of half-siblings and "
        "{alone}"
    ).format(people=len(pedigree), alone=number_of(counts["n_singletons"], "singletons"), **counts)


def _related(found: Families, rows: Array) -> str:
    return f"The families with relatives are {some(dict.fromkeys(found.names[row] for row in rows))}."

"""The mean h² of the whole mask and of each region, and left against right. They are the same for every method."""

from typing import Any

import numpy as np
from scipy import sparse

from bsha_cli.common.errors import number_of
from bsha_cli.formats import Space, Tree
from bsha_cli.formats.sides import left_and_right
from bsha_cli.jobs import Job
from bsha_cli.runtime import log
from bsha_cli.stats.averages import weighted_sums
from bsha_cli.stats.pvalues import SIGNIFICANT, logp_fdr
from bsha_cli.stats.study import Moments

_ENDS = {"": "value", "_lower": "lower", "_upper": "upper"}


def regional_means(study: Moments, space: Space) -> Tree:
    """`whole` for the summary, and the columns of the tables `regions` (of an image) and `hemispheres`."""
    names, sizes = np.array(space.region_names), np.bincount(space.region, minlength=len(space.region_names))
    means = sparse.csr_array((1 / sizes[space.region], (space.region, np.arange(len(space)))), (len(names), len(space)))
    pairs = {name: pair for name, pair in left_and_right(space.region_names).items() if sizes[list(pair)].all()}
    left, right = np.reshape(list(pairs.values()), (-1, 2)).astype(int).T
    rows = [sparse.csr_array(np.full((1, len(space)), 1 / len(space))), means[left] - means[right]]
    found = weighted_sums(study, sparse.vstack([*rows, means] if space.is_image else rows))
    tables: Tree = {"whole": {f"whole_h2{end}": float(found[key][0]) for end, key in _ENDS.items()}}
    if space.is_image:
        own = slice(1 + len(pairs), None)
        tables["regions"] = {f"region_h2{end}": np.where(sizes, found[key][own], np.nan) for end, key in _ENDS.items()}
    if pairs:
        own = slice(1, 1 + len(pairs))
        tables["hemispheres"] = {"pair": np.array(list(pairs)), "left": names[left], "right": names[right]}
        tables["hemispheres"] |= {f"difference{end}": found[key][own] for end, key in _ENDS.items()}
        tables["hemispheres"] |= {"logp": found["logp"][own], "logp_fdr": logp_fdr(found["logp"][own])}
    return tables


def tell(job: Job[Any], space: Space, tables: Tree | None) -> Tree:
    """Open the job's finding with these means; returns the tables to store. Parts of format version 1 have none."""
    if not tables:
        return {}
    job.summary.update(tables["whole"])
    if len(space) > 1:
        mean = "{whole_h2:.2f} (95% interval {whole_h2_lower:.2f} to {whole_h2_upper:.2f})".format(**job.summary)
        job.summary["finding"] = (
            f"Over all {number_of(len(space), space.unit)}, h² averages {mean}. {job.summary['finding']}"
        )
    if "hemispheres" in tables:
        differ = tables["hemispheres"]["logp_fdr"] >= SIGNIFICANT
        log.info(f"Left and right differ in {differ.sum():,} of {number_of(len(differ), 'pairs')}, at an FDR of 5%.")
    return {name: table for name, table in tables.items() if name != "whole"}

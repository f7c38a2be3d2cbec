"""Each person's mean in each region, where people have gaps."""

import numpy as np

from bsha_cli.common.arrays import Array, Rows, blocks
from bsha_cli.runtime import imap
from bsha_cli.stats.cleaning.marking import LEAST_COVERAGE, fewest_at_voxel, mark


def region_means(images: Rows, region: Array, raw: bool) -> tuple[Array, Array]:
    """The regions that have usable voxels, and the (N, regions) means of (N, V) `images` in them.

    Voxels differ in level, so a person with gaps is compared with the others in the voxels that they do have.
    One who lacks over a tenth of a region lacks its mean. With `raw`, only voxels that everybody has count.
    """
    people = images.shape[0]

    def sums(block: slice) -> tuple[Array, Array]:
        marked = mark(images[:, block], image=True, raw=raw)
        kept = marked.count >= fewest_at_voxel(people, raw)
        values, own = marked.values[kept], region[block][kept]
        present, regions = ~np.isnan(values), np.unique(own)
        level = marked.quantile(0.5)[kept, None].astype(np.float64)
        member = (regions[:, None] == own).astype(np.float64)
        terms = (np.where(present, values - level, 0), present, level + 0 * present, np.ones_like(present))
        return regions, np.array([member @ term for term in terms])

    totals = np.zeros((4, region.max() + 1, people))
    for regions, each in imap(sums, blocks(len(region), 1024)):
        totals[:, regions] += each
    regions = np.flatnonzero(totals[3, :, 0])
    deviations, counts, levels, sizes = totals[:, regions]
    return regions, (levels / sizes + deviations / np.where(counts >= LEAST_COVERAGE * sizes, counts, np.nan)).T

"""The methods of `bsha estimate` that need a GRM."""

from bsha_cli.common.arrays import Array
from bsha_cli.designs.unrelated.stats import moments
from bsha_cli.designs.unrelated.stats.study import UnrelatedStudy


def mmhe(study: UnrelatedStudy, block: slice, _: object) -> dict[str, Array]:
    return moments.mmhe(study.segment(block).score_test())


def megha(study: UnrelatedStudy, block: slice, _: object) -> dict[str, Array]:
    return moments.megha(study.segment(block).score_test())

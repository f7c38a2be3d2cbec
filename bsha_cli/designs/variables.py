"""A second variable for a projected study's people, and the groups of tests that can share those people."""

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import numpy as np

from bsha_cli.common.arrays import Array
from bsha_cli.common.errors import InputError, number_of, some
from bsha_cli.designs.projected import Projected
from bsha_cli.formats.covariates import known_labels
from bsha_cli.formats.tables import read_tables, without_codes
from bsha_cli.runtime import log
from bsha_cli.stats.cleaning.groups import Grouping
from bsha_cli.stats.cleaning.voxels import Cleaner

# Up to this share of people, a gap holds the mean. Past it, or where that is quick, the rest are analysed alone.
_FEW_GAPS, _QUICK = 0.05, 3e11
_MOST_STREAMED_GROUPS = 20
_SKIMMED = 256  # voxels; whoever lacks them all lacks the image
_BASELINE = re.compile(
    r"(healthy |normal )?controls?|ctr?l|con|cn|cu|hc|nc|nl|tdc?|healthy|normal|unaffected|placebo"
    r"|non-?carrier|no|false|(.*[ _-])?neg(ative)?|.*[-−]"
)
_STATUS = re.compile(r"pheno|affect|case", re.IGNORECASE)
FEWEST_PEOPLE = 20  # beyond the covariates


def read_column(data: Projected, path: Path, settings: Any) -> tuple[str, Array]:
    """What to call the one column asked for, and its values for the study's people.

    Two labels become 0 and 1, the controls being 0.
    """
    (table,) = read_tables([path], settings.id_column, settings.where, settings.columns)
    names = table.matching(settings.columns) if settings.columns else list(table.columns)
    if len(names) != 1:
        raise InputError(f"Name one column of {path} with --columns. It has {some(names or table.columns, 20)}.")
    called = repr(name := names[0])
    if (values := table.numbers(name)) is None:
        labels = known_labels(table, name)
        levels = sorted(np.setdiff1d(labels, [""]).tolist(), key=lambda level: not _BASELINE.fullmatch(level))
        if len(levels) != 2:
            raise InputError(
                f"The column {name!r} of {path} has the labels {some(levels)}. It needs numbers, or two labels."
            )
        baseline, other = (table.columns[name][int(np.argmax(labels == level))].strip() for level in levels)
        called += f" ({other} against {baseline})"
        values = np.where(labels == "", np.nan, labels == levels[1])
    elif table.plink and _STATUS.search(name) and set(values[~np.isnan(values)]) == {0, 1, 2}:
        log.info(f"In {called}, 1 is a control, 2 a case and 0 missing, as in PLINK.")
        values[values == 0] = np.nan
    elif not data.file.step.facts.get("raw", True):
        values = without_codes(table, name, values)
    rows = table.people.match(data.record.people)
    return called, np.where(rows >= 0, values[rows], np.nan)


def cleaned(data: Projected, name: str, values: Array, raw: bool = False) -> tuple[Array, Array, float]:
    """(1, N) residuals on the study's covariates, cleaned as its own traits were; who lacks it; and their unit."""
    facts, design = data.file.step.facts, data.record.design
    groupings = [] if raw else [Grouping.of(labels, design) for labels in (data.record.groups or {}).values()]
    cleaner = Cleaner(design, groupings, False, raw or facts.get("raw", True), facts["rank_normalize"] and not raw)
    found = cleaner(values[:, None].astype(float))
    if found.count[0] < design.shape[1] + FEWEST_PEOPLE:
        raise InputError(
            f"Only {number_of(int(found.count[0]), 'people')} of the study's have {name}, which is too few."
        )
    if not found.usable[0]:
        raise InputError(
            f"Among the study's people {name} is constant, or its covariates explain it. Is it one of them?"
        )
    count_those_with(data, name, ~found.gaps[0])
    return found.values, found.gaps[0], float(found.unit[0])


def count_those_with(data: Projected, name: str, having: Array) -> None:
    data.job.journal.lose(int(np.sum(~having)), f"they lack {name}")
    data.job.summary["n_samples"] = int(having.sum())


@dataclass(frozen=True)
class Second:
    """Test t is of the study's voxel `first[t]`, and of `values(t)`, which the people `absent(t)` lack.

    Each takes an array of tests, and may give one row for all.
    """

    first: Array
    values: Callable[[Array], Array]
    absent: Callable[[Array], Array]
    is_single: bool = False

    @classmethod
    def single(cls, data: Projected, values: Array, absent: Array) -> Self:
        return cls(np.arange(len(data.space)), lambda _: values, lambda _: absent[None], True)

    def groups(self, data: Projected) -> Iterator[tuple[Array, Array]]:
        """Tests that are of the same people, and the mask of those. An image's own gaps are few."""
        tests, people = np.arange(len(self.first)), data.gaps.people
        if data.space.is_image:
            absent = self.absent(tests[:: -(-len(tests) // _SKIMMED)]).all(axis=0)
            yield tests, ~absent | (absent.mean() <= _FEW_GAPS)
            return
        gaps = np.packbits(data.gaps.missing(slice(None)), axis=1)[self.first] | np.packbits(self.absent(tests), axis=1)
        count, streamed = len(np.unique(gaps, axis=0)), data.record.products is not None
        if count * float(people) ** 3 > _QUICK:
            most = np.inf if streamed and count > _MOST_STREAMED_GROUPS else _FEW_GAPS * people
            gaps[[np.unpackbits(row).sum() <= most for row in gaps]] = 0
        patterns, pattern = np.unique(gaps, axis=0, return_inverse=True)
        for number, bits in enumerate(patterns):
            yield tests[pattern.ravel() == number], np.unpackbits(bits, count=people) == 0

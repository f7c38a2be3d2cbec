"""Who is in the analysis: the people whom every file has, with every covariate."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np

from bsha_cli.arrays import Array
from bsha_cli.errors import InputError, some
from bsha_cli.formats.covariates import Covariate, read_covariates
from bsha_cli.formats.people import People
from bsha_cli.formats.tables import read_tables
from bsha_cli.progress import log
from bsha_cli.settings import ProjectSettings
from bsha_cli.stats.residuals import orthonormal_design

_FEWEST_SPARE = 4


@dataclass(frozen=True)
class Cohort:
    """`people`, in the order of the GRM or families, with their rows there, in the traits and in each covariate."""

    people: People
    relation_rows: Array
    trait_rows: Array
    covariates: list[tuple[Covariate, Array]]

    @classmethod
    def match(
        cls,
        related: People,
        measured: People,
        tables: Sequence[Path],
        settings: ProjectSettings,
        lose: Callable[[int, str], None],
    ) -> Self:
        read = read_tables(tables, settings.id_column)
        covariates = read_covariates(read, settings.columns, settings.categorical)
        trait_rows = measured.match(related)
        kept = trait_rows >= 0
        lose(int(np.sum(~kept)), f"they are in {Path(related.source).name}, but have no image or trait")
        lose(
            len(measured) - int(kept.sum()), f"they have an image or trait, but are not in {Path(related.source).name}"
        )
        matched = []
        for table in read:
            if own := [covariate for covariate in covariates if covariate.table is table]:
                rows = table.people.match(related)
                gaps = [(rows < 0, f"they are not in {table.path.name}")]
                gaps += [(each.missing[rows], f"{each.name} is missing in {table.path.name}") for each in own]
                for lacking, reason in gaps:
                    lose(int(np.sum(kept & lacking)), reason)
                    kept &= ~lacking
                matched += [(covariate, rows) for covariate in own]
            else:
                log.warning(f"No covariate is taken from {table.path}.")
        if kept.sum() <= _FEWEST_SPARE:
            raise InputError(
                f"Only {kept.sum()} people are in every file with every covariate, so h² is not identifiable. "
                "Check the IDs, and choose the covariates with --columns."
            )
        return cls(related, np.arange(len(related)), trait_rows, matched).among(kept)

    def __len__(self) -> int:
        return len(self.people)

    def among(self, kept: Array) -> Self:
        covariates = [(covariate, rows[kept]) for covariate, rows in self.covariates]
        return type(self)(self.people[kept], self.relation_rows[kept], self.trait_rows[kept], covariates)

    def design(self) -> tuple[Array, list[str]]:
        """An orthonormal basis of the intercept and the covariates, and the names of those that count."""
        named = [(c.name, *column) for c, rows in self.covariates for column in c.design(rows).items()]
        columns = np.array([values for _, _, values in named]).reshape(-1, len(self)).T
        basis, redundant = orthonormal_design(columns)
        if len(self) - basis.shape[1] < _FEWEST_SPARE:
            raise InputError(
                f"{len(self):,} people are too few for {len(named) + 1:,} covariates, so h² is not identifiable. "
                "Choose fewer with --columns."
            )
        if redundant:
            log.info(f"Dropped the covariates {some((named[n][1] for n in redundant), 10)}: constant or collinear.")
        return basis, list(dict.fromkeys(each[0] for n, each in enumerate(named) if n not in redundant))

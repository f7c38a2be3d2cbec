"""Covariates from any number of tables, as columns of a design matrix."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from bsha_cli.arrays import Array
from bsha_cli.errors import InputError, some
from bsha_cli.formats.tables import Table
from bsha_cli.progress import log


@dataclass(frozen=True)
class Covariate:
    """One column of `table`: numbers with NaN for missing, or labels with empty text for missing."""

    table: Table
    name: str
    values: Array

    @property
    def categorical(self) -> bool:
        return self.values.dtype.kind == "U"

    @property
    def missing(self) -> Array:
        return self.values == "" if self.categorical else np.isnan(self.values)

    def design(self, rows: Array) -> dict[str, Array]:
        """Its named columns for these rows: itself, or an indicator for each level but the first."""
        values = self.values[rows]
        if not self.categorical:
            log.info(f"Covariate {self.name}: numeric, from {values.min():g} to {values.max():g}.")
            return {self.name: values}
        levels = np.unique(values)
        log.info(f"Covariate {self.name}: categorical, with levels {some(levels, 8)}.")
        return {f"{self.name}={level}": (values == level).astype(float) for level in levels[1:] if len(levels) > 1} or {
            self.name: np.zeros(len(values))
        }


def read_covariates(tables: Sequence[Table], columns: Sequence[str], categorical: Sequence[str]) -> list[Covariate]:
    """The `columns` (by default all) of `tables`. Text columns and those named `categorical` are labels."""
    for name in (*columns, *categorical):
        if not any(table.named(name) for table in tables):
            known = [name for table in tables for name in table.columns]
            where = f"They have {some(known, 20)}." if known else "Give them with --covariates."
            raise InputError(f"No table of covariates has a column {name!r}. {where}")
    covariates = []
    for table in tables:
        labelled = {table.named(name) for name in categorical}
        wanted = {table.named(name) for name in columns} | labelled
        for name in table.columns:
            if not columns or name in wanted:
                numbers = None if name in labelled else table.numbers(name)
                covariate = Covariate(table, name, table.labels(name) if numbers is None else numbers)
                if covariate.missing.all() and name not in wanted:
                    log.info(f"The column {name!r} of {table.path} is empty, and is skipped.")
                else:
                    covariates.append(_checked(covariate))
    return covariates


def _checked(covariate: Covariate) -> Covariate:
    present = covariate.values[~covariate.missing]
    levels = len(np.unique(present)) if covariate.categorical else 0
    if levels > max(len(present) / 3, 5):
        raise InputError(
            f"The column {covariate.name!r} of {covariate.table.path} has {levels:,} different labels for "
            f"{len(present):,} people, such as {some(present, 2)}. Choose the covariates with --columns."
        )
    return covariate

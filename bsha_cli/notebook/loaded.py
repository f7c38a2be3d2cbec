"""A result in memory."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import dataclass
from functools import cached_property
from html import escape
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from bsha_cli.common.arrays import Array
from bsha_cli.common.errors import UsageError, number_of, some
from bsha_cli.formats import PathLike, Result, Stored, Tree
from bsha_cli.formats.results import KINDS
from bsha_cli.formats.writers import images_of
from bsha_cli.report import tables

if TYPE_CHECKING:
    import pandas as pd


def load(path: PathLike) -> Loaded:
    """Read the result of any analysis. A step takes it in place of its path.

    Parameters
    ----------
    path : The output of an analysis, such as `bsha sample` or `estimate`.

    Examples
    --------
    >>> api.load("posterior.h5").table("regions")
    """
    with Stored(Path(path), *KINDS) as file:
        return Loaded(Path(path), Result.read(file))


@dataclass(frozen=True, repr=False)
class Loaded:
    """`maps` and `tables` list the names that `image`, `array` and `table` take; they are those of `bsha maps`."""

    path: Path
    _result: Result

    def __fspath__(self) -> str:
        return str(self.path)

    @property
    def summary(self) -> Tree:
        return self._result.summary

    @property
    def warnings(self) -> list[str]:
        return [caution for step in self._result.history for caution in step.cautions]

    @cached_property
    def _maps(self) -> dict[str, Array]:
        result = self._result
        return (
            {**result.maps, "selected": result.selected, "mask": np.ones(len(result.space), bool)}
            if result.maps
            else {}
        )

    @cached_property
    def _tables(self) -> dict[str, tables.Columns]:
        return tables.all_of(self._result)

    @property
    def maps(self) -> list[str]:
        return list(self._maps)

    @property
    def tables(self) -> list[str]:
        return list(self._tables)

    def _known(self, name: str, names: Collection[str], what: str) -> str:
        if name not in names:
            raise UsageError(f"{self.path} has no {what} {name!r}. It has {some(names, 60) or 'none'}.")
        return name

    def array(self, name: str) -> Array:
        """One value for each voxel, vertex or trait analysed. A volume's are in the order of `data[mask]`."""
        return self._maps[self._known(name, self._maps, "map")][self._result.space.array_order]

    def image(self, name: str) -> Any:
        """A nibabel image like the input's, with 0 outside the mask; for two hemispheres, the left and the right."""
        values, space = self._maps[self._known(name, self._maps, "map")], self._result.space
        if not space.is_image:
            raise UsageError(f"{self.path} is of a table, so it has no images. Use .array or .table.")
        first, *other = images_of(name, space.grid, space.spread(values)).values()
        return (first, *other) if other else first

    def table(self, name: str) -> pd.DataFrame:
        import pandas as pd

        return pd.DataFrame(self._tables[self._known(name, self._tables, "table")])

    def _lines(self) -> list[str]:
        result, space = self._result, self._result.space
        heading = (
            f"{result.label}: {number_of(self.summary['n_samples'], 'people')}, {number_of(len(space), space.unit)}"
        )
        listed = [
            f"{what}: {', '.join(names)}" for what, names in (("Maps", self.maps), ("Tables", self.tables)) if names
        ]
        return [heading, self.summary["finding"], *(f"Warning: {each}" for each in self.warnings), *listed]

    def __repr__(self) -> str:
        return "\n".join(self._lines())

    def _repr_html_(self) -> str:
        heading, *rest = map(escape, self._lines())
        return f"<p><b>{heading}</b></p>" + "".join(f"<p>{line}</p>" for line in rest)

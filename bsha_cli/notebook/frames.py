"""DataFrames, as the tables that a step reads."""

from collections.abc import Collection
from pathlib import Path
from typing import Any

import pandas as pd

from bsha_cli.common.errors import UsageError
from bsha_cli.formats.layouts import ID_COLUMNS, simplified


def with_ids(traits: Any, ids: Any) -> pd.DataFrame:
    """From an array of (people, traits)."""
    if len(traits) != len(ids):
        raise UsageError(f"table has {len(traits):,} rows, and ids has {len(ids):,}. Give one ID for each row.")
    frame = pd.DataFrame(traits.reshape(len(traits), -1), pd.Index(list(ids), name="id"))
    return frame.rename(columns=lambda n: f"trait_{n + 1}")


def save_labels(path: Path, names: Any) -> None:
    """The reader takes a first column with no heading for the codes, unless another column has them."""
    if isinstance(names, list | tuple):
        names = dict(enumerate(names))
    frame = pd.Series(names).to_frame("name") if isinstance(names, dict | pd.Series) else names
    frame.to_csv(path, index_label="" if _may_count_rows(frame) else None)


def save_connections(path: Path, frame: pd.DataFrame) -> None:
    frame.to_csv(path, index=not (_may_count_rows(frame) or _among(frame.columns, ID_COLUMNS)), index_label="id")


def save_people(path: Path, frame: Any, id_columns: Collection[str]) -> None:
    """A table with a row for each person."""
    frame, id_names = pd.DataFrame(frame, copy=True), {*ID_COLUMNS, *map(simplified, id_columns)}
    if frame.columns.nlevels > 1:
        frame.columns = ["_".join(filter(None, map(str, parts))) for parts in frame.columns]
    if not _among(frame.columns, id_names):
        if _may_count_rows(frame):  # row numbers survive filtering and sorting, and would match IDs such as 1, 2, 3
            raise UsageError(
                f"{path.stem} has no column of IDs, and its index may only count the rows. Name the column in "
                "`id_column` or, if the index holds the IDs, say `.rename_axis('id')`."
            )
        frame = frame.reset_index(
            names=None if frame.index.nlevels > 1 or _among(frame.index.names, id_names) else "id"
        )
    for name in _among(frame.columns, id_names):
        frame[name] = [_as_id(value) for value in frame[name]]
    if path.stem.startswith("covariates"):
        _keep_categories(frame)
    frame.to_csv(path, index=False)


def save_grm(stem: Path, frame: Any) -> Path:
    if not hasattr(frame, "columns") or list(map(_as_id, frame.columns)) != list(map(_as_id, frame.index)):
        raise UsageError("A GRM must be a square DataFrame, with the people's IDs as its index and its columns.")
    stem.with_suffix(".rel.id").write_text("#IID\n" + "".join(f"{_as_id(name)}\n" for name in frame.index), "utf-8")
    frame.to_numpy("<f4").tofile(path := stem.with_suffix(".rel.bin"))
    return path


def _may_count_rows(frame: pd.DataFrame) -> bool:
    return list(frame.index.names) == [None] and frame.index.dtype.kind in "iu"


def _among(names: Any, wanted: Collection[str]) -> list[Any]:
    return [name for name in names if simplified(str(name)) in wanted]


def _as_id(value: Any) -> str:
    """So that 1.0 is 1, and b"p1" is p1."""
    if isinstance(value, bytes):
        return value.decode()
    return "" if pd.isna(value) else f"{value:.0f}" if pd.api.types.is_float(value) and value % 1 == 0 else str(value)


def _keep_categories(frame: pd.DataFrame) -> None:
    """Numbered categories would be read as a quantity."""
    for name, column in frame.select_dtypes("category").items():
        if column.cat.categories.dtype.kind in "fiu" and column.nunique() > 2:
            frame[name] = column.cat.rename_categories(lambda code: f"level {code}")

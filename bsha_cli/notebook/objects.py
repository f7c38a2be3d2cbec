"""DataFrames, arrays and nibabel images as a step's inputs.

Each is saved in a scratch folder and read as any file is, so it meets the same checks and gives the same result.
"""

import inspect
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import wraps
from os import PathLike
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import nibabel as nib
import numpy as np

from bsha_cli.common.errors import UsageError
from bsha_cli.declarations.commands import Command
from bsha_cli.formats.files import SCRATCH
from bsha_cli.formats.tables import read_ids
from bsha_cli.notebook import volumes

_LISTS_OF_IDS = ("ids", "keep", "remove")
_IMAGES = ("atlas", "mask", "like", "mesh", "stack", "anatomy", "truth", "within")


def taking_objects(command: Command) -> Callable[..., Path]:
    """The `command`'s function."""
    step, names = getattr(command.step, command.name), [each.name for each in command.inputs if each.read]

    @wraps(step)
    def call(*arguments: Any, **keywords: Any) -> Path:
        given = inspect.signature(step).bind(*arguments, **keywords).arguments
        held = [name for name in names if not _holds_only_paths(name, given.get(name))]
        if not held:
            return Path(step(**given))
        from bsha_cli.notebook import frames  # pandas is slow to import

        with TemporaryDirectory(prefix=SCRATCH) as folder:
            id_columns = getattr(given.get("settings"), "id_column", ())
            saver = _Saver(Path(folder), {name: given.get(name) for name in names}, id_columns)
            if isinstance(given.get("table"), np.ndarray) and given.get("ids") is not None:
                ids = (
                    read_ids(Path(ids), id_columns).iid if isinstance(ids := given.pop("ids"), str | PathLike) else ids
                )
                given["table"], held = frames.with_ids(given["table"], ids), sorted({*held} - {"ids"})
            return Path(step(**given | {name: saver.save(name, given[name]) for name in held}))

    return call


def _holds_only_paths(name: str, given: Any) -> bool:
    many = isinstance(given, list | tuple) and name not in (*_LISTS_OF_IDS, "labels")
    return given is None or all(isinstance(each, str | PathLike) for each in (given if many else [given]))


@dataclass(frozen=True)
class _Saver:
    """Writes any of a step's `inputs` into a `folder`."""

    folder: Path
    inputs: dict[str, Any]
    id_columns: Sequence[str]

    def save(self, name: str, given: Any) -> Path | list[Path]:
        from bsha_cli.notebook import frames

        stem, many = self.folder / name.rstrip("_"), isinstance(given, list | tuple)
        path = stem.with_suffix(".csv")
        if name in _LISTS_OF_IDS and np.ndim(given) == 1:
            if len(given):
                return self._one(name, stem, frames.with_ids(np.empty((len(given), 0)), given))
            path.touch()
        elif name == "labels" and (many or isinstance(given, dict) or hasattr(given, "to_csv")):
            frames.save_labels(path, given)
        elif name == "connectivity" and isinstance(given, np.ndarray):
            np.savetxt(path, given, delimiter=",")
        elif name == "connectivity" and hasattr(given, "to_csv"):
            frames.save_connections(path, given)
        elif name == "import_":
            return frames.save_grm(stem, given)
        else:
            return self._several(name, stem, list(given) if many else [given])
        return path

    def _several(self, name: str, stem: Path, given: list[Any]) -> Path | list[Path]:
        if name == "stack" and len(given) > 2:
            given = [volumes.stacked(given)]
        if name in _IMAGES and len(given) == 1 and isinstance(given[0], np.ndarray):
            given = volumes.images_from(name, given[0], self.inputs)
        if len(given) == 1:
            return self._one(name, stem, given[0])
        return [self._one(name, Path(f"{stem}_{n + 1}"), each) for n, each in enumerate(given)]

    def _one(self, name: str, stem: Path, given: Any) -> Path:
        from bsha_cli.notebook import frames

        if isinstance(given, str | PathLike):
            return Path(given)
        if isinstance(given, nib.filebasedimages.FileBasedImage):
            return volumes.save_image(stem, given)
        if name not in _IMAGES and hasattr(given, "to_csv"):
            frames.save_people(path := stem.with_suffix(".csv"), given, self.id_columns)
            return path
        wanted = "People are matched by ID, so a table must be a DataFrame with their IDs as a column or as its index."
        wanted = "Give one array, or nibabel images." if name in _IMAGES else wanted
        wanted = "Give a dict, a list or a DataFrame of names." if name == "labels" else wanted
        raise UsageError(f"{stem.name} cannot be this {type(given).__name__}. {wanted}")

"""A result as `sample`, `estimate`, `permute` or `compare` stored it."""

from dataclasses import dataclass
from typing import Self

from bsha_cli.arrays import Array
from bsha_cli.formats import store
from bsha_cli.formats.space import Space

_EXTRAS = ("region_probability", "traces", "maxima", "fold_scores")


@dataclass(frozen=True)
class Result:
    """`maps` and `selected` have one value for each voxel of `space`; `history` ends with the result's own step."""

    kind: str
    space: Space
    maps: dict[str, Array]
    selected: Array
    extras: store.Tree
    history: list[store.Tree]

    @classmethod
    def read(cls, file: store.Stored) -> Self:
        extras = {name: file[name] for name in _EXTRAS if name in file}
        return cls(
            file.kind, Space.from_tree(file["space"]), file["maps"], file["selected"], extras, file.about["history"]
        )

    @property
    def summary(self) -> store.Tree:
        return self.history[-1]["summary"]

    @property
    def settings(self) -> store.Tree:
        return self.history[-1]["settings"]

    @property
    def cautions(self) -> list[str]:
        return [caution for record in self.history for caution in record["cautions"]]

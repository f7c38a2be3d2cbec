"""The file that an analysis writes."""

from dataclasses import dataclass
from typing import Self

from bsha_cli.common.arrays import Array
from bsha_cli.declarations.commands import ANALYSES, COMMANDS
from bsha_cli.declarations.estimators import ESTIMATORS
from bsha_cli.formats.space import Space
from bsha_cli.formats.store import Step, Stored, Tree
from bsha_cli.formats.styles import STANDARD, Style

KINDS = [command.kind for command in ANALYSES]


@dataclass(frozen=True)
class Result:
    """`maps` and `selected` have one value for each voxel of `space`, and `extras` are the file's other entries.

    `step` wrote it, after the rest of its `history`.
    """

    kind: str
    space: Space
    maps: dict[str, Array]
    styles: dict[str, Style]
    selected: Array
    extras: Tree
    step: Step
    history: list[Step]

    @classmethod
    def read(cls, file: Stored) -> Self:
        entries = {name: file[name] for name in file.file if name not in ("about", "provenance")}
        space, maps, selected = (entries.pop(name) for name in ("space", "maps", "selected"))
        known = {name: Style(*style) for name, style in entries.pop("styles", {}).items()} | STANDARD
        styles = {name: style for name, style in known.items() if name in maps}
        return cls(file.kind, Space.from_tree(space), maps, styles, selected, entries, file.step, file.history)

    @property
    def summary(self) -> Tree:
        return self.step.summary

    @property
    def project(self) -> Step:
        return next(step for step in self.history if step.command == "project")

    @property
    def variant(self) -> str:
        """How its model departs from the default for families, such as "AE" or "twins only"; or else empty."""
        model, alone = self.step.settings.get("model", "ace"), self.step.settings.get("twins_only", False)
        return ", ".join([model.upper()] * (model != "ace") + ["twins only"] * alone)

    @property
    def label(self) -> str:
        method = (ESTIMATORS.get(self.summary["method"]) or COMMANDS[self.step.command]).label
        return f"{method} ({self.variant})" if self.variant else method

    @property
    def subject(self) -> str:
        """What tells it from another result of its method, if anything does."""
        return (
            self.summary.get("predictor")
            or self.summary.get("partner")
            or "in a mask" * self.summary.get("within_mask", 0)
        )

    def _first_of(self, *names: str) -> str:
        own = [name for name in self.styles if name not in STANDARD]
        return next(name for name in (*own, *names) if name in self.maps)

    @property
    def main(self) -> str:
        """The map to show first: the first of its own, or else h² if its model has that, or else its test."""
        return self._first_of("c2" if self.step.settings.get("model") == "ce" else "h2", "logp_tfce")

    @property
    def strength(self) -> Array:
        """What ranks its voxels, for the peaks of clusters."""
        name = (
            "logp"
            if self.styles[self.main].signed and "logp" in self.maps
            else self._first_of("h2_mean", "score", "logp")
        )
        return abs(self.maps[name]) if self.styles[self.main].signed else self.maps[name]

    @property
    def shows_selected(self) -> bool:
        """Whether its main map is best seen only where it is selected."""
        return bool(self.selected.any()) and self.summary["method"] != "smooth"

    def style_of(self, name: str) -> Style:
        """Of any map. An interval's end takes its estimate's scale."""
        stem, _, end = name.rpartition("_")
        if end in ("lower", "upper") and stem in self.maps:
            return (own := self.style_of(stem))._replace(label=f"{own.label}, {end} end of its 95% interval")
        return self.styles.get(name) or Style(name, None, bool((self.maps[name] < 0).any()), name.startswith("logp"))

    def shown_in(self, *places: str) -> dict[str, Style]:
        """Under the CE model h² is 0, and c² takes its place."""
        styles = self.styles
        if self.main == "c2":
            own = {f"c2_{end}": STANDARD[f"h2_{end}"] for end in ("lower", "upper")}
            styles = {"c2": STANDARD["h2"]._replace(label="c²")} | own
            styles |= {name: style for name, style in self.styles.items() if not name.startswith(("h2", "c2"))}
        return {name: style for name, style in styles.items() if set(places) & set(style.shown.split())}

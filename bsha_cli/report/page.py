"""Results as one HTML page. It needs no network, names no participant, and escapes all users' text."""

import base64
import math
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import jinja2
import numpy as np
from markupsafe import Markup, escape

from bsha_cli.arrays import Array
from bsha_cli.errors import number_of
from bsha_cli.formats.grids import TraitGrid, VolumeGrid
from bsha_cli.formats.results import Result
from bsha_cli.formats.seals import BLANK_SEAL
from bsha_cli.formats.space import Space
from bsha_cli.formats.store import Tree
from bsha_cli.report import figures, methods, quality, tables, viewer
from bsha_cli.report.views import Lattice, View, surface_views

_LABELS = {
    "bsha": "BSHA",
    "smooth": "Smooth",
    "falconer": "Falconer",
    "bayes-reml": "Bayes ReML",
    "permutation": "Permutation",
}
_ORDER = ("comparison", "posterior", "estimate", "permutations")
_HEADINGS = {
    **{"n_voxels": "Size", "mean_h2": "Mean h²", "peak_h2": "Peak h²", "peak_pip": "Peak probability", "h2": "h²"},
    **{"peak_logp_fdr": "FDR p", "peak_logp_fwe": "Voxel p", "peak_logp_tfce": "TFCE p", "c2": "c²", "e2": "e²"},
    **{"peak_logp_cluster_size": "Size p", "peak_logp_cluster_mass": "Mass p", "region": "Region of peak"},
    **{"h2_lower": "95% from", "h2_upper": "to", "logp": "p", "logp_fdr": "FDR p", "logp_fwe": "Family-wise p"},
    **{"pip": "Probability", "trait": "Trait", "n": "People", "x": "x", "y": "y", "z": "z"},
}
_MOST_CLUSTERS, _MOST_ROWS = 15, 200


def render(results: Sequence[Result], fingerprint: str) -> str:
    """Results that come from one projected file share a section."""
    groups: dict[str, list[Result]] = {}
    for result in results:
        groups.setdefault(result.history[-2]["fingerprint"], []).append(result)
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("bsha_cli.report", "assets"),
        autoescape=True,
        trim_blocks=True,
        undefined=jinja2.StrictUndefined,
    )
    environment.filters.update(
        png=lambda data: "data:image/png;base64," + base64.b64encode(data).decode(),
        cell=_cell,
        number_of=number_of,
        prose=_prose,
    )
    studies = [StudySection(sorted(group, key=lambda result: _ORDER.index(result.kind))) for group in groups.values()]
    return environment.get_template("report.html").render(studies=studies, fingerprint=fingerprint, seal=BLANK_SEAL)


def _prose(text: str) -> Markup:
    """A message, escaped, with its `commands` and --flags set as code."""
    return Markup(re.sub(r"`([^`]+)`|(--[a-z][\w-]+)", r"<code>\1\2</code>", str(escape(text))))


def _cell(value: Any, column: str = "") -> str:
    if isinstance(value, str):
        return value
    if value is None or not math.isfinite(value):
        return "–"
    if "logp" in column:
        return f"{10 ** -float(value):.2g}" if value < 300 else "< 1e-300"
    if column in ("x", "y", "z"):
        return str(round(value))
    return f"{value:,}" if isinstance(value, int | np.integer) else f"{value:.2f}"


def _table(columns: tables.Columns, most: int) -> Tree:
    shown = [name for name in columns if name in _HEADINGS]
    count = len(columns[shown[0]])
    rows = [[_cell(columns[name][row], name) for name in shown] for row in range(min(count, most))]
    return {"headings": [_HEADINGS[name] for name in shown], "rows": rows, "more": count - len(rows)}


@dataclass(frozen=True)
class StudySection:
    """What the template shows of one study."""

    results: list[Result]

    @cached_property
    def space(self) -> Space:
        return max((result.space for result in self.results), key=len)

    @property
    def is_table(self) -> bool:
        return isinstance(self.space.grid, TraitGrid)

    @property
    def project(self) -> Tree:
        return self.results[0].history[-2]

    @property
    def cautions(self) -> list[str]:
        return list(dict.fromkeys(caution for result in self.results for caution in result.cautions))

    @property
    def comparison(self) -> Tree | None:
        return next((result.summary for result in self.results if result.kind == "comparison"), None)

    @cached_property
    def mapped(self) -> dict[str, Result]:
        """The results that have maps, by a short name."""
        named, seen = {}, Counter[str]()
        for result in (result for result in self.results if result.maps):
            name = _LABELS.get(method := result.summary["method"], method.upper())
            seen[name] += 1
            named[name if seen[name] == 1 else f"{name} {seen[name]}"] = result
        return named

    @cached_property
    def estimates(self) -> dict[str, Result]:
        return {name: result for name, result in self.mapped.items() if "h2" in result.maps}

    @cached_property
    def lead(self) -> str:
        """The result to show first: the one that `compare` advises, if it is here."""
        advised = self.comparison and self.comparison["best"]
        return max(self.mapped, key=lambda name: self.mapped[name].summary["method"] == advised)

    def _aligned(self, result: Result, values: Array) -> Array:
        """A result's map on the section's voxels, with NaN where it has none."""
        whole = np.full(self.space.grid.size, np.nan, np.float32)
        whole[result.space.places] = values
        return whole[self.space.places]

    @cached_property
    def _geometry(self) -> Lattice | list[View]:
        grid = self.space.grid
        return Lattice.of(self.space, grid) if isinstance(grid, VolumeGrid) else surface_views(self.space)

    @cached_property
    def _views(self) -> list[View]:
        if not isinstance(self._geometry, Lattice):
            return self._geometry
        lead = self.mapped[self.lead]
        return self._geometry.axial_views(self.space, self._aligned(lead, lead.selected) > 0)

    def side_by_side(self, only_selected: bool) -> bytes:
        rows = {
            name: self._aligned(result, np.where(result.selected | (not only_selected), result.maps["h2"], np.nan))
            for name, result in self.estimates.items()
        }
        return figures.side_by_side(self._views, rows, "h²", 1.0)

    def significance(self, result: Result) -> bytes:
        logp = result.maps["logp_tfce"]
        rows = {"TFCE": self._aligned(result, np.where(result.selected, logp, np.nan))}
        return figures.side_by_side(
            self._views, rows, "−log₁₀ family-wise p", math.log10(result.settings["permutations"] + 1)
        )

    def viewer(self) -> Tree:
        layers = []
        for name in sorted(self.mapped, key=lambda name: name != self.lead):
            result = self.mapped[name]
            selected = self._aligned(result, result.selected) > 0
            titles = {"h2": "h²", "h2_lower": "95% interval", "h2_upper": "to", "c2": "c²", "pip": "probability"}
            titles |= {"logp_tfce": "−log₁₀ TFCE p", "logp_fdr": "−log₁₀ FDR p"}
            for key in (key for key in titles if key in result.maps):
                top = float(np.clip(np.ceil(result.maps[key].max()), 2, 20)) if "logp" in key else 1.0
                values, shown = self._aligned(result, result.maps[key]), None if "h2_" in key else selected
                layers.append(viewer.layer(titles[key], values, top, shown) | {"method": name})
        lead = self.mapped[self.lead]
        strength = self._aligned(lead, lead.selected * lead.maps.get("h2", 1))
        centre = np.linalg.norm(self.space.coordinates - self.space.coordinates.mean(axis=0), axis=1)
        start = int(np.nanargmax(strength) if lead.selected.any() else centre.argmin())
        masked = bool(lead.selected.any()) and lead.summary["method"] != "smooth"
        return viewer.viewer_data(self.space, self._geometry, layers, start) | {"masked": masked}

    def regions(self) -> Tree:
        """The paper's Table 2: the regions in which some method selects something."""
        each = [tables.regions(result) for result in self.mapped.values()]
        counts = np.array([columns["n_selected"] for columns in each])
        order = [row for row in np.lexsort(-counts[::-1]) if counts[:, row].any()]
        rows = []
        for row in order[:_MOST_ROWS]:
            rows.append([_cell(each[0][name][row], name) for name in ("region", "x", "y", "z", "n_voxels")])
            for columns in each:
                rows[-1] += [
                    _cell(columns[name][row]) for name in ("n_selected", "mean_h2_selected") if name in columns
                ]
        return {"rows": rows, "more": len(order) - len(rows)}

    def clusters(self, result: Result) -> Tree:
        return _table(tables.clusters(result), _MOST_CLUSTERS)

    def traits(self, result: Result) -> Tree:
        order = np.argsort(-next(result.maps[name] for name in ("h2", "score") if name in result.maps), kind="stable")
        return _table({name: np.asarray(values)[order] for name, values in tables.traits(result).items()}, _MOST_ROWS)

    def p_values(self, result: Result) -> bytes:
        return figures.p_values(result.maps["logp"], result.maps.get("h2"), result.selected)

    def traces(self, result: Result) -> bytes:
        sweeps = result.settings["burn_in"], result.settings["iterations"]
        return figures.traces(result.extras["traces"], result.summary["diagnostics"], *sweeps)

    def relatedness(self) -> bytes:
        facts = self.project["settings"] | self.project["summary"]
        return figures.relatedness(facts["relatedness"], facts["related_above"])

    def quality(self) -> list[str]:
        return quality.section(self.project["settings"] | self.project["summary"], self.space)

    def distances(self) -> bytes | None:
        scans = self.project["summary"]["scans"]
        return figures.distances(scans["distances"], scans["limit"]) if scans["distances"] else None

    def attrition(self) -> list[Tree]:
        """The steps that count people, each with those it lost."""
        counted = ("genotypes", "grm", "families", "phenotypes", "project")
        steps = [step for step in methods.steps_of(self.results) if step["command"] in counted or step["losses"]]
        return [
            {"step": step["command"], "left": step["summary"]["n_samples"], "losses": step["losses"]} for step in steps
        ]

    def methods(self) -> tuple[str, list[str]]:
        return methods.paragraph(self.results)

"""Results as one HTML page. It needs no network, names no participant, and escapes all users' text."""

import base64
import math
import re
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import jinja2
import numpy as np
from markupsafe import Markup, escape

from bsha_cli.common.arrays import Array
from bsha_cli.common.errors import number_of
from bsha_cli.declarations.commands import COMMANDS
from bsha_cli.designs import Description
from bsha_cli.formats import STANDARD, Space, Step, Style, TraitGrid, Tree, VolumeGrid
from bsha_cli.formats.results import KINDS, Result
from bsha_cli.formats.seals import BLANK_SEAL
from bsha_cli.report import figures, methods, opening, tables, viewer
from bsha_cli.report.samples import Sample
from bsha_cli.report.views import Lattice, View, surface_views

_HEADINGS = {
    "mm3": "mm³",
    "region": "Region of peak",
    "regions": "Regions covered",
    "trait": "Trait",
    "x": "x",
    "y": "y",
    "z": "z",
}
_MOST_CLUSTERS, _MOST_ROWS = 15, 200


def render(results: Sequence[Result], fingerprint: str, wording: methods.Wording, title: str | None) -> str:
    """Results that come from one projected file share a section."""
    groups: dict[str, list[Result]] = {}
    for result in results:
        groups.setdefault(
            result.project.fingerprint if result.kind != "contrast" else result.step.fingerprint, []
        ).append(result)
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("bsha_cli.report", "assets"),
        autoescape=True,
        trim_blocks=True,
        undefined=jinja2.StrictUndefined,
    )
    environment.filters.update(
        svg=lambda data: "data:image/svg+xml;base64," + base64.b64encode(data).decode(),
        cell=_cell,
        number_of=number_of,
        prose=_prose,
    )
    order = ["comparison", *KINDS]
    studies = [
        StudySection(sorted(group, key=lambda each: order.index(each.kind)), wording) for group in groups.values()
    ]
    return environment.get_template("report.html").render(
        studies=studies, title=title or "Heritability report", fingerprint=fingerprint, seal=BLANK_SEAL
    )


def _prose(text: str) -> Markup:
    """A message, escaped, with its `commands` and --flags set as code."""
    return Markup(re.sub(r"`([^`]+)`|(--[a-z][\w-]+)", r"<code>\1\2</code>", str(escape(text))))


def _cell(value: Any, column: str = "", is_p: bool = False, decimals: int = 2) -> str:
    if isinstance(value, str):
        return value
    if value is None or not math.isfinite(value):
        return "–"
    if is_p:
        return f"{10 ** -float(value):.2g}" if value < 300 else "< 1e-300"
    if column in ("x", "y", "z"):
        return str(round(value))
    if isinstance(value, int | np.integer) or column == "mm³":
        return f"{round(value):,}"
    return f"{np.rint(float(value) * 10**decimals) / 10**decimals + 0:.{decimals}f}"


def _table(columns: tables.Columns, result: Result, styles: dict[str, Style], most: int) -> Tree:
    """Of the columns that have a heading, or that hold one of these maps, its value at a peak or its mean."""
    known = {name: (heading, False, 2) for name, heading in _HEADINGS.items()}
    known["n_voxels"] = (result.space.unit.capitalize(), False, 0)
    for name, style in styles.items():
        labels = {
            name: style.label,
            f"mean_{name}": f"Mean {style.label}",
            f"peak_{name}": f"{style.label} at the peak",
        }
        known |= {key: (label, style.is_p, style.decimals(result.maps[name])) for key, label in labels.items()}
    shown = {known[name][0]: values for name, values in columns.items() if name in known}
    return _rows(shown, most, {label: rest for label, *rest in known.values()})


def _rows(columns: tables.Columns, most: int, formats: Mapping[str, Any] = {}) -> Tree:
    """For the template, from columns by their headings. `formats` say which hold p, and each one's decimals."""
    count = len(next(iter(columns.values())))
    rows = [
        [_cell(own[row], name, *formats.get(name, ())) for name, own in columns.items()]
        for row in range(min(count, most))
    ]
    places = [",".join(row[list(columns).index(axis)] for axis in "xyz") if "x" in columns else "" for row in rows]
    return {"headings": list(columns), "rows": rows, "places": places, "more": count - len(rows)}


def _first_few(names: list[str]) -> str:
    return "; ".join(names[:4]) + (f"; and {len(names) - 4:,} more" if len(names) > 4 else "")


@dataclass(frozen=True)
class StudySection:
    """What the template shows of one study."""

    results: list[Result]
    wording: methods.Wording

    @cached_property
    def space(self) -> Space:
        return max((result.space for result in self.results), key=len)

    @property
    def is_table(self) -> bool:
        return isinstance(self.space.grid, TraitGrid)

    @property
    def project(self) -> Step:
        return self.results[0].project

    @cached_property
    def samples(self) -> list[Sample]:
        """The study's one, or the two groups of a contrast."""
        if self.results[0].kind != "contrast":
            return [Sample("", self.project, self.space)]
        steps = [step for step in self.results[0].history if step.command == "project"]
        return [
            Sample(f"{name} group: ", step, self.space) for name, step in zip(("First", "Second"), steps, strict=True)
        ]

    @property
    def design(self) -> Description:
        return self.samples[0].design

    @property
    def cautions(self) -> list[str]:
        return list(dict.fromkeys(caution for step in methods.steps_of(self.results) for caution in step.cautions))

    @property
    def comparison(self) -> Tree | None:
        return next((result.summary for result in self.results if result.kind == "comparison"), None)

    @cached_property
    def mapped(self) -> dict[str, Result]:
        """The results that have maps, by a short name."""
        named, seen, labels = {}, Counter[str](), Counter(result.label for result in self.results)
        for result in (result for result in self.results if result.maps):
            name = f"{result.label}, {result.subject}" if labels[result.label] > 1 and result.subject else result.label
            seen[name] += 1
            named[name if seen[name] == 1 else f"{name} {seen[name]}"] = result
        return named

    @cached_property
    def estimates(self) -> dict[str, Result]:
        return {name: result for name, result in self.ranked.items() if result.main == "h2"}

    @cached_property
    def lead(self) -> str:
        """The result to show first: the one that `compare` scores best."""
        gains = {row["method"]: row["gain"] for row in (self.comparison or {}).get("scores", ())}
        return max(self.mapped, key=lambda name: gains.get(self.mapped[name].summary["method"], -np.inf))

    @property
    def ranked(self) -> dict[str, Result]:
        return {name: self.mapped[name] for name in sorted(self.mapped, key=lambda name: name != self.lead)}

    @property
    def findings(self) -> list[str]:
        """The advice, and then the leading map's. The mean that the estimates share is said once."""
        findings, said = [], set()
        for result in (*(r for r in self.results if not r.maps), *self.ranked.values()):
            first, _, rest = (finding := result.summary["finding"]).partition("). ")
            finding = rest if rest and (first, result.variant) in said else finding
            findings.append(f"{result.variant or 'ACE'}: {finding}" if self.has_variants else finding)
            said.add((first, result.variant))
        return findings

    @property
    def has_variants(self) -> bool:
        return any(result.variant for result in self.results)

    @cached_property
    def of_means(self) -> Result:
        """The result whose model the tables of regions and hemispheres are of."""
        averaged = (result for result in self.ranked.values() if {"regions", "hemispheres"} & result.extras.keys())
        return next(averaged, self.mapped[self.lead])

    def opening(self) -> Tree:
        first, found = (
            self.results[0],
            opening.where(self.mapped[self.lead], self.lead if len(self.mapped) > 1 else "")
            if self.mapped
            else ("", []),
        )
        said = " ".join([self.design.opening, self.design.relatedness, *self.cautions])
        return {"measured": opening.measured(first), "where": found, "terms": opening.terms(self.results, said)}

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
            return [view for view in self._geometry if view.main]
        lead = self.mapped[self.lead]
        return self._geometry.axial_views(self.space, self._aligned(lead, lead.selected) > 0)

    def side_by_side(self, only_selected: bool) -> bytes:
        rows = {
            name: self._aligned(result, np.where(result.selected | (not only_selected), result.maps["h2"], np.nan))
            for name, result in self.estimates.items()
        }
        return figures.side_by_side(self._views, rows, STANDARD["h2"], figures.brightness(self.space))

    def selection(self, name: str) -> bytes:
        result = self.mapped[name]
        shown = self._aligned(result, np.where(result.selected, result.maps[result.main], np.nan))
        return figures.side_by_side(
            self._views, {name: shown}, result.styles[result.main], figures.brightness(self.space)
        )

    def viewer(self) -> Tree:
        layers = []
        for name, result in self.ranked.items():
            selected = self._aligned(result, result.selected) > 0
            for key, style in (
                {result.main: result.styles[result.main]} | result.shown_in("viewer", "readout")
            ).items():
                values = self._aligned(result, result.maps[key])
                layers.append(viewer.layer(style, values, selected) | {"method": name})
        lead = self.mapped[self.lead]
        strength = self._aligned(lead, lead.selected * np.abs(np.nan_to_num(lead.maps[lead.main])))
        centre = np.linalg.norm(self.space.coordinates - self.space.coordinates.mean(axis=0), axis=1)
        start = int(np.nanargmax(strength) if lead.selected.any() else centre.argmin())
        return viewer.viewer_data(self.space, self._geometry, layers, start) | {"masked": lead.shows_selected}

    def regions(self) -> Tree:
        """Each region's mean h², the highest first, and what each method selects in it."""
        each, means = (
            {name: tables.regions(result) for name, result in self.ranked.items()},
            self.of_means.extras.get("regions", {}),
        )
        counts, first = np.array([own["n_selected"] for own in each.values()]), each[self.lead]
        order = np.argsort(-next(iter(means.values())), kind="stable") if means else np.lexsort(-counts[::-1])
        order = order[(first["n_voxels"] if means else counts.sum(axis=0))[order] > 0]
        headings, formats = ("Mean h²" if "region_h2" in means else "Difference in h²", "95% from", "to"), {}
        columns = {"Region": first["region"], **dict(zip(headings, means.values(), strict=False))}
        for name, result in self.ranked.items():
            if (style := result.styles[result.main]).signed and "regions" not in result.extras:
                columns[heading := f"{name}: mean {style.label}"] = each[name][f"mean_{result.main}"]
                formats[heading] = (False, style.decimals(result.maps[result.main]))
        alike = [each[name] for name, result in self.ranked.items() if result.variant == self.of_means.variant]
        for name in ("c2", "r_mz", "r_dz"):
            if found := [own[f"mean_{name}"] for own in alike if f"mean_{name}" in own]:
                columns[f"Mean {STANDARD[name].label}"] = found[0]
        columns |= {axis: first[axis] for axis in "xyz"} | {self.space.unit.capitalize(): first["n_voxels"]}
        columns |= {
            f"Selected: {name}": [
                count if size else None for count, size in zip(own["n_selected"], own["n_voxels"], strict=True)
            ]
            for name, own in each.items()
        }
        return _rows({heading: np.asarray(values)[order] for heading, values in columns.items()}, _MOST_ROWS, formats)

    def hemispheres(self) -> Tree | None:
        if not (found := self.mapped and self.of_means.extras.get("hemispheres")):
            return None
        order = np.argsort(-found["logp"], kind="stable")
        headings = {"pair": "Pair", "difference": "Left − right", "difference_lower": "95% from"}
        headings |= {"difference_upper": "to", "logp": "p", "logp_fdr": "FDR p"}
        return _rows(
            {heading: found[name][order] for name, heading in headings.items()},
            _MOST_ROWS,
            dict.fromkeys(("p", "FDR p"), (True,)),
        )

    def clusters(self, result: Result) -> Tree:
        columns = tables.clusters(result)
        for share in ("h2", "c2"):
            columns.pop(f"mean_{share}", None)  # that of selected voxels overstates it
        columns["regions"] = [_first_few(text.split("; ")) for text in columns["regions"]]
        return _table(columns, result, result.styles, _MOST_CLUSTERS)

    def traits(self, result: Result) -> Tree:
        order = np.argsort(
            -result.maps[result.main] if result.main in ("h2", "c2") else -result.strength, kind="stable"
        )
        columns = {name: np.asarray(values)[order] for name, values in tables.traits(result).items()}
        return _table(columns, result, result.shown_in("traits"), _MOST_ROWS)

    def p_values(self, result: Result) -> bytes:
        return figures.p_values(
            result.maps["logp"], result.maps["h2"] if result.main == "h2" else None, result.selected
        )

    def traces(self, result: Result) -> bytes:
        sweeps = result.step.settings["burn_in"], result.step.settings["iterations"]
        return figures.traces(result.extras["traces"], result.summary["diagnostics"], *sweeps)

    def attrition(self) -> list[Tree]:
        """The steps that count people, each with those it lost."""
        steps = [step for step in methods.steps_of(self.results) if "n_samples" in step.summary]
        steps = [step for step in steps if step.losses or not COMMANDS[step.command].label]
        return [{"step": step.command, "left": step.summary["n_samples"], "losses": step.losses} for step in steps]

    def methods(self) -> tuple[str, list[str]]:
        return methods.paragraph(self.results, self.wording)

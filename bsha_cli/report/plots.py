"""Figures for a journal. Brains are drawn by nilearn."""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from matplotlib import colormaps
from matplotlib.cm import ScalarMappable
from matplotlib.colors import Colormap, Normalize
from matplotlib.figure import Figure
from nilearn import plotting

from bsha_cli.common.arrays import Array
from bsha_cli.common.errors import UsageError
from bsha_cli.declarations.settings import PlotSettings
from bsha_cli.formats import Space, Style, VolumeGrid
from bsha_cli.formats.writers import images_of
from bsha_cli.report import figures
from bsha_cli.report.surfaces import Sheet, sheets_of, subcortex_of
from bsha_cli.report.views import Lattice

WIDTH = 7.0  # inches: two columns of a journal
_MOST_ROWS, _LONGEST_NAME, _CUTS = 120, 60, 6
_NEAREST = {"interpolation": "nearest", "resampling_interpolation": "nearest"}  # splines ring around an oblique map


@dataclass(frozen=True)
class Plot:
    """`values` are NaN where nothing is to be drawn, and slices go where there is most `weight`."""

    space: Space
    values: Array
    weight: Array
    style: Style
    label: str
    settings: PlotSettings

    @property
    def _scale(self) -> ScalarMappable:
        colours: Colormap = figures.SIGNED_COLOURS if self.style.signed else figures.COLOURS
        if name := self.settings.colours:
            if name not in colormaps:
                raise UsageError(f"--colours takes one of matplotlib's colour maps, such as viridis, not {name!r}.")
            colours = colormaps[name]
        return ScalarMappable(Normalize(*(self.settings.limits or self.style.limits(self.values))), colours)

    def _figure(self, height: float) -> tuple[Figure, tuple[float, float, float, float]]:
        """With its title and colour bar; and the box that they leave."""
        top, height = 0.3 * bool(self.settings.title), max(height, 1.2)
        figure, room = Figure((WIDTH, height + top), facecolor="white"), height / (height + top)
        figure.suptitle(self.settings.title or "", y=1 - 0.06 / (height + top), fontsize=10, parse_math=False)
        bar = figure.add_axes((0.895, room * max(0.12, 0.5 - 0.8 / height), 0.014, room * min(0.76, 1.6 / height)))
        figure.colorbar(self._scale, bar).set_label(self.label, parse_math=False)
        return figure, (0.0, 0.0, 0.88, room)

    def _image(self, space: Space, values: Array) -> Any:
        return next(iter(images_of("", space.grid, space.spread(values)).values()))

    def _options(self) -> dict[str, Any]:
        scale = self._scale
        return {"cmap": scale.cmap, "vmin": scale.norm.vmin, "vmax": scale.norm.vmax, "colorbar": False}

    def _cuts(self, space: Space, weight: Array) -> list[float]:
        assert isinstance(space.grid, VolumeGrid)
        axis = "xyz".index(self.settings.axis)
        if not (cuts := self.settings.cuts):
            return [place for _, place in Lattice.of(space, space.grid).best_slices(space, weight, axis, _CUTS)]
        low, high = space.coordinates[:, axis].min(), space.coordinates[:, axis].max()
        if outside := [cut for cut in cuts if not low - 2 <= cut <= high + 2]:
            raise UsageError(
                f"--slices has {outside[0]:g}, but the study's {'xyz'[axis]} runs from {low:g} to {high:g} mm."
            )
        return [float(np.clip(cut, low, high)) for cut in cuts]

    def _draw_slices(self, figure: Figure, box: Sequence[float], space: Space, voxels: Any, anatomy: Any) -> None:
        cuts, image = self._cuts(space, self.weight[voxels]), self._image(space, np.nan_to_num(self.values[voxels]))
        if anatomy is None:
            anatomy = self._image(space, 1.05 - figures.brightness(space))
        rows = np.array_split(cuts, -(-len(cuts) // _CUTS))
        for number, own in enumerate(rows):
            # Each row leaves room under it for its labels.
            height, gap = box[3] / len(rows), 0.16 / figure.get_figheight()
            axes = figure.add_axes((box[0], box[1] + box[3] - (number + 1) * height + gap, box[2], height - gap))
            common = {"display_mode": self.settings.axis, "cut_coords": own.tolist(), "axes": axes, "annotate": False}
            ground = {"cmap": "gray_r", "vmin": 0, "vmax": 1} if anatomy.get_filename() is None else {"cmap": "gray"}
            display = plotting.plot_anat(
                anatomy, black_bg=False, colorbar=False, threshold=1e-6, dim=0, **common, **ground
            )
            if np.any(image.dataobj):
                options = {name: value for name, value in self._options().items() if name != "colorbar"}
                display.add_overlay(image, threshold=1e-30, **_NEAREST, **options)
            display.annotate(size=7, positions=False)
            for place, cut in display.axes.items():
                label = f"{self.settings.axis} = {round(place, 1) + 0:g}".replace("-", "\N{MINUS SIGN}")
                cut.ax.text(0.5, -0.01, label, size=7, ha="center", va="top", transform=cut.ax.transAxes)

    def slices(self, anatomy: Any) -> Figure:
        space = self.space if isinstance(self.space.grid, VolumeGrid) else subcortex_of(self.space)
        assert space is not None
        voxels, count = slice(None) if space is self.space else space.region, len(self.settings.cuts) or _CUTS
        across, up = np.delete(np.ptp(space.coordinates, axis=0), "xyz".index(self.settings.axis)) + 10
        rows = -(-count // _CUTS)
        figure, box = self._figure(rows * (0.25 + min(0.88 * WIDTH * rows / count * up / across, 3)))
        self._draw_slices(figure, box, space, voxels, anatomy)
        return figure

    def glass(self) -> Figure:
        figure, box = self._figure(1.8)
        image, options = self._image(self.space, np.nan_to_num(self.values)), self._options()
        x = self.space.coordinates[:, 0]
        mode = "lyrz" if x.min() < 0 < x.max() else "ortho"  # nilearn parts the sides only of a grid that has both
        with warnings.catch_warnings(action="ignore"):  # of a map that is empty
            display = plotting.plot_glass_brain(
                image, display_mode=mode, axes=figure.add_axes(box), plot_abs=False, annotate=False, threshold=1e-30,
                resampling_interpolation="nearest", symmetric_cbar=False, **options,
            )  # fmt: skip
        display.annotate(size=7)
        return figure

    def surface(self) -> Figure:
        sheets, subcortex = sheets_of(self.space), subcortex_of(self.space)
        views = [(sheet, view) for sheet in sheets for view in ("lateral", "medial")]
        height = 0.88 * WIDTH / max(len(views), 3) * 0.85 + 0.2
        figure, (_, _, width, room) = self._figure(height + 1.1 * bool(subcortex))
        share = room * height / (height + 1.1 * bool(subcortex))
        for number, (sheet, view) in enumerate(views):
            box = (width * number / len(views), room - share, width / len(views), share * 0.9)
            self._draw_sheet(figure.add_axes(box, projection="3d"), sheet, view)
        if subcortex:
            self._draw_slices(figure, (0, 0, width, room - share), subcortex, subcortex.region, None)
        return figure

    def _draw_sheet(self, axes: Any, sheet: Sheet, view: str) -> None:
        """Each triangle gets corners of its own, as nilearn leaves it blank unless all three have a value."""
        faces, options = sheet.faces, self._options()
        inside = sheet.faces_away(np.array([1 if (view == "lateral") == (sheet.side == "right") else -1, 0, 0]))
        points, corners = sheet.points[faces.ravel()], np.nan_to_num(self.values[sheet.voxels] * ~inside)[faces]
        ground = 0.25 + 0.12 * np.tanh(sheet.depth / max(float(sheet.depth.std()), 0.01 * np.ptp(sheet.points)))
        ground[inside] = 0.15
        with warnings.catch_warnings(action="ignore"):  # of triangles that have no value
            plotting.plot_surf(
                (points, np.arange(faces.size).reshape(-1, 3)),
                np.repeat(corners.sum(axis=1) / np.count_nonzero(corners, axis=1), 3),
                bg_map=ground[faces.ravel()], hemi=sheet.side or "left", view=view, axes=axes, figure=axes.figure,
                alpha=1, threshold=1e-30, **options,
            )  # fmt: skip
        for collection in axes.collections:
            collection.set(rasterized=True, antialiased=False, clip_on=False)
        axes.set_box_aspect(np.ptp(sheet.points, axis=0) + 1e-3, zoom=1.3)
        axes.set(
            **{
                f"{name}lim": (own.min(), own.max() + 1e-3)
                for name, own in zip("xyz", (points - points.mean(axis=0)).T, strict=True)
            }
        )
        axes.set_title(f"{sheet.name}, {view}" if sheet.side else sheet.name, fontsize=8, pad=0)


def _shortened(name: str) -> str:
    """In the middle, as names often differ only at their end."""
    half = _LONGEST_NAME // 2
    return name if len(name) <= _LONGEST_NAME else f"{name[: half - 1]}…{name[-half:]}"


def forest(names: Sequence[str], values: Array, ends: Array | None, label: str, settings: PlotSettings) -> Figure:
    """The highest first, with any (2, rows) intervals. Of too many, those furthest from 0 are shown."""
    known = np.flatnonzero(np.isfinite(values))
    order = known[np.argsort(-np.abs(values[known]), kind="stable")[:_MOST_ROWS]]
    order, rows = order[np.argsort(-values[order], kind="stable")], np.arange(len(order))
    note = f"The {_MOST_ROWS} furthest from 0, of {len(known):,}" * (len(known) > _MOST_ROWS)
    blank = f"Left out as blank: {len(values) - len(known):,} of {len(values):,}" * (len(known) < len(values))
    title = "\n".join(filter(None, [settings.title, note, blank]))
    figure = Figure((WIDTH * 0.7, 0.8 + 0.125 * len(order)), layout="constrained")
    axes = figure.subplots()
    axes.axvline(0, color="0.6", linewidth=0.7)
    if ends is not None:
        axes.hlines(rows, *ends[:, order], color=figures.INK, linewidth=1)
    axes.plot(values[order], rows, "o", color=figures.INK, markersize=3.5)
    axes.set_yticks(rows, [_shortened(names[row]) for row in order], fontsize=7, parse_math=False)
    axes.set(ylim=(len(order) - 0.3, -0.7), xlabel=label + ", with its 95% interval" * (ends is not None))
    axes.set_xlim(settings.limits)
    axes.set_title(title, fontsize=10, parse_math=False)
    axes.spines[["top", "right", "left"]].set_visible(False)
    axes.tick_params(axis="y", length=0)
    axes.grid(axis="x", color="0.92")
    return figure

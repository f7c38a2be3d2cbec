"""Figures."""

from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from bsha_cli.declarations.settings import PlotSettings
from bsha_cli.formats import STANDARD, Space
from bsha_cli.report.plots import Plot, forest
from bsha_cli.report.surfaces import Sheet
from bsha_cli.report.views import surface_views
from bsha_cli.stats.spatial.graph import mesh_edges, unique_edges
from tests import surfaces
from tests.commands import bsha, save_volume, stored, table


def red_on_each_side(path):
    red, green, blue = np.asarray(Image.open(path).convert("RGB"), int).T
    coloured = ((red - blue > 80) & (red > green))[: int(0.85 * len(red))].sum(axis=1)
    return [half.sum() for half in np.array_split(coloured, 2)]


def test_formats_are_fit_to_print(study):
    for name in ("a.png", "a.svg", "a.pdf", "b.pdf"):
        bsha("plot", study / "results/posterior.h5", "--slices 0 --title 'Costs $1 & $2' -o", name)
    assert Image.open("a.png").info["dpi"][0] == pytest.approx(300, abs=0.1)
    assert ">Costs $1 &amp; $2</text>" in Path("a.svg").read_text("utf-8")
    assert Path("a.pdf").read_bytes() == Path("b.pdf").read_bytes()


def test_a_forest_names_the_regions(study):
    bsha("plot", study / "results/posterior.h5", "--view forest -o forest.svg")
    regions = table(study / "results/maps/posterior/regions.tsv")
    assert f">{regions.region[regions.region_h2.idxmax()]}</text>" in Path("forest.svg").read_text("utf-8")


def test_a_cap_on_the_left_is_drawn_on_the_left():
    surfaces.project_surfaces("gifti")
    bsha("estimate projected.h5 -o estimate.h5")
    bsha("plot estimate.h5 --show selected --colours autumn -o figure.png")
    left, right = red_on_each_side("figure.png")
    assert left > 10 * right + 500


def test_nothing_is_seen_through_the_medial_wall():
    surfaces.project_surfaces("gifti")
    bsha("atlas --mesh L.surf.gii -o left.h5")
    whole = Space.from_tree(stored("left.h5", "space"))
    space = whole.subset(surfaces.SPHERE[:, 0] < 25)
    cap = surfaces.CAP[space.places]
    lateral, medial = (np.append(cap, False)[view.voxel].sum() for view in surface_views(space)[:2])
    assert lateral > 1000 and medial == 0
    Plot(space, np.where(cap, 0.5, np.nan), cap, STANDARD["h2"], "", PlotSettings(colours="autumn")).surface().savefig(
        "a.png"
    )
    lateral, medial = red_on_each_side("a.png")
    assert lateral > 1000 and medial == 0


def test_a_bent_meshs_triangles_all_point_outwards():
    """A horseshoe, whose inner side faces its middle."""
    x, y, z = surfaces.SPHERE.T
    angle, radius = y / 16, 60 + x / 4
    points = np.column_stack([radius * np.cos(angle), radius * np.sin(angle), z / 4])
    sheet = Sheet("", np.arange(len(x)), points, 0 * x, unique_edges(mesh_edges(surfaces.FACES)))
    p, q, r = surfaces.SPHERE[sheet.faces.T]
    assert len(p) == len(surfaces.FACES) and np.all(np.sum(np.cross(q - p, r - p) * p, axis=1) > 0)


def test_refusals_name_the_cause_and_keep_the_users_file(study):
    result = study / "results/posterior.h5"
    for options, cause in (("--map rg", "'pip'"), ("--view surface", "slices, glass"), ("--range 1,0", "low end")):
        assert cause in bsha("plot", result, options, "-o figure.png", code=2) and not Path("figure.png").exists()
    Path("mine.png").write_bytes(b"mine")
    assert "--force" in bsha("plot", result, "-o mine.png", code=1) and Path("mine.png").read_bytes() == b"mine"


def drawn(affine, values, view, **settings):
    """The coloured pixels of a figure of `values`: on an 8 × 8 × 8 mask, or without an `affine` on atlas.h5."""
    if affine is not None:
        bsha("atlas -o atlas.h5 --mask", save_volume("mask.nii", np.ones((8, 8, 8), "u1"), affine))
    space, style = Space.from_tree(stored("atlas.h5", "space")), STANDARD["h2"]
    values = values(space)
    plot = Plot(space, values, np.nan_to_num(values), style, "", PlotSettings(colours="autumn", **settings))
    (plot.slices(None) if view == "slices" else getattr(plot, view)()).savefig("figure.png", dpi=100)
    red, _, blue = np.asarray(Image.open("figure.png").convert("RGB"), int).T
    return (red - blue > 80)[: int(0.85 * len(red))]


def test_a_tilt_colours_no_more_voxels_and_a_cut_may_graze_the_edge():
    tilted, found = np.diag([2.0, 2, 2, 1]), []
    for angle in (0, 0.002):
        tilted[0, 1], tilted[1, 0] = angle, -angle
        one = drawn(tilted, lambda space: np.where(space.places == 219, 0.5, np.nan), "slices", slices="6,15.9")
        found.append(one.sum())
    assert 0 < found[1] < 2 * found[0]


def test_lone_vertices_are_seen():
    surfaces.project_surfaces("gifti")
    assert drawn(None, lambda space: np.where(space.places % 97, np.nan, 0.9), "surface").sum() > 100


def test_a_long_forest_keeps_the_strongest_of_either_sign():
    values = np.append(np.linspace(0, 0.5, 500), -0.9)
    names = [f"{'long ' * 20}{number}" for number in range(501)]
    axes = forest(names, values, None, "rg", PlotSettings(title="Mine")).axes[0]
    assert axes.get_yticklabels()[-1].get_text().endswith("long 500") and "120 furthest" in axes.get_title()


def test_an_anatomy_must_cover_the_study(study):
    elsewhere = save_volume("far.nii", np.ones((4, 4, 4), "f4"), np.diag([2.0, 2, 2, 1]))
    assert "does not cover" in bsha("plot", study / "results/posterior.h5", "-o a.png --anatomy", elsewhere, code=1)

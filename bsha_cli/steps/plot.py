"""`bsha plot`: one map of a result as a figure."""

from io import BytesIO
from pathlib import Path
from typing import Any

import numpy as np

from bsha_cli.common.errors import InputError, UsageError, some
from bsha_cli.declarations.settings import PlotSettings, Runtime
from bsha_cli.formats import PathLike, Result, Space, Style, VolumeGrid, atomic_output
from bsha_cli.formats.grids import transform
from bsha_cli.formats.results import KINDS
from bsha_cli.formats.seals import BLANK_SEAL, is_sealed_figure, sealed_figure
from bsha_cli.jobs import Job
from bsha_cli.runtime import log

# Text stays text, and the same result gives the same bytes.
_STYLE: Any = {"svg.fonttype": "none", "pdf.fonttype": 42, "font.size": 8, "svg.hashsalt": "bsha"}
_LEAST_COVERED = 0.9  # of a study's voxels, by the anatomy under them
_METADATA = {
    ".pdf": {"CreationDate": None, "Keywords": BLANK_SEAL},
    ".svg": {"Date": None, "Description": BLANK_SEAL},
    ".png": None,
}


def plot(
    result: PathLike,
    out: PathLike,
    settings: PlotSettings = PlotSettings(),
    *,
    anatomy: PathLike | None = None,
    runtime: Runtime = Runtime(),
) -> Path:
    """Draw a map as slices, a glass brain, an inflated surface or a forest plot, in PDF, SVG or PNG at 300 dpi.

    Parameters
    ----------
    result : The output of an analysis, such as `bsha sample` or `estimate`.
    out : The file to write, whose path is returned. Its name gives its format.
    settings : The flags of `bsha plot`, as the fields of `PlotSettings`.
    anatomy : An image to draw under the slices, in place of the study's mean.
    runtime : Threads, memory and the like, which do not change the result.

    Examples
    --------
    >>> api.plot("posterior.h5", "figure.pdf", api.PlotSettings(slices="-10,20,50"))
    """
    if (suffix := Path(out).suffix.lower()) not in _METADATA:
        raise UsageError(f"The name of a figure must end in .pdf, .svg or .png, and {Path(out).name!r} does not.")
    with Job("plot", out, settings, runtime, result=result, anatomy=anatomy) as job:
        job.output.guard_file(job.out, is_sealed_figure(job.out))
        found = Result.read(job.open(result, *KINDS))
        if not found.maps:
            raise InputError(f"{result} has no maps. Plot the result that it advises.")
        import matplotlib  # which is slow to import

        figure = BytesIO()  # matplotlib turns a full disk into another error
        with matplotlib.rc_context(_STYLE):
            _figure(job, found).savefig(figure, format=suffix[1:], dpi=300, metadata=_METADATA[suffix])
        with atomic_output(job.out) as draft:
            draft.write_bytes(sealed_figure(figure.getvalue()))
    return job.out


def _view(job: Job[PlotSettings], result: Result) -> str:
    from bsha_cli.report.surfaces import subcortex_of

    space, settings = result.space, job.settings
    suited = ["slices", "glass"] if isinstance(space.grid, VolumeGrid) else ["surface"] * space.is_image
    suited += ["slices"] * bool(subcortex_of(space)) + ["forest"]
    if (view := suited[0] if settings.view == "auto" else settings.view) not in suited:
        raise UsageError(f"--view {view} does not suit {space.grid}. Choose from {', '.join(suited)}.")
    if view != "slices":
        settings.refuse_unused("axis", "slices", because=f"the view is {view}")
        if job.path("anatomy"):
            raise UsageError(f"--anatomy would have no effect, as the view is {view}.")
    return view


def _figure(job: Job[PlotSettings], result: Result) -> Any:
    from bsha_cli.report import plots

    settings, view, name = job.settings, _view(job, result), job.settings.map or result.main
    if name not in result.maps:
        raise UsageError(f"The result has no map {name!r}. It has {some(result.maps, 60)}.")
    values, style = result.maps[name], result.style_of(name)
    if view == "forest":
        settings.refuse_unused("colours", "show", because="the view is forest")
        return plots.forest(*_rows(result, name, style), settings)
    only = settings.show == "selected" or (settings.show == "auto" and name == result.main and result.shows_selected)
    which = f"the {result.space.unit} selected by {result.summary['selection']}" if only else f"all {result.space.unit}"
    values = np.where(result.selected | (not only), values, np.nan)
    if (low := (settings.limits or style.limits(values))[0]) >= 0 and np.any(values < low):
        values, which = np.where(values < low, np.nan, values), f"{which}, where it is at least {low:g}"
    log.info(f"Showing {name}{f' ({result.subject})' * bool(result.subject)} in {which}.")
    drawn = plots.Plot(
        result.space, values, result.selected * np.nan_to_num(np.abs(values)), style, style.scale_label, settings
    )
    if view == "slices":
        return drawn.slices(_anatomy(path, result.space) if (path := job.path("anatomy")) else None)
    return drawn.glass() if view == "glass" else drawn.surface()


def _anatomy(path: Path, space: Space) -> Any:
    import nibabel as nib

    from bsha_cli.formats.images import open_image

    image = open_image(path)
    if not isinstance(image.grid, VolumeGrid):
        raise InputError(f"{path} is {image.grid}, and slices need a volume under them.")
    voxels = transform(np.linalg.inv(image.grid.affine), space.coordinates)
    if np.mean(np.all((voxels > -1) & (voxels < image.grid.shape), axis=1)) < _LEAST_COVERED:
        raise InputError(f"{path} is {image.grid}, which does not cover the study. Is it in the images' space?")
    image.single()  # which checks all of it
    return nib.load(path)


def _rows(result: Result, name: str, style: Style) -> tuple[list[str], Any, Any, str]:
    """Each trait's value, or each region's mean. Only the result's main map has intervals for its regions."""
    from bsha_cli.report.tables import region_means

    space = result.space
    if not space.is_image:
        ends = [result.maps[key] for end in ("lower", "upper") if (key := f"{name}_{end}") in result.maps]
        ends = ends or [
            result.maps[name] + sign * 1.96 * result.maps["se"] for sign in (-1, 1) if name in ("beta", "difference")
        ]
        return (
            [space.region_names[each] for each in space.region],
            result.maps[name],
            np.array(ends) if ends else None,
            style.scale_label,
        )
    regions, label = result.extras.get("regions", {}), f"Mean {style.scale_label}"
    if (key := f"region_{name}") in regions:
        return space.region_names, regions[key], np.array([regions[f"{key}_lower"], regions[f"{key}_upper"]]), label
    return space.region_names, region_means(space, result.maps[name]), None, label

"""The data of the interactive viewer: maps cut to one byte a voxel, and the views to colour with them."""

import base64
import zlib
from typing import Any

import numpy as np

from bsha_cli.common.arrays import Array
from bsha_cli.formats import Space, Style
from bsha_cli.report import figures
from bsha_cli.report.views import Lattice, View

_STEPS = 254  # and 255 for no value


def _packed(values: Array, dtype: str) -> str:
    return base64.b64encode(zlib.compress(np.ascontiguousarray(values, dtype).tobytes(), 6)).decode()


def layer(style: Style, values: Array, selected: Array) -> dict[str, Any]:
    """One map. One that is not shown in the viewer is only read out."""
    low, top = style.limits(values)
    steps = np.where(np.isnan(values), _STEPS + 1, np.rint(np.clip((values - low) / (top - low), 0, 1) * _STEPS))
    return {"name": style.scale_label, "low": low, "top": top, "open": style.is_p, "values": _packed(steps, "u1")} | {
        "selected": _packed(selected, "u1") if "viewer" in style.shown else None
    }


def viewer_data(
    space: Space, geometry: Lattice | list[View], layers: list[dict[str, Any]], start: int
) -> dict[str, Any]:
    """Everything that viewer.js needs, opening at voxel `start`."""
    data = {
        "layers": layers,
        "start": start,
        "regions": space.region_names,
        "region": _packed(space.region, "<u4"),
        "coordinates": _packed(np.rint(space.coordinates.T).clip(-32000, 32000), "<i2"),
        "colours": [
            (np.asarray(each.colors)[:, :3] * 255).round().tolist()
            for each in (figures.COLOURS, figures.SIGNED_COLOURS)
        ],
        "ground": round(figures.GROUND * 255),
    }
    # Neighbouring pixels hold neighbouring voxels, so their differences compress well.
    if isinstance(geometry, Lattice):
        voxels = _packed(np.diff(geometry.voxel.ravel(), prepend=0), "<i4")
        return data | {
            "lattice": {"shape": geometry.voxel.shape, "spacing": geometry.spacing.tolist(), "voxel": voxels}
        }
    views = [
        {
            "title": view.title,
            "shape": view.voxel.shape,
            "voxel": _packed(np.diff(view.voxel.ravel(), prepend=0), "<i4"),
            "light": _packed(view.light * 255, "u1"),
        }
        for view in geometry
    ]
    return data | {"views": views}

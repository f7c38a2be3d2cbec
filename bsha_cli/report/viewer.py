"""The data of the interactive viewer: maps cut to one byte a voxel, and the views to colour with them."""

import base64
import zlib
from typing import Any

import numpy as np

from bsha_cli.arrays import Array
from bsha_cli.formats.space import Space
from bsha_cli.report import figures
from bsha_cli.report.views import Lattice, View

_STEPS = 254  # and 255 for no value


def _packed(values: Array, dtype: str) -> str:
    return base64.b64encode(zlib.compress(np.ascontiguousarray(values, dtype).tobytes(), 6)).decode()


def layer(name: str, values: Array, top: float, shown: Array | None) -> dict[str, Any]:
    """One map from 0 to `top`. It can be displayed if `shown` marks its selected voxels, and is else only read out."""
    steps = np.where(np.isnan(values), _STEPS + 1, np.rint(np.clip(values / top, 0, 1) * _STEPS))
    return {
        "name": name,
        "top": top,
        "values": _packed(steps, "u1"),
        "selected": None if shown is None else _packed(shown, "u1"),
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
        "colours": np.rint(figures.COLOURS(np.arange(_STEPS + 1))[:, :3] * 255).astype(int).tolist(),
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

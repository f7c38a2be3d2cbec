"""The tables of regions and of clusters, for `maps` and the report."""

from typing import Any

import numpy as np

from bsha_cli.arrays import Array
from bsha_cli.formats.results import Result
from bsha_cli.stats.spatial.graph import Graph

Columns = dict[str, Any]


def _means(groups: Array, values: Array, count: int) -> Array:
    sizes = np.bincount(groups, minlength=count)
    return np.bincount(groups, values, count) / np.where(sizes, sizes, np.nan)


def regions(result: Result) -> Columns:
    """The paper's Table 2: for each region, how many voxels are selected and their mean h²."""
    space, selected = result.space, result.selected
    count = len(space.region_names)
    columns: Columns = {
        "region": space.region_names,
        "code": space.region_codes,
        "n_voxels": np.bincount(space.region, minlength=count),
        "n_selected": np.bincount(space.region[selected], minlength=count),
    }
    if "h2" in result.maps:
        columns["mean_h2_selected"] = _means(space.region[selected], result.maps["h2"][selected], count)
        columns["mean_h2"] = _means(space.region, result.maps["h2"], count)
    if "region_probability" in result.extras:
        columns["probability"] = result.extras["region_probability"]
    return columns | {
        axis: _means(space.region, values, count).round(1)
        for axis, values in zip("xyz", space.coordinates.T, strict=True)
    }


def clusters(result: Result) -> Columns:
    """The connected clusters of selected voxels, the largest first, each with its peak."""
    space, maps = result.space, result.maps
    voxels, cluster = Graph.from_edges(space.edges, len(space)).clusters(result.selected)
    sizes = np.bincount(cluster)
    strength = next(maps[name] for name in ("h2_mean", "score", "logp") if name in maps)[voxels]
    peaks = voxels[np.lexsort((-strength, cluster))][np.cumsum(sizes) - sizes]
    order = np.argsort(-sizes, kind="stable")
    peaks = peaks[order]
    columns: Columns = {"cluster": np.arange(len(sizes)) + 1, "n_voxels": sizes[order]}
    columns |= dict(zip("xyz", space.coordinates[peaks].astype(float).round(1).T, strict=True))
    columns["region"] = [space.region_names[region] for region in space.region[peaks]]
    if "h2" in maps:
        columns["mean_h2"] = _means(cluster, maps["h2"][voxels], len(sizes))[order]
    shown = ("h2", "pip", "logp", "logp_fdr", "logp_fwe", "logp_cluster_size", "logp_cluster_mass", "logp_tfce")
    return columns | {f"peak_{name}": maps[name][peaks] for name in shown if name in maps}


def traits(result: Result) -> Columns:
    """A row for each trait of a table."""
    return {"trait": [result.space.region_names[region] for region in result.space.region], **result.maps}

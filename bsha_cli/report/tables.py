"""The tables of regions and of clusters, for `maps` and the report."""

from typing import Any

import numpy as np

from bsha_cli.common.arrays import Array
from bsha_cli.formats import Result, Space, VolumeGrid
from bsha_cli.stats.spatial.graph import Graph

Columns = dict[str, Any]


def _means(groups: Array, values: Array, count: int) -> Array:
    """Of the values that are not blank."""
    sizes = np.bincount(groups, ~np.isnan(values), count)
    return np.bincount(groups, np.nan_to_num(values), count) / np.where(sizes, sizes, np.nan)


def region_means(space: Space, values: Array) -> Array:
    """Blank where most of a region is, as the few values that are left are the lucky ones."""
    means, known = (_means(space.region, each, len(space.region_names)) for each in (values, ~np.isnan(values) + 0.0))
    return np.where(known >= 0.5, means, np.nan)


def all_of(result: Result) -> dict[str, Columns]:
    listed = {"comparison": result.summary.get("scores"), "summaries": result.summary.get("image_summaries")}
    found = {name: {key: [row[key] for row in rows] for key in rows[0]} for name, rows in listed.items() if rows}
    found |= {name: result.extras[name] for name in ("hemispheres", "models") if name in result.extras}
    if "pairs" in result.extras:
        found["pairs"] = result.extras["pairs"] | result.maps
    elif result.maps and not result.space.is_image:
        found["traits"] = traits(result)
    elif result.maps:
        found |= {"regions": regions(result), "clusters": clusters(result)}
    return found


def regions(result: Result) -> Columns:
    """Each region's mean h² and, as in the paper's Table 2, how many voxels are selected and their mean."""
    space, selected = result.space, result.selected
    count = len(space.region_names)
    columns: Columns = {
        "region": space.region_names,
        "code": space.region_codes,
        "n_voxels": np.bincount(space.region, minlength=count),
        **result.extras.get("regions", {}),
        "n_selected": np.bincount(space.region[selected], minlength=count),
    }
    if not result.styles[main := result.main].is_p:
        columns[f"mean_{main}_selected"] = _means(space.region[selected], result.maps[main][selected], count)
        columns[f"mean_{main}"] = region_means(space, result.maps[main])
    columns |= {
        f"mean_{name}": region_means(space, result.maps[name]) for name in ("c2", "r_mz", "r_dz") if name in result.maps
    }
    if "region_probability" in result.extras:
        columns["probability"] = result.extras["region_probability"]
    return columns | {
        axis: _means(space.region, values, count).round(1)
        for axis, values in zip("xyz", space.coordinates.T, strict=True)
    }


def _regions_covered(space: Space, voxels: Array, cluster: Array) -> list[str]:
    """For each cluster, such as "Insula_L (120); Putamen_L (31)": its voxels in each region, the most first."""
    pairs, counts = np.unique([cluster, space.region[voxels]], axis=1, return_counts=True)
    listed: list[list[str]] = [[] for _ in np.bincount(cluster)]
    for place in np.argsort(-counts, kind="stable"):
        listed[pairs[0, place]].append(f"{space.region_names[pairs[1, place]]} ({counts[place]})")
    return ["; ".join(each) for each in listed]


def clusters(result: Result) -> Columns:
    """The connected clusters of selected voxels of one sign, the largest first, each with the peak of its test."""
    space, maps, main = result.space, result.maps, result.main
    negative = (maps.get("score", maps[main]) < 0 if result.styles[main].signed else maps[main] < 0)[space.edges]
    voxels, cluster = Graph.from_edges(space.edges[negative[:, 0] == negative[:, 1]], len(space)).clusters(
        result.selected
    )
    sizes = np.bincount(cluster)
    peaks = voxels[np.lexsort((-result.strength[voxels], cluster))][np.cumsum(sizes) - sizes]
    order = np.argsort(-sizes, kind="stable")
    peaks = peaks[order]
    columns: Columns = {"cluster": np.arange(len(sizes)) + 1, "n_voxels": sizes[order]}
    if isinstance(space.grid, VolumeGrid):
        columns["mm3"] = sizes[order] * space.grid.voxel_volume
    columns |= dict(zip("xyz", space.coordinates[peaks].astype(float).round(1).T, strict=True))
    columns["region"] = [space.region_names[region] for region in space.region[peaks]]
    columns["regions"] = np.array(_regions_covered(space, voxels, cluster), object)[order]
    if not result.styles[main].is_p:
        columns[f"mean_{main}"] = _means(cluster, maps[main][voxels], len(sizes))[order]
    return columns | {f"peak_{name}": maps[name][peaks] for name in result.shown_in("peaks")}


def traits(result: Result) -> Columns:
    """A row for each trait of a table. Each interval follows its estimate."""
    stems = [name.removesuffix("_lower").removesuffix("_upper") for name in result.maps]
    ordered = sorted(zip(map(stems.index, stems), result.maps, strict=True), key=lambda each: each[0])
    names = [result.space.region_names[region] for region in result.space.region]
    return {"trait": names} | {name: result.maps[name] for _, name in ordered}

"""True maps: the paper's six scenarios, other patches, thin tracts, and dense maps."""

from dataclasses import dataclass, replace

import numpy as np

from bsha_cli.common.arrays import Array
from bsha_cli.common.errors import UsageError
from bsha_cli.declarations.settings import SimulateSettings
from bsha_cli.simulate.anatomy import anatomy_of, scale_free_edges
from bsha_cli.simulate.noise import fields
from bsha_cli.stats.spatial.anatomy import Anatomy

_INVERSE_GAMMA = {"low": (5.0, 10.0), "high": (0.5, 1.0)}
_DENSE_FWHM = 12.0
# Shares of --h2. At its default, the levels are 0.7, 0.6, 0.5 and 0.25, the ground is 0.2, and tracts are 0.5 on 0.1.
_LEVELS, _GROUND, _TRACT, _AROUND_TRACTS = np.array([14, 12, 10, 5]) / 14, 2 / 7, 5 / 7, 1 / 7


@dataclass(frozen=True)
class Truth:
    """Each voxel's `h2` and total `variance`, for the voxels of `labels` in C order."""

    labels: Array
    anatomy: Anatomy
    h2: Array
    variance: Array


def _ball(anatomy: Anatomy, members: Array, size: int, rng: np.random.Generator) -> Array:
    """The `size` voxels of a region that are nearest to a random place in it."""
    points = anatomy.coordinates[members]
    radius = (3 * size / (4 * np.pi)) ** (1 / 3)
    room = np.maximum(np.ptp(points, axis=0) / 2 - radius + 0.5, 0)
    centre = points.mean(axis=0) + rng.uniform(-room, room)
    return members[np.argsort(np.linalg.norm(points - centre, axis=1))[:size]]


def _ragged(anatomy: Anatomy, members: Array, size: int, rng: np.random.Generator) -> Array:
    """A patch grown within a region by adding one random neighbour at a time."""
    neighbours = anatomy.graph_within_regions.neighbours
    patch = [int(_ball(anatomy, members, size, rng)[0])]
    while len(patch) < size and len(rim := np.setdiff1d(neighbours[patch], [*patch, len(neighbours)])):
        patch.append(int(rng.choice(rim)))
    return np.array(patch)


def _connected_regions(anatomy: Anatomy, count: int, rng: np.random.Generator) -> Array:
    chosen = np.arange(anatomy.n_regions) == rng.integers(anatomy.n_regions)
    while chosen.sum() < count:
        chosen[rng.choice(np.flatnonzero(anatomy.region_graph.grow(chosen) & ~chosen))] = True
    return np.flatnonzero(chosen)


def _patches(anatomy: Anatomy, settings: SimulateSettings, rng: np.random.Generator) -> list[Array]:
    if settings.patches > anatomy.n_regions:
        raise UsageError(f"--patches can be at most {anatomy.n_regions}, one for each region.")
    if settings.scenario in (2, 5):
        regions = rng.choice(anatomy.n_regions, settings.patches, replace=False)
    else:
        regions = _connected_regions(anatomy, settings.patches, rng)
    shape = _ragged if settings.truth == "ragged" else _ball
    members = [np.flatnonzero(anatomy.region == region) for region in regions]
    return [shape(anatomy, each, settings.patch_size, rng) for each in members]


def _tracts(mask: Array, rng: np.random.Generator) -> Array:
    """A tenth of the mask, in tubes around the curves where two smooth fields are both 0."""
    distance = np.linalg.norm(fields(2, mask, _DENSE_FWHM * 2 / 3, rng), axis=0)
    return distance < np.quantile(distance, 0.1)


def true_map(labels: Array, settings: SimulateSettings, rng: np.random.Generator) -> Truth:
    """The map that `settings` ask for, on a scale-free network of the regions of `labels`."""
    anatomy = anatomy_of(labels, scale_free_edges(max(int(labels.max()), 2), rng) if labels.max() > 1 else None)
    if settings.scenario:
        scattered = settings.scenario in (3, 6)
        settings = replace(settings, patches=8 if scattered else 4, patch_size=50 if scattered else 100)
    shape, scale = _INVERSE_GAMMA[settings.variance]
    residual = scale / rng.gamma(shape, size=len(anatomy.region))
    h2 = np.zeros(len(residual))
    if settings.truth == "uniform":
        h2[:] = settings.h2
    elif settings.truth == "tracts":
        h2 = settings.h2 * np.where(_tracts(labels > 0, rng), _TRACT, _AROUND_TRACTS)
    elif settings.truth == "levels":
        for number, patch in enumerate(_patches(anatomy, settings, rng)):
            h2[patch] = settings.h2 * _LEVELS[number % len(_LEVELS)]
    elif settings.truth in ("dense", "detail"):
        wave = fields(1, labels > 0, _DENSE_FWHM, rng)[0]
        wave += 0.6 * wave.std() * fields(1, labels > 0, 2, rng)[0] if settings.truth == "detail" else 0
        h2 = np.clip(settings.h2 * (1 + 0.4 * (wave - wave.mean()) / wave.std()), 0, 0.95 - settings.c2)
    elif settings.truth != "null":
        patches = np.concatenate(_patches(anatomy, settings, rng))
        h2[:] = settings.h2 * _GROUND if settings.truth == "ground" else 0
        genetic = scale / rng.gamma(shape, size=len(patches))
        drawn = settings.scenario in (1, 2, 3)
        h2[patches] = genetic / (genetic + residual[patches]) * (1 - settings.c2) if drawn else settings.h2
    return Truth(labels, anatomy, h2, residual / np.maximum(1 - h2, 1e-6))

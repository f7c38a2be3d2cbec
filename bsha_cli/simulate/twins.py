"""Twins and their families."""

import numpy as np

from bsha_cli.arrays import Array
from bsha_cli.simulate.noise import Texture
from bsha_cli.stats.residuals import orthonormal_design, residualise
from bsha_cli.stats.twins.pedigree import Pedigree
from bsha_cli.stats.twins.study import TwinStudy


def twin_pedigree(mz_pairs: int, dz_pairs: int, siblings: int = 0, singletons: int = 0) -> Pedigree:
    """Pairs of twins, with `siblings` dealt evenly among them, and then the singletons."""
    pairs = mz_pairs + dz_pairs
    twins = np.repeat(np.arange(pairs), 2)
    family = np.concatenate([twins, np.arange(siblings) * pairs // max(siblings, 1), pairs + np.arange(singletons)])
    own = pairs + np.arange(len(family))
    birth = np.concatenate([twins, own[2 * pairs :]])
    unknown = np.zeros(len(family), int)
    return Pedigree(family, birth, np.where(birth < mz_pairs, birth, own), unknown, unknown, unknown)


def family_values(
    pedigree: Pedigree, texture: Texture, shares: tuple[Array | float, ...], rng: np.random.Generator
) -> Array:
    """(N, voxels) traits of variance 1, with the `shares` of A, C and T. Siblings are full siblings."""
    a, c, t = shares
    sources = (
        (pedigree.family, a / 2 + c),
        (pedigree.birth, t),
        (pedigree.clone, a / 2),
        (np.arange(len(pedigree)), np.maximum(1 - a - c - t, 0)),
    )
    values = np.zeros((len(pedigree), int(texture.mask.sum())), np.float32)
    for labels, variance in sources:
        if np.any(variance):
            distinct, which = np.unique(labels, return_inverse=True)
            values += texture.draw(len(distinct), variance, rng)[which]
    return values


def twin_study(values: Array, pedigree: Pedigree, covariates: Array | None = None) -> TwinStudy:
    """A study as `project` would leave it."""
    design, _ = orthonormal_design(np.empty((len(values), 0)) if covariates is None else covariates)
    return TwinStudy(residualise(values.T.copy(), design).values, pedigree, design)

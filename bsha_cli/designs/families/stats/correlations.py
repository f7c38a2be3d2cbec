"""Correlations within pairs: Falconer's estimates, and the check that DZ twins and siblings agree."""

from dataclasses import dataclass
from statistics import NormalDist

import numpy as np

from bsha_cli.common.arrays import Array
from bsha_cli.designs.families.stats.pedigree import Pedigree


def products(residuals: Array, first: Array, second: Array) -> tuple[Array, Array]:
    """(pairs, V) cross-products of the pairs' residuals, and the means of their squares.

    A gap holds exactly 0, and a pair with one counts for nothing. Any other residual is kept off 0.
    """
    a, b = residuals[first], residuals[second]
    cross = a * b
    return cross, (a * a + b * b) * (cross != 0) / 2


def intraclass(cross: Array, squares: Array) -> Array:
    """A correlation that does not depend on which twin is listed first."""
    return cross.sum(axis=0) / np.maximum(squares.sum(axis=0), 1e-30)


def constrained_shares(h2: Array, c2: Array) -> Array:
    """(4, V) shares from unclipped ones. Where one is negative the other explains the MZ correlation."""
    shared = np.clip(h2 + c2, 0, 1)
    a = np.clip(h2, 0, shared)
    c = np.where(h2 < 0, np.clip(c2 + 0.75 * h2, 0, 1), shared - a)  # with no genes, pool both kinds of twin
    return np.stack([a, c, np.zeros_like(a), 1 - a - c])


@dataclass(frozen=True)
class SiblingCheck:
    """Mean correlations over the image, and the two-sided p of the difference between DZ twins and siblings."""

    r_mz: float
    r_dz: float
    r_siblings: float
    p: float

    @property
    def twin_share(self) -> float:
        """The share of twins' common environment that their siblings lack."""
        own = self.r_dz - self.r_siblings
        return own / max(2 * self.r_dz - self.r_mz, own) if own > 0 else 0.0


def pair_sums(values: Array, pedigree: Pedigree) -> Array:
    """(2, pairs) `products` summed over the voxels of (V, N) `values`."""
    terms = products(np.ascontiguousarray(values.T), pedigree.pairs.first, pedigree.pairs.second)
    return np.stack([term.sum(axis=1, dtype=np.float64) for term in terms])


def check_siblings(sums: Array, pedigree: Pedigree) -> SiblingCheck | None:
    """From `pair_sums` over the whole image; None unless there are pairs of all three kinds.

    The standard error treats families as independent, so it allows for smooth images and shared members.
    """
    pairs = pedigree.pairs
    if min(pairs.mz.sum(), pairs.dz.sum(), pairs.siblings.sum()) < 2:
        return None
    cross, squares = sums
    r_mz, r_dz, r_siblings = (float(intraclass(cross[k], squares[k])) for k in (pairs.mz, pairs.dz, pairs.siblings))
    influence = sum(
        sign * kind * (cross - r * squares) / squares[kind].sum()
        for sign, kind, r in ((1, pairs.dz, r_dz), (-1, pairs.siblings, r_siblings))
    )
    se = float(np.linalg.norm(np.bincount(pedigree.family_number[pairs.first], influence)))
    return SiblingCheck(r_mz, r_dz, r_siblings, 2 * NormalDist().cdf(-abs(r_dz - r_siblings) / max(se, 1e-12)))

"""How heritable the active voxels are, under weights over the grid that differ from place to place.

The chains' mixture is one for the whole image, and its likelihood is tempered, so it draws every active voxel to the
same few values. Here the image, its regions and ever smaller pieces of them each have weights of their own, whose
prior is a Dirichlet process centred on their parent's. EM finds each one's posterior mean in turn:

    weights ∝ κ · parent + s · Σ_v P(v is active) · P(v's grid point | weights, its whole likelihood).

s is the share of an independent witness that a voxel is worth under smooth noise. It tempers what voxels say of
each other, and not what each says of itself.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Self

import numpy as np

from bsha_cli.common.arrays import Array, Arrays, blocks
from bsha_cli.stats.evidence import Evidence
from bsha_cli.stats.kernels import kernel
from bsha_cli.stats.sampler.model import FLOOR
from bsha_cli.stats.spatial.anatomy import Anatomy, group_means

# All chosen on lifelike studies of eight kinds of map; docs/validation.md reports other seeds and shapes.
_SIDES = (16, 8, 4)  # of pieces, in edges
_CONCENTRATION, _MOST = 10.0, 3.0  # κ where pieces vary twice as much as noise, and the most that it is divided by
_BASE_SHARE = 0.01  # so that a voxel whose own evidence is plain can leave its piece's level
_BLUR, _BLUR_STEPS = 0.3, 16  # as Silverman's rule gives for a few hundred points; the steps cap it at 3 grid points
_STEPS, _MOST_VOXELS = 15, 500  # of EM, at each scale


def _scales(anatomy: Anatomy, shift: Array | int = 0) -> list[Array]:
    return [np.zeros_like(anatomy.region), anatomy.region, *(anatomy.pieces(side, shift) for side in _SIDES)]


def worth_by_scale(moments: Array, noise: Array, anatomy: Anatomy, active: Array, independence: float) -> Array:
    """s / κ at each scale. It grows with how far pieces differ from their parents beyond noise.

    It is 0 where they differ only as much as their voxels' own scatter would make them, whatever its source.
    """
    both, shares = np.column_stack([moments, noise[:16].T]), [_MOST]
    above = group_means(both, np.zeros_like(anatomy.region), active)[0]
    for piece in _scales(anatomy)[1:]:
        means = group_means(both, piece, active)[piece[active]]
        between, within = (np.square(each - above).sum(axis=0) + 1e-30 for each in (means, both[active]))
        clustered = between[0] / within[0] > np.mean(ratios := between[1:] / within[1:]) + 2 * np.std(ratios)
        shares.append(np.clip(between[0] / between[1:].mean() - 1, 0, _MOST) if clustered else 0)
        above = means
    return np.array(shares, np.float32) * np.float32(independence / _CONCENTRATION)


@dataclass(frozen=True)
class Levels:
    """`likelihood` (voxels, G) is of the `voxels` that may be active, each relative to its `peak`."""

    evidence: Evidence
    anatomy: Anatomy
    voxels: Array
    peak: Array
    likelihood: Array
    worth: Array

    @classmethod
    def of(cls, evidence: Evidence, anatomy: Anatomy, allowed: Array, worth: Array) -> Self:
        rows = evidence.table[allowed]
        peak = rows.max(axis=1)
        for block in blocks(len(rows), 512):
            np.exp(np.maximum(rows[block] - peak[block, None], -FLOOR), out=rows[block])
        return cls(evidence, anatomy, np.flatnonzero(allowed), peak, rows, worth)

    @property
    def _starts(self) -> Array:
        """The first grid point of each level of h²."""
        return np.flatnonzero(np.diff(self.evidence.level, prepend=0))

    def _softened(self, weights: Array) -> Array:
        """EM's weights are spiky. These are blurred along h² by a share of their spread, and rule nothing out."""
        margin = blurred = np.add.reduceat(weights, self._starts, axis=1)
        steps = np.arange(margin.shape[1])
        variance = _BLUR**2 * (margin @ steps**2 - np.square(margin @ steps))
        for _ in range(_BLUR_STEPS):
            flow = np.clip(variance / (2 * _BLUR_STEPS), 0, 0.25)[:, None] * np.diff(blurred, axis=1)
            blurred = blurred + np.diff(flow, axis=1, prepend=0, append=0)
        softened = weights * (blurred / margin)[:, self.evidence.level - 1]
        return np.ascontiguousarray((1 - _BASE_SHARE) * softened + _BASE_SHARE * self.evidence.base, np.float32)

    def _joint(self, active: Array, scales: list[Array]) -> Iterator[tuple[slice, Array]]:
        """Block by block, each voxel's likelihood times the weights of its smallest piece."""
        weights, piece = self.evidence.base[None], np.zeros(len(active), np.intp)
        for scale, worth in zip(scales, self.worth, strict=False):
            if worth:
                parent, order = piece, np.argsort(scale[self.voxels], kind="stable")
                _, starts, piece = np.unique(scale[self.voxels][order], return_index=True, return_inverse=True)
                weights = self._softened(weights)[parent[order[starts]]]
                pieces, piece = (order, np.append(starts, len(order))), piece[np.argsort(order)]
                _fit_weights(self.likelihood, active.astype(np.float32) * worth, pieces, weights, _STEPS, _MOST_VOXELS)
        weights = self._softened(weights)
        return ((block, self.likelihood[block] * weights[piece[block]]) for block in blocks(len(active), 512))

    def log_factors(self, active: Array) -> Array:
        """Each voxel's log Bayes factor for being active. The smallest pieces would learn from its own noise."""
        joint = self._joint(active, _scales(self.anatomy)[:-1])
        return np.log(np.concatenate([each.sum(axis=1) for _, each in joint])) + self.peak

    def mass(self, active: Array, rng: np.random.Generator) -> Array:
        """(levels, voxels) posterior mass, which sums to each one's probability of being `active`.

        The pieces start from a random corner, so that their borders fade when chains are pooled.
        """
        mass = np.zeros((len(self.evidence.levels), len(active)), np.float32)
        for block, joint in self._joint(active, _scales(self.anatomy, rng.integers(_SIDES[0], size=3))):
            mass[1:, block] = (
                np.add.reduceat(joint, self._starts, axis=1) * (active[block] / joint.sum(axis=1))[:, None]
            ).T
        return mass


@kernel
def _fit_weights(likelihood: Array, worth: Array, pieces: Arrays, weights: Array, steps: int, most: int) -> None:
    """Each row of `weights` goes from a piece's prior to its fit. A large piece shows each step other voxels."""
    order, starts = pieces
    counts = np.empty(weights.shape[1], np.float32)
    for piece in range(len(weights)):
        own, prior = weights[piece], weights[piece].copy()
        stride = 1 + (starts[piece + 1] - starts[piece]) // most
        for step in range(steps):
            counts[:] = 0
            for place in range(starts[piece] + step % stride, starts[piece + 1], stride):
                row, mixed = likelihood[order[place]], np.float32(0)
                for g in range(len(own)):
                    mixed += own[g] * row[g]
                share = worth[order[place]] * np.float32(stride) / mixed
                for g in range(len(own)):
                    counts[g] += share * row[g]
            total = np.float32(0)
            for g in range(len(own)):
                own[g] = prior[g] + own[g] * counts[g]
                total += own[g]
            for g in range(len(own)):
                own[g] /= total

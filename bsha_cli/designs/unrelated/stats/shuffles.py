"""The two ways to permute a study with a GRM."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from bsha_cli.common.arrays import Array, columns_of
from bsha_cli.stats.study import Scheme, Shuffles, fill_by_blocks

if TYPE_CHECKING:
    from bsha_cli.designs.unrelated.stats.study import UnrelatedStudy


class EigenvalueShuffle(Scheme):
    """Eigenvalues are shuffled against the rotated values, in one order for all the voxels.

    Where one person dominates a voxel, the GRM's diagonal gives most of its score. Shuffled eigenvalues do not
    mimic that part, so the observed score leaves it out.
    """

    name, flops = "eigenvalues", 0

    def scores(self, study: "UnrelatedStudy", shuffles: Shuffles) -> Array:
        orders = [study.contrast if rng is None else rng.permutation(study.contrast) for rng in shuffles]
        scores = study.relative_squares(np.column_stack(orders)).T
        if study.diagonal is not None and study.sums is None:
            scores[[rng is None for rng in shuffles]] -= study.diagonal
        return scores


@dataclass(frozen=True)
class PeopleShuffle(Scheme):
    """Freedman and Lane's scheme: shuffle the residuals, then project and rotate them afresh.

    `basis` (N, m) ends with any ancestry components, whose part of each voxel is `ancestry` (V, pcs). Ancestry
    belongs to the GRM, so it is put back first. Taking it out twice would blunt outliers.
    """

    basis: Array
    ancestry: Array
    name, flops = "people", 2

    def scores(self, study: "UnrelatedStudy", shuffles: Shuffles) -> Array:
        if not any(shuffles):
            return study.relative_squares(np.column_stack([study.contrast] * len(shuffles))).T
        basis, components = self.basis[:, study.used], self.basis[:, len(study.eigenvalues) :]
        orders = [np.arange(len(basis)) if rng is None else rng.permutation(len(basis)) for rng in shuffles]
        weights = np.stack([np.full(len(study.used), 1 / len(study.used)), study.contrast]).astype(np.float32)

        def compute(block: slice) -> Array:
            residuals = basis @ columns_of(study.values[block], study.used).T + components @ self.ancestry[block].T
            sums = np.stack([weights @ np.square(basis.T @ residuals[order]) for order in orders])
            return (sums[:, 1] / sums[:, 0]).T

        return fill_by_blocks(np.empty((len(orders), study.n_voxels), np.float32).T, compute).T

"""A study with a GRM in which some people lack some voxels."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from bsha_cli.common.arrays import Array, ChosenRows
from bsha_cli.designs.unrelated.stats.complete_cases import CompleteCases
from bsha_cli.designs.unrelated.stats.moments import ScoreTest
from bsha_cli.designs.unrelated.stats.study import UnrelatedStudy
from bsha_cli.runtime import cached, pmap
from bsha_cli.stats.evidence import Curves
from bsha_cli.stats.gaps import Gaps, undo_attenuation


@dataclass(frozen=True, kw_only=True)
class GappedStudy(UnrelatedStudy):
    """Given the `eigenvectors` (N, m), each pattern of `gaps` is fitted exactly. Otherwise see `stats.gaps`."""

    gaps: Gaps
    eigenvectors: Array | None = None

    def segment(self, block: slice) -> Self:
        return replace(super().segment(block), gaps=self.gaps[block])

    @cached
    def _attenuation(self) -> Array:
        return self.gaps.coverage if self.eigenvectors is None else np.ones(self.n_voxels, np.float32)

    @property
    def _patterns(self) -> list[Array]:
        return [] if self.eigenvectors is None else self.gaps.patterns

    def _complete_cases(self, voxels: Array) -> CompleteCases:
        assert self.eigenvectors is not None
        rows = self.eigenvectors[self.gaps.missing(voxels[:1])[0]][:, self.used]
        return CompleteCases.of(ChosenRows(self.values, voxels)[:][:, self.used], self.eigenvalues[self.used], rows)

    @cached
    def _undone_curves(self) -> Curves:
        filled, gapped = super().curves(), self.gaps.gapped
        table, own = filled.table.copy(), Curves(filled.table[gapped], filled.grid)
        table[gapped] = np.column_stack([own.at(h2 * self._attenuation[gapped]) for h2 in filled.grid])
        exact = pmap(lambda voxels: self._complete_cases(voxels).loglik(filled.grid), self._patterns)
        for voxels, rows in zip(self._patterns, exact, strict=True):
            table[voxels] = rows
        return Curves(table, filled.grid)

    def curves(self) -> Curves:
        return self._undone_curves

    def score_test(self) -> ScoreTest:
        test = replace(super().score_test(), coverage=self._attenuation)
        for voxels in self._patterns:
            for name, values in vars(self._complete_cases(voxels).score_test()).items():
                getattr(test, name)[voxels] = values
        return test

    def influence(self, block: slice, moment: int = 0) -> tuple[Array, Array]:
        (h2, terms), coverage = super().influence(block), self.gaps.count[block].astype(np.float32) / self.gaps.people
        return h2 / coverage, terms / coverage[:, None]

    def reml(self, intervals: bool = True) -> dict[str, Array]:
        maps = undo_attenuation(super().reml(intervals), self._attenuation)
        exact = pmap(lambda voxels: self._complete_cases(voxels).reml(), self._patterns)
        for voxels, own in zip(self._patterns, exact, strict=True):
            for name, values in maps.items():
                values[voxels] = own[name]
        return maps

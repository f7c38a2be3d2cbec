"""A study of twins and their families."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from bsha_cli.common.arrays import Array, ChosenRows, Rows, blocks
from bsha_cli.designs.families.stats import power
from bsha_cli.designs.families.stats.evidence import TwinGrid, TwinTable
from bsha_cli.designs.families.stats.fitter import Fitter
from bsha_cli.designs.families.stats.labels import TwinLabels
from bsha_cli.designs.families.stats.likelihood import FamilyLikelihood
from bsha_cli.designs.families.stats.moments import FamilyMoments, Kind, constrained_shares
from bsha_cli.designs.families.stats.pedigree import Pedigree
from bsha_cli.designs.families.stats.refit import refitted
from bsha_cli.designs.families.stats.shapes import shapes_of
from bsha_cli.designs.families.stats.weighting import Weighting
from bsha_cli.runtime import cached
from bsha_cli.stats.evidence import Curves, Evidence
from bsha_cli.stats.gaps import Gaps, undo_attenuation
from bsha_cli.stats.pvalues import correlation_interval
from bsha_cli.stats.residuals import orthonormal_basis
from bsha_cli.stats.study import BLOCK, FOLDS, Shuffles, Study, fill_by_blocks

# Of an image's patterns of gaps, so many are fitted exactly. Each costs some milliseconds, unless families are large.
EXACT_PATTERNS, _LARGE = 200, 12
_COVERAGE_STEPS = 200
_UNITS_OF_BIAS = 30  # as one large unit would leave an interval almost no degrees of freedom


@dataclass(frozen=True)
class TwinStudy(Study):
    """`values` (V, N) are residuals on the orthonormal `design`, scaled to a variance of 1.

    The model has E and the `components`: a, c or d. `columns`, where given, are the columns of `values` that the
    pedigree and `design` describe. `values` are 0 at the `gaps`, which are fitted exactly in a table and, as far as
    that is cheap, in an `image`. In `piled` voxels many people share one value, so that no transform makes them normal.
    A study of the same families may be given its likelihood as `known`, which may leave out the `absent`.
    """

    values: Rows
    weighting: Weighting
    design: Array
    components: str = "ac"
    columns: Array | None = None
    grid: TwinGrid | None = None
    gaps: Gaps | None = None
    image: bool = True
    piled: Array | None = None
    known: FamilyLikelihood | None = None
    absent: Array | None = None

    @property
    def pedigree(self) -> Pedigree:
        return self.weighting.pedigree

    @property
    def n_voxels(self) -> int:
        return self.values.shape[0]

    @cached
    def standard_error(self) -> float:
        return self.weighting.standard_error(self.components)

    def precision(self) -> dict[str, float | str]:
        return power.precision(self.likelihood.shapes, self.components, self.n_voxels)

    @cached
    def likelihood(self) -> FamilyLikelihood:
        return self.known or FamilyLikelihood(shapes_of(self.pedigree, self.weighting.layers), self.design)

    @cached
    def scheme(self) -> TwinLabels:
        return TwinLabels.of(self.pedigree)

    def among(self, kept: Array) -> Self:
        """The study of the people in the mask `kept`, with the covariates fitted again."""
        return replace(
            self,
            weighting=replace(self.weighting, pedigree=self.pedigree[kept]),
            design=orthonormal_basis(self.design[kept]),
            columns=np.flatnonzero(kept) if self.columns is None else self.columns[kept],
            known=None,
        )

    def residuals(self, block: slice) -> Array:
        """(N, voxels), with a variance of 1."""
        values = np.ascontiguousarray(self.values[block].T)
        return values if self.columns is None else refitted(values[self.columns], self.design)

    @cached
    def _has_large_families(self) -> bool:
        return bool(self.pedigree.family_sizes.max() > _LARGE)

    @cached
    def _gapped(self) -> list[tuple[Array, float]]:
        """Sets of voxels with gaps, each with the coverage by which its fit falls short: 1 where that is exact."""
        if self.gaps is None:
            return []
        exact = self.gaps.patterns[: EXACT_PATTERNS * (not self._has_large_families) if self.image else None]
        rest = self.gaps.gapped.copy()
        for voxels in exact:
            rest[voxels] = False
        steps = np.minimum(np.rint(self.gaps.coverage * _COVERAGE_STEPS), _COVERAGE_STEPS - 0.01)
        inexact = [(np.flatnonzero(rest & (steps == step)), step / _COVERAGE_STEPS) for step in np.unique(steps[rest])]
        return [(voxels, 1.0) for voxels in exact] + inexact

    def _study_of(self, voxels: Array, coverage: float) -> Self:
        """Of some of one such set. It is made when needed, as each has a design of its own."""
        assert self.gaps is not None
        study = replace(self, values=ChosenRows(self.values, voxels), gaps=None, piled=None, known=self.likelihood)
        absent = self.gaps.missing(voxels[:1])[0, slice(None) if self.columns is None else self.columns]
        if coverage < 1 or not self._has_large_families:
            return study if coverage < 1 else study.among(~absent)
        # Leaving a person out is the same as giving them a covariate of their own, which spares the algebra.
        design = orthonormal_basis(np.hstack([self.design, np.arange(len(absent))[:, None] == np.flatnonzero(absent)]))
        return replace(study, known=FamilyLikelihood(self.likelihood.shapes, design), absent=absent)

    def _loglik(self, shares: Array) -> Array:
        def compute(block: slice) -> Array:
            return self.likelihood.surfaces(self.residuals(block), "c")["c"].on_grid(*shares)

        self.likelihood.diagonalise("c")
        return fill_by_blocks(np.empty((self.n_voxels, shares.shape[1]), np.float32), compute)

    @cached
    def _table(self) -> TwinTable:
        grid = self.grid or TwinGrid.of(self.standard_error, "c" in self.components)
        table = self._loglik(grid.shares)
        for voxels, coverage in self._gapped:
            table[voxels] = self._study_of(voxels, coverage)._loglik(grid.shares * coverage)
        return TwinTable(table, grid)

    def evidence(self) -> Evidence:
        return self._table.evidence()

    def curves(self) -> Curves:
        return self._table.profile()

    def hold_out(self, fold: int) -> tuple[Self, Curves]:
        """Folds are whole families, dealt out within each kind. c² is integrated out as the rest suggest."""
        turn = np.argsort(np.argsort(self.pedigree.family_kind, kind="stable"))
        training = replace(self.among(turn[self.pedigree.family_number] % FOLDS != fold), grid=self._table.grid)
        prior = training._table.c2_prior
        predictive = self._table.marginal(prior) - training._table.marginal(prior)
        return training, Curves(predictive - predictive[:, :1], self._table.grid.levels)

    def by_blocks(self, count: int, compute: Callable[[Array], Array]) -> Array:
        """(count, V) maps, each block's computed from its residuals."""
        out = np.empty((count, self.n_voxels), np.float32)
        return fill_by_blocks(out.T, lambda block: compute(self.residuals(block)).T).T

    def scores(self, shuffles: Shuffles) -> Array:
        return self.scheme.scores(self, shuffles)

    @cached
    def _moments(self) -> FamilyMoments:
        return FamilyMoments(self.weighting, self.components, self.design)

    def falconer(self, residuals: Array) -> Array:
        """(3, V) shares."""
        moments = self._moments.values(residuals)
        return constrained_shares(moments[0], moments[-1] - moments[0])

    def moments(self) -> Array:
        """h², and with a second component the MZ correlation, which is their sum."""
        return self.by_blocks(len(self.components), self._moments.values).T

    def influence(self, block: slice, moment: int = 0) -> tuple[Array, Array]:
        return self._moments.influence(self.residuals(block), moment, None if self.piled is None else self.piled[block])

    @cached
    def _for_means(self) -> tuple[FamilyMoments, float]:
        """With how far pooling siblings moves their h² over the whole image."""
        if self.weighting.in_means is None or len(self.components) < 2:
            return self._moments, 0.0
        wary = replace(self.weighting, siblings=self.weighting.in_means)
        moved = wary.unlike * float(wary.contrast(self.components)[0] @ self.pedigree.pairs.siblings)
        return FamilyMoments(wary, self.components, self.design), moved

    def influence_on_means(self, block: slice) -> tuple[Array, Array]:
        """What pooling siblings moved counts as error, as averaging does not shrink it."""
        moments, moved = self._for_means
        h2, terms = moments.influence(self.residuals(block), 0, None if self.piled is None else self.piled[block])
        if not moved:
            return h2, terms
        return h2, np.hstack([terms, np.full((len(h2), _UNITS_OF_BIAS), moved / _UNITS_OF_BIAS**0.5, terms.dtype)])

    def robust_score(self, block: slice) -> Array:
        return self._moments.robust_score(self.residuals(block))

    def constrain(self, moments: Array) -> dict[str, Array]:
        a, c, e = constrained_shares(moments[:, 0], moments[:, -1] - moments[:, 0])
        return {"h2": a, "c2": c, "e2": e}

    def people_at_voxels(self, count: Array) -> Array:
        if self.columns is None:
            return count
        return self.gaps.count_among(self.columns) if self.gaps else np.full(self.n_voxels, len(self.columns))

    @cached
    def _groups(self) -> dict[str, Kind]:
        """Where the sexes are kept apart, only pairs of one sex count as DZ twins or siblings."""
        pairs = self.pedigree.pairs
        counted = pairs.same_sex | (not self.weighting.by_sex)
        masks = {"mz": pairs.mz, "dz": pairs.dz & counted, "siblings": pairs.siblings & counted}
        masks |= {} if self.image else self.pedigree.groups_by_sex()
        return {name: Kind.of(self.pedigree, mask.astype(float)) for name, mask in masks.items() if mask.any()}

    def descriptives(self, block: slice) -> dict[str, Array]:
        """Each group's correlation; in a table, with its interval."""
        residuals, maps = self.residuals(block), {}
        for name, kind in self._groups.items():
            maps[f"r_{name}"] = r = kind.correlation(residuals)
            if not self.image and name != "siblings":  # whose pairs are not independent
                whole = np.count_nonzero(residuals[kind.first] * residuals[kind.second], axis=0)
                maps[f"r_{name}"] = r = np.where(whole, r, np.nan)
                maps[f"r_{name}_lower"], maps[f"r_{name}_upper"] = correlation_interval(r, whole - 1.5)
        return maps

    def _fitter(self, block: slice, seconds: str) -> Fitter:
        residuals = self.residuals(block)
        present = np.ones(len(residuals), bool) if self.absent is None else ~self.absent
        return Fitter(residuals, self.weighting, self.likelihood.surfaces(residuals, seconds), self.components, present)

    def fit(
        self, block: slice, method: Callable[[Self, Fitter], dict[str, Array]], seconds: str = ""
    ) -> dict[str, Array]:
        """The maps that a `method` gives for a block, with its gapped voxels fitted again by their own studies."""
        seconds, (start, stop, _) = seconds or ("d" if "d" in self.components else "c"), block.indices(self.n_voxels)
        pieces = [method(self, self._fitter(piece, seconds)) for piece in blocks(stop, BLOCK, start)]
        maps = {name: np.concatenate([piece[name] for piece in pieces]) for name in pieces[0]}
        for voxels, coverage in self._gapped:
            if voxels[0] < stop and voxels[-1] >= start and len(own := voxels[(voxels >= start) & (voxels < stop)]):
                study = self._study_of(own, coverage)
                refitted = undo_attenuation(method(study, study._fitter(slice(None), seconds)), coverage)
                for name, values in maps.items():
                    values[own - start] = refitted.get(name, np.nan)
        return maps

    def reml_maps(self, block: slice) -> dict[str, Array]:
        return self.fit(block, lambda _, fitter: fitter.reml(intervals=True))

    def reml_in_full(self, block: slice) -> dict[str, Array]:
        """Only a table keeps the shares of the other models."""
        maps = self.fit(block, lambda _, fitter: fitter.reml(everything=True), "cd")
        return {name: values for name, values in maps.items() if "." not in name or not self.image}

    def reml_h2(self) -> Array:
        def fit(block: slice) -> Array:
            return self.fit(block, lambda _, fitter: fitter.reml())["h2"]

        return np.nan_to_num(fill_by_blocks(np.empty(self.n_voxels, np.float32), fit))

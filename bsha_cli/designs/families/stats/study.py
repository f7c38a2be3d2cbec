"""A study of twins and their families."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import reduce
from typing import Self

import numpy as np
from scipy import sparse

from bsha_cli.common.arrays import Array, ChosenRows, Rows
from bsha_cli.designs.families.stats.correlations import constrained_shares, intraclass, products
from bsha_cli.designs.families.stats.evidence import TwinGrid, TwinTable
from bsha_cli.designs.families.stats.fitter import Fitter
from bsha_cli.designs.families.stats.labels import TwinLabels
from bsha_cli.designs.families.stats.likelihood import FamilyLikelihood
from bsha_cli.designs.families.stats.nnls import A, C, PairClasses, T
from bsha_cli.designs.families.stats.pedigree import Pedigree
from bsha_cli.runtime import cached
from bsha_cli.stats.evidence import Curves, Evidence
from bsha_cli.stats.gaps import Gaps, undo_attenuation
from bsha_cli.stats.study import FOLDS, Shuffles, Study, fill_by_blocks

# Of an image's patterns of gaps, so many are fitted exactly. Each costs some milliseconds.
EXACT_PATTERNS = 200
_COVERAGE_STEPS = 200


@dataclass(frozen=True)
class TwinStudy(Study):
    """`values` (V, N) are residuals on the orthonormal `design`, scaled to a variance of 1.

    Where twins have an environment of their own, `twin_share` is its share of their common environment over
    the image. `columns`, where given, are the columns of `values` that `pedigree` and `design` describe.
    `values` are 0 at the `gaps`, of which the first `exact_patterns` are fitted to the people who have them.
    In `piled` voxels many people share one value, so that no transform makes them normal.
    """

    values: Rows
    pedigree: Pedigree
    design: Array
    twin_share: float | None = None
    shared_environment: bool = True
    columns: Array | None = None
    grid: TwinGrid | None = None
    gaps: Gaps | None = None
    exact_patterns: int | None = None
    piled: Array | None = None

    @property
    def n_voxels(self) -> int:
        return self.values.shape[0]

    @property
    def standard_error(self) -> float:
        return self.pedigree.standard_error(self.twin_share is not None, self.shared_environment)

    @property
    def free(self) -> tuple[int, ...]:
        """The variance components besides E."""
        return (A,) if not self.shared_environment else (A, C) if self.twin_share is None else (A, C, T)

    @cached
    def likelihood(self) -> FamilyLikelihood:
        return FamilyLikelihood.of(self.pedigree, self.design)

    @cached
    def classes(self) -> PairClasses:
        return PairClasses.of(self.pedigree.pairs, T in self.free)

    @cached
    def scheme(self) -> TwinLabels:
        return TwinLabels.of(self.pedigree)

    def among(self, kept: Array) -> Self:
        """The study of the people in the mask `kept`, with the covariates fitted again."""
        vectors, lengths, _ = np.linalg.svd(self.design[kept], full_matrices=False)
        pedigree = self.pedigree[kept]
        return replace(
            self,
            pedigree=pedigree,
            design=vectors[:, lengths > 1e-8],
            twin_share=self.twin_share if pedigree.pairs.siblings.any() else None,
            columns=np.flatnonzero(kept) if self.columns is None else self.columns[kept],
        )

    def residuals(self, block: slice) -> Array:
        """(N, voxels), with a variance of 1."""
        if self.columns is None:
            return np.ascontiguousarray(self.values[block].T)
        values = self.values[block].T[self.columns]
        design = self.design.astype(values.dtype)
        values -= design @ (design.T @ values) * (values != 0)
        variance = np.einsum("nv,nv->v", values, values) / (len(design) - design.shape[1])
        return values / np.sqrt(np.maximum(variance, 1e-30))

    @cached
    def _gapped(self) -> list[tuple[Array, float]]:
        """Sets of voxels with gaps, each with the coverage by which its fit falls short: 1 where that is exact."""
        if self.gaps is None:
            return []
        exact, rest = self.gaps.patterns[: self.exact_patterns], self.gaps.gapped.copy()
        for voxels in exact:
            rest[voxels] = False
        steps = np.minimum(np.rint(self.gaps.coverage * _COVERAGE_STEPS), _COVERAGE_STEPS - 0.01)
        inexact = [(np.flatnonzero(rest & (steps == step)), step / _COVERAGE_STEPS) for step in np.unique(steps[rest])]
        return [(voxels, 1.0) for voxels in exact] + inexact

    def _study_of(self, voxels: Array, coverage: float) -> Self:
        """Of some of one such set. It is made when needed, as each has a design of its own."""
        assert self.gaps is not None
        study = replace(self, values=ChosenRows(self.values, voxels), gaps=None, piled=None)
        present = ~self.gaps.missing(voxels[:1])[0, slice(None) if self.columns is None else self.columns]
        return study if coverage < 1 else study.among(present)

    def _loglik(self, shares: Array) -> Array:
        loglik, gather = self.likelihood.on_grid(shares), self.likelihood.gather
        table = np.empty((self.n_voxels, len(shares)), np.float32)
        return fill_by_blocks(table, lambda block: loglik(gather(self.residuals(block))))

    @cached
    def _table(self) -> TwinTable:
        grid = self.grid or TwinGrid.of(self.standard_error, self.shared_environment)
        table = self._loglik(shares := grid.shares(self.twin_share or 0.0))
        for voxels, coverage in self._gapped:
            table[voxels] = self._study_of(voxels, coverage)._loglik(shares * coverage)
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

    def _kinds(self, residuals: Array) -> list[tuple[float, Array, Array, Array]]:
        """For each kind of pair in h²'s contrast: its weight, its first members, and its `products`."""
        pairs = self.pedigree.pairs
        groups = self.pedigree.contrast(self.twin_share is not None, self.shared_environment)
        return [(w, pairs.first[k], *products(residuals, pairs.first[k], pairs.second[k])) for w, k in groups]

    def falconer(self, residuals: Array) -> Array:
        """(2, V) unclipped h² and c²."""
        weighted = [(weight, intraclass(cross, squares)) for weight, _, cross, squares in self._kinds(residuals)]
        h2 = sum(weight * r for weight, r in weighted)
        return np.stack([h2, (weighted[0][1] - h2) * self.shared_environment])

    def moments(self) -> Array:
        """h², and with shared environment the MZ correlation h² + c²."""
        return np.cumsum(self.by_blocks(2, self.falconer), axis=0).T[:, : 1 + self.shared_environment]

    def _by_family(self, first: Array, terms: Array) -> Array:
        """The sums of (pairs, V) `terms`, for pairs with these `first` members."""
        family = self.pedigree.family_number
        places = (family[first], np.arange(len(first)))
        return sparse.csr_array((np.ones(len(first), terms.dtype), places), (family.max() + 1, len(first))) @ terms

    def influence(self, block: slice, moment: int = 0) -> tuple[Array, Array]:
        """The units are families. Their terms are widened a little for what the fitted correlations absorb."""
        kinds = self._kinds(self.residuals(block))
        # A pile leaves so few informative pairs that a kind's own correlation could absorb them all.
        piled, common = self.piled is not None and self.piled[block], self._null_correlation(kinds)
        h2, terms = [], []
        for weight, first, cross, squares in [(1.0, *kinds[0][1:])] if moment else kinds:
            h2.append(weight * (r := intraclass(cross, squares)))
            scale = weight * (len(first) / max(len(first) - 3, 1)) ** 0.5 / np.maximum(squares.sum(axis=0), 1e-30)
            terms.append(self._by_family(first, (cross - np.where(piled, common, r) * squares) * scale))
        return reduce(np.add, h2), reduce(np.add, terms).T

    def _null_correlation(self, kinds: list[tuple[float, Array, Array, Array]]) -> Array:
        """That of every kind of pair, if h² = 0."""
        cross, squares = (np.vstack([kind[term] for kind in kinds]) for term in (2, 3))
        return intraclass(cross, squares) * self.shared_environment

    def robust_score(self, block: slice) -> Array:
        """The score for h² over its SD among families, which takes nothing from the normal distribution."""
        common = self._null_correlation(kinds := self._kinds(self.residuals(block)))
        terms = reduce(
            np.add, (self._by_family(at, w / max(len(at), 1) * (ab - common * aa)) for w, at, ab, aa in kinds)
        )
        return terms.sum(axis=0) / np.maximum(np.linalg.norm(terms, axis=0), 1e-30)

    def constrain(self, moments: Array) -> dict[str, Array]:
        a, c, _, e = constrained_shares(moments[:, 0], moments[:, -1] - moments[:, 0])
        return {"h2": a, "c2": c, "e2": e}

    def people_at_voxels(self, count: Array) -> Array:
        if self.columns is None:
            return count
        return self.gaps.count_among(self.columns) if self.gaps else np.full(self.n_voxels, len(self.columns))

    def _fitter(self, block: slice) -> Fitter:
        residuals = np.asarray(self.residuals(block), np.float64)
        return Fitter(residuals, self.pedigree.pairs, self.classes, self.likelihood, self.free)

    def fit(self, block: slice, method: Callable[[Self, Fitter], dict[str, Array]]) -> dict[str, Array]:
        """The maps that a `method` gives for a block, with its gapped voxels fitted again by their own studies."""
        maps, (start, stop, _) = method(self, self._fitter(block)), block.indices(self.n_voxels)
        for voxels, coverage in self._gapped:
            if voxels[0] < stop and voxels[-1] >= start and len(own := voxels[(voxels >= start) & (voxels < stop)]):
                study = self._study_of(own, coverage)
                refitted = undo_attenuation(method(study, study._fitter(slice(None))), coverage)
                for name, values in maps.items():
                    values[own - start] = refitted.get(name, 0)
        return maps

    def reml_maps(self, block: slice) -> dict[str, Array]:
        return self.fit(block, lambda study, fitter: fitter.reml(study.standard_error))

    def reml_h2(self) -> Array:
        def fit(block: slice) -> Array:
            return self.fit(block, lambda _, fitter: fitter.reml())["h2"]

        return np.nan_to_num(fill_by_blocks(np.empty(self.n_voxels, np.float32), fit))

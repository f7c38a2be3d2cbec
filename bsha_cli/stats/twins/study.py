"""A study of twins and their families."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from bsha_cli.arrays import Array, Rows
from bsha_cli.parallel import cached
from bsha_cli.stats.evidence import Curves, Evidence
from bsha_cli.stats.precision import twin_standard_error
from bsha_cli.stats.study import FOLDS, Shuffles, fill_by_blocks
from bsha_cli.stats.twins.correlations import constrained_shares, intraclass, products
from bsha_cli.stats.twins.estimators import Fitter
from bsha_cli.stats.twins.evidence import TwinGrid, TwinTable
from bsha_cli.stats.twins.labels import TwinLabels
from bsha_cli.stats.twins.likelihood import FamilyLikelihood
from bsha_cli.stats.twins.nnls import A, C, PairClasses, T
from bsha_cli.stats.twins.pedigree import Pedigree


@dataclass(frozen=True)
class TwinStudy:
    """`values` (V, N) are residuals on the orthonormal `design`, scaled to a variance of 1.

    Where twins have an environment of their own, `twin_share` is its share of their common environment over
    the image. `columns`, where given, are the columns of `values` that `pedigree` and `design` describe.
    """

    values: Rows
    pedigree: Pedigree
    design: Array
    twin_share: float | None = None
    shared_environment: bool = True
    columns: Array | None = None
    grid: TwinGrid | None = None

    @property
    def n_voxels(self) -> int:
        return self.values.shape[0]

    @property
    def standard_error(self) -> float:
        return twin_standard_error(self.pedigree, self.twin_share is not None, self.shared_environment)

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
    def labels(self) -> TwinLabels:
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
        values -= design @ (design.T @ values)
        variance = np.einsum("nv,nv->v", values, values) / (len(design) - design.shape[1])
        return values / np.sqrt(np.maximum(variance, 1e-30))

    @cached
    def _table(self) -> TwinTable:
        grid = self.grid or TwinGrid.of(self.standard_error, self.shared_environment)
        loglik, gather = self.likelihood.on_grid(grid.shares(self.twin_share or 0.0)), self.likelihood.gather
        table = np.empty((self.n_voxels, len(grid.h)), np.float32)
        return TwinTable(fill_by_blocks(table, lambda block: loglik(gather(self.residuals(block)))), grid)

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

    def _maps(self, count: int, compute: Callable[[Array], Array]) -> Array:
        """(count, V) maps, each block's computed from its residuals."""
        out = np.empty((count, self.n_voxels), np.float32)
        return fill_by_blocks(out.T, lambda block: compute(self.residuals(block)).T).T

    def scores(self, shuffles: Shuffles) -> Array:
        labels = self.labels.shuffled(shuffles)
        return self._maps(len(labels), lambda residuals: self.labels.scores(residuals, labels))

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
        return self._maps(2, self.falconer).T

    def moment_noise(self, generators: Sequence[np.random.Generator]) -> Array:
        """A wild bootstrap by families, widened a little for what the fitted correlations absorb."""
        family = self.pedigree.family_number
        signs = np.array([rng.choice([-1, 1], family.max() + 1)[family] for rng in generators], np.float32)

        def compute(residuals: Array) -> Array:
            noise = np.zeros((len(signs), residuals.shape[1]))
            for weight, first, cross, squares in self._kinds(residuals):
                misfit = signs[:, first] @ (cross - intraclass(cross, squares) * squares)
                noise += (
                    weight
                    * np.sqrt(len(first) / max(len(first) - 3, 1))
                    * misfit
                    / np.maximum(squares.sum(axis=0), 1e-30)
                )
            return noise

        return self._maps(len(signs), compute)

    def constrain(self, moments: Array) -> dict[str, Array]:
        a, c, _, e = constrained_shares(moments[:, 0], moments[:, 1])
        return {"h2": a, "c2": c, "e2": e}

    def fitter(self, residuals: Array) -> Fitter:
        return Fitter(np.asarray(residuals, np.float64), self.pedigree.pairs, self.classes, self.likelihood, self.free)

    def estimate(self, block: slice, method: str, prior: tuple[float, float]) -> dict[str, Array]:
        """The maps of one of the poster's methods for a block of voxels. `prior` is that of bayes-reml."""
        fitter = self.fitter(self.residuals(block))
        if method == "falconer":
            h2, c2 = self.falconer(fitter.residuals)
            return fitter.tested(constrained_shares(h2, c2).T)
        if method == "reml":
            return fitter.reml(self.standard_error)
        return fitter.nnls() if method == "nnls" else fitter.bayes_reml(prior)

    def reml_h2(self) -> Array:
        return np.nan_to_num(self._maps(1, lambda residuals: self.fitter(residuals).reml()["h2"][None])[0])

"""The restricted likelihood of families, exact with covariates, at the nodes of a `Surface`.

With V a family's covariance at a total variance of 1, W its inverse, X the q covariates and m = N - q,

    log L = -½ (log |V| + log |X'WX| + m log r'Pr),   r'Pr = r'Wr - r'WX (X'WX)⁻¹ X'Wr,

where each term is a weighted sum over families. tests/reference/dense.py has the plain form, with N × N matrices.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from bsha_cli.common.arrays import Array, blocks
from bsha_cli.designs.families.stats.shapes import Shape
from bsha_cli.designs.families.stats.surface import Axes, Surface
from bsha_cli.runtime import cached, pmap
from bsha_cli.stats.kernels import kernel

_MOST_NUMBERS = 2_000_000  # that are kept of the nodes' whiteners
_NUMBERS_IN_CACHE = 100_000
_SMALL = 6  # people; such a family's entries are cheaper than its eigenvectors, even where it is alone of its shape


def _precisions(shape: Shape, second: str, axes: Axes) -> tuple[Array, Array, Array]:
    """For each γ, the basis B; for each node (γ, α), the p for which W = B diag(p) B', and log |V|."""
    alpha, gamma = axes.ratios
    bases, values, log_determinants = shape.spectra(second, gamma)
    precisions = np.outer(1 + gamma, 1 + alpha)[..., None] / (1 + alpha[:, None] * values[:, None])
    return bases, precisions, log_determinants[:, None] - np.log(precisions).sum(axis=2)


class _Entries(NamedTuple):
    """Small families. The entries of their W take few different values, so people's products are added up by value.

    Class p is made of the pairs of people `ends[p]` (2, n), a person with themselves included, with `weights[p]`.
    `sample[p]` is the place of one of its entries, among those of all the `shapes`.
    """

    shapes: list[Shape]
    sample: Array
    ends: list[Array]
    weights: list[Array]

    @classmethod
    def of(cls, shapes: list[Shape]) -> Self:
        inverses: list[Array] = [np.empty(0)]
        ends, weights = [], []
        for shape in shapes:
            a, c, d = shape.matrices.values()
            # Entries that are equal at one arbitrary point are equal by symmetry, so everywhere.
            inverses.append(np.linalg.inv(0.4371 * a + 0.2113 * c + 0.1291 * d + 0.2225 * np.eye(shape.size)).ravel())
            ends += [shape.members[:, [i, j]].T for i in range(shape.size) for j in range(shape.size)]
            weights += [shape.weights] * shape.size**2
        _, sample, kind = np.unique(np.concatenate(inverses).round(11), return_index=True, return_inverse=True)
        classes = [np.flatnonzero(kind == number) for number in range(len(sample))]
        return cls(shapes, sample, *([np.hstack([own[e] for e in c]) for c in classes] for own in (ends, weights)))

    def values(self, second: str, axes: Axes) -> Array:
        """(γ, α, classes)."""
        entries = [np.empty((axes.gamma.size, axes.alpha.size, 0))]
        for bases, precisions, _ in (_precisions(shape, second, axes) for shape in self.shapes):
            entries.append(precisions @ np.einsum("gik,gjk->gkij", bases, bases).reshape(*bases.shape[:2], -1))
        return np.concatenate(entries, axis=2)[..., self.sample]

    def gather(self, design: Array, columns: Array) -> Array:
        """(classes, q + 1, V): the terms of X'Wr and last of r'Wr, for (N, V) `columns` r."""
        terms = np.zeros((len(self.ends), design.shape[1] + 1, columns.shape[1]))
        design, columns = np.ascontiguousarray(design, float), np.ascontiguousarray(columns)
        for own, (a, b), weights in zip(terms, self.ends, self.weights, strict=True):
            _add_pairs(design, columns, a, b, weights, own)
        return terms


@kernel
def _add_pairs(design: Array, columns: Array, first: Array, second: Array, weights: Array, terms: Array) -> None:
    theirs, squares = np.empty(columns.shape[1]), terms[-1]
    for p in range(len(weights)):
        a, b, weight = columns[first[p]], columns[second[p]], weights[p]
        for v in range(len(theirs)):
            theirs[v] = weight * b[v]
            squares[v] += theirs[v] * a[v]
        for k in range(design.shape[1]):
            x, own = design[first[p], k], terms[k]
            for v in range(len(theirs)):
                own[v] += x * theirs[v]


@dataclass(frozen=True)
class _Nodes:
    """What no voxel changes, for the model whose `second` component is c or d."""

    of: "FamilyLikelihood"
    second: str

    @cached
    def _entries(self) -> Array:
        return self.of.entries.values(self.second, self.of.axes)

    @cached
    def _large(self) -> list[tuple[Shape, Array, Array]]:
        """Large families are turned to their eigenvectors instead, once for each γ."""
        return pmap(lambda shape: (shape, *_precisions(shape, self.second, self.of.axes)[:2]), self.of.large)

    def _sums(self, lines: slice, terms: Array, columns: Array) -> Array:
        """(γ, α, q + 1, V) X'Wr and r'Wr on some `lines` of nodes, from the small families' `terms`."""
        sums = np.tensordot(self._entries[lines], terms, 1)
        for shape, bases, precisions in self._large:
            own, design = columns[shape.members], self.of.design[shape.members]
            for total, basis, precision in zip(sums, bases[lines], precisions[lines], strict=True):
                turned = (basis.T @ own).reshape(-1, own.shape[2])
                weights = (shape.weights[:, None] * precision[:, None]).reshape(len(precision), -1)
                weighted = weights[:, None] * (basis.T @ design).reshape(len(turned), -1).T
                total[:, :-1] += np.tensordot(weighted, turned, 1)
                total[:, -1] += weights @ np.square(turned)
        return sums

    def _factorised(self, lines: slice) -> tuple[Array, Array]:
        """The inverse Cholesky factors of X'WX, and its log determinants."""
        factors = np.linalg.cholesky(self._sums(lines, self.of.design_terms, self.of.design)[:, :, :-1])
        return np.linalg.inv(factors), 2 * np.log(np.diagonal(factors, axis1=2, axis2=3)).sum(axis=2)

    @cached
    def _whiteners(self) -> tuple[Array, Array]:
        return self._factorised(slice(None))

    @cached
    def _log_determinants(self) -> Array:
        each = (shape.weights.sum() * _precisions(shape, self.second, self.of.axes)[2] for shape in self.of.shapes)
        return np.sum(list(each), axis=0)

    def _lines(self, voxels: int) -> Iterator[tuple[slice, Array, Array]]:
        """With hundreds of covariates all the nodes' whiteners would not fit, so each line's are found afresh."""
        axes, covariates = self.of.axes, self.of.design.shape[1]
        kept = axes.alpha.size * axes.gamma.size * covariates**2 <= _MOST_NUMBERS
        for lines in blocks(
            axes.gamma.size, max(_NUMBERS_IN_CACHE * kept // (axes.alpha.size * voxels * (covariates + 1)), 1)
        ):
            whiteners, determinants = (each[lines] for each in self._whiteners) if kept else self._factorised(lines)
            yield lines, whiteners, determinants

    def surface(self, terms: Array, residuals: Array) -> Surface:
        determinants, voxels, freedom = self._log_determinants.copy(), residuals.shape[1], self.of.freedom
        squares = np.empty((*determinants.shape, voxels))
        effect = np.empty((2, *squares.shape)) if self.of.keeps_effect else None
        for lines, whiteners, own in self._lines(voxels):
            sums = self._sums(lines, terms, residuals)
            explained = whiteners @ sums[:, :, :-1]
            np.subtract(sums[:, :, -1], np.einsum("gaqv,gaqv->gav", explained, explained), out=squares[lines])
            determinants[lines] += own
            if effect is not None:
                spread = np.sqrt(np.maximum(squares[lines], 0) / freedom)
                effect[:, lines] = np.array([explained[:, :, -1], spread]) * whiteners[:, :, -1, -1:]
        values, determinants = squares.reshape(-1, voxels), (determinants - determinants[0, 0]).reshape(-1, 1)
        np.log(np.maximum(values, 1e-300, out=values), out=values)
        values -= values[0].copy()
        values += determinants / freedom
        values *= -freedom / 2
        return Surface(self.of.axes, values, self.of.axes.series(determinants)[:, 0], freedom, effect)


@dataclass(frozen=True)
class FamilyLikelihood:
    """Its surfaces hold the last covariate's coefficient and standard error too, if it `keeps_effect`."""

    shapes: list[Shape]
    design: Array
    keeps_effect: bool = False

    @cached
    def axes(self) -> Axes:
        return Axes.of(self.shapes, len(self.design))

    @cached
    def freedom(self) -> float:
        return float(sum(shape.size * shape.weights.sum() for shape in self.shapes)) - self.design.shape[1]

    @cached
    def large(self) -> list[Shape]:
        return [shape for shape in self.shapes if shape.size > _SMALL]

    @cached
    def entries(self) -> _Entries:
        return _Entries.of([shape for shape in self.shapes if shape.size <= _SMALL])

    @cached
    def design_terms(self) -> Array:
        return self.entries.gather(self.design, self.design)

    @cached
    def _nodes(self) -> dict[str, _Nodes]:
        return {second: _Nodes(self, second) for second in "cd"}

    def diagonalise(self, seconds: str) -> None:
        """Do the dear work of large families now, on all the threads, so that each does not do it for itself."""
        gamma = self.axes.ratios[1]
        pmap(lambda task: task[0].spectra(task[1], gamma), [(shape, s) for shape in self.large for s in seconds])

    def surfaces(self, residuals: Array, seconds: str) -> dict[str, Surface]:
        """Of (N, V) `residuals`, for each of these second components."""
        residuals = np.asarray(residuals, np.float64) if self.large else residuals
        terms = self.entries.gather(self.design, residuals)
        return {second: self._nodes[second].surface(terms, residuals) for second in seconds}

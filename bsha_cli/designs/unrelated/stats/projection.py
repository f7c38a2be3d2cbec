"""Diagonalising the GRM once the covariates are removed (section 3.4 of the paper), and finding ancestry."""

import numpy as np
from scipy import linalg

from bsha_cli.common.arrays import Array
from bsha_cli.runtime import wide_blas
from bsha_cli.runtime.devices import on_gpu

# From here on, the workspace of LAPACK's divide-and-conquer overflows its 32-bit size.
LARGEST_FOR_DIVIDE_AND_CONQUER = 32_766
_MOST_ANCESTRY_COMPONENTS = 40
_FEWEST_TO_MIX, _DIAGONAL_SHARE = 200, 0.05
_LINKAGE = 1.15  # linked SNPs make the bulk reach further than independent ones would
_BLOCKS, _MOST_WITH_FEW_SNPS = 2.2, 5  # chosen on chromosomes 17 to 22 of the 1000 Genomes' Europeans, each alone


def standard_error(eigenvalues: Array) -> float:
    """Of one voxel's h², where the truth is 0."""
    return float(np.sqrt(2 / np.sum((eigenvalues - eigenvalues.mean()) ** 2)))


def diagonalise(grm: Array, design: Array) -> tuple[Array, Array]:
    """Eigenvalues (m,), ascending, and eigenvectors (N, m) of `grm` orthogonal to the orthonormal `design`.

    They are computed, and stay, on the device that holds `grm`. A float64 `grm` is overwritten.
    """
    covariates = design.shape[1]
    matrix = grm.astype(np.float64, copy=False).T  # symmetric, and LAPACK wants columns
    design, identity = (np.asarray(each, like=grm) for each in (design, np.eye(covariates)))
    with wide_blas(len(matrix)):
        # P K P, with the covariates' own directions sent below every true eigenvalue, in one update.
        product = matrix @ design
        sunk = design.T @ product - (1 + np.linalg.norm(matrix)) * identity
        values, vectors = _eigh_less(matrix, design, product - design @ sunk / 2)
    return values[covariates:], vectors[:, covariates:]


def _eigh_less(matrix: Array, a: Array, b: Array) -> tuple[Array, Array]:
    """The eigendecomposition of `matrix` - a b' - b a', in the place of `matrix`."""
    if on_gpu(matrix):
        matrix -= np.hstack([a, b]) @ np.hstack([b, a]).T
        return np.linalg.eigh(matrix)
    matrix = linalg.blas.dsyr2k(-1, a, b, 1, matrix, lower=1, overwrite_c=1)
    driver = "evd" if len(matrix) <= LARGEST_FOR_DIVIDE_AND_CONQUER else "evr"
    return linalg.eigh(matrix, overwrite_a=True, check_finite=False, driver=driver)


def ancestry_components(eigenvalues: Array, few_snps: bool = False) -> int:
    """How many of the largest of the ascending `eigenvalues` stand clear of the bulk of the spectrum.

    The bulk's edge is that of the Marchenko-Pastur law with the mean and variance of the remaining ones,
    plus three of the Tracy-Widom units by which a largest eigenvalue strays. With `few_snps`, single blocks of
    linkage stand out too. If many components do, they are taken for such blocks, and the edge is moved further.
    """
    count = _beyond_the_bulk(eigenvalues, _LINKAGE)
    return _beyond_the_bulk(eigenvalues, _BLOCKS) if few_snps and count > _MOST_WITH_FEW_SNPS else count


def _beyond_the_bulk(eigenvalues: Array, reach: float) -> int:
    count, most = 0, min(_MOST_ANCESTRY_COMPONENTS, len(eigenvalues) // 10)
    while count < most:
        bulk = eigenvalues[: len(eigenvalues) - count - 1]
        mean, ratio = bulk.mean(), bulk.std() / bulk.mean()
        stray = mean * ratio * (1 + ratio) ** (4 / 3) / len(bulk) ** (2 / 3)
        if eigenvalues[-1 - count] <= mean * (1 + reach * ratio * (2 + ratio)) + 3 * stray:
            break
        count += 1
    return count


def diagonal_weights(eigenvalues: Array, basis: Array) -> Array:
    """The weight of each person's own squared residual in the standardised score."""
    contrast = (eigenvalues - eigenvalues.mean()) * standard_error(eigenvalues) / 2
    return np.einsum("nm,nm,m->n", basis, basis, contrast.astype(basis.dtype))


def eigenvalue_permutation_is_valid(weights: Array) -> bool:
    """Whether rotated values mix enough people to be shuffled, given the `diagonal_weights`.

    They do not in a small sample, or where much of the score's variance comes from the GRM's diagonal.
    """
    return len(weights) >= _FEWEST_TO_MIX and bool(2 * weights @ weights < _DIAGONAL_SHARE)

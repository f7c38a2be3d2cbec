"""Unrelated people: genotypes, and traits with a given heritability."""

from collections.abc import Iterable, Iterator

import numpy as np

from bsha_cli.arrays import Array, blocks
from bsha_cli.simulate.noise import Texture, fields
from bsha_cli.simulate.truth import Truth
from bsha_cli.stats.genetics.grm import GrmBand
from bsha_cli.stats.precision import unrelated_standard_error
from bsha_cli.stats.unrelated.study import UnrelatedStudy


def genotype_blocks(
    people: int, snps: int, missing: float, rng: np.random.Generator, linkage: int = 1
) -> Iterator[Array]:
    """(SNPs, people) allele counts in Hardy-Weinberg equilibrium, in runs of `linkage` copies; -9 is missing."""
    for block in blocks(snps, max(1, 4_000_000 // people // linkage) * linkage):
        size = block.stop - block.start
        frequency = rng.uniform(0.1, 0.5, (-(-size // linkage), 1)).astype(np.float32)
        luck = rng.random((len(frequency), people), np.float32)
        calls = (luck < frequency**2).astype(np.int8) + (luck < frequency * (2 - frequency))
        calls = np.repeat(calls, linkage, axis=0)[:size]
        if missing:
            calls[rng.random(calls.shape, np.float32) < missing] = -9
        yield calls


def grm_of(calls: Iterable[Array], people: int) -> Array:
    """The GRM of blocks of calls."""
    band = GrmBand.empty(range(people))
    for block in calls:
        called = block >= 0
        band.add((block, np.sum(block * called, axis=1) / np.maximum(2 * called.sum(axis=1), 1)))
    lower = np.zeros((people, people))
    lower[np.tril_indices(people)] = band.triangle()[0]
    return lower + np.tril(lower, -1).T


def spectrum(size: int, se: float) -> Array:
    """Eigenvalues like those of a GRM of independent SNPs (a semicircle law), with standard error `se`."""
    angle = np.linspace(0, np.pi, 2001)
    shape = np.interp((np.arange(size) + 0.5) / size, (angle - np.sin(2 * angle) / 2) / np.pi, -np.cos(angle))
    eigenvalues = 1 + shape * unrelated_standard_error(shape) / se
    if eigenvalues[0] < 0:
        raise ValueError(f"{size} people cannot give a standard error as small as {se}")
    return eigenvalues


def people_values(eigenvalues: Array, basis: Array, texture: Texture, h2: Array, rng: np.random.Generator) -> Array:
    """(N, V) traits of unit variance, from the GRM's eigendecomposition."""
    root = (basis * np.sqrt(np.maximum(eigenvalues, 0))).astype(np.float32)
    return root @ texture.draw(len(basis), h2, rng) + texture.draw(len(basis), 1 - h2, rng)


def rotated_values(truth: Truth, eigenvalues: Array, fwhm: float, rng: np.random.Generator) -> Array:
    """(m, V) traits of unit variance in the GRM's eigenbasis."""
    values = fields(len(eigenvalues), truth.labels > 0, fwhm, rng)
    h2 = truth.h2.astype(np.float32)
    for row, eigenvalue in zip(values, np.maximum(eigenvalues, 0).tolist(), strict=True):
        row *= np.sqrt(1 + h2 * (eigenvalue - 1))
    return values


def rotated_study(truth: Truth, eigenvalues: Array, fwhm: float, rng: np.random.Generator) -> UnrelatedStudy:
    """A study as `project` would leave it, without the cost of genotypes and images."""
    values = rotated_values(truth, eigenvalues, fwhm, rng)
    values /= np.sqrt(np.einsum("iv,iv->v", values, values) / len(values))
    return UnrelatedStudy(np.ascontiguousarray(values.T), eigenvalues)

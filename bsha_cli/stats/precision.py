"""What a design allows, before any trait is seen."""

from statistics import NormalDist

import numpy as np

from bsha_cli.arrays import Array
from bsha_cli.stats.twins.pedigree import Pedigree


def unrelated_standard_error(eigenvalues: Array) -> float:
    """Of one voxel's h², where the truth is 0."""
    return float(np.sqrt(2 / np.sum((eigenvalues - eigenvalues.mean()) ** 2)))


def twin_standard_error(pedigree: Pedigree, twin_environment: bool, shared_environment: bool) -> float:
    """Of one voxel's h², where nobody resembles anybody."""
    groups = pedigree.contrast(twin_environment, shared_environment)
    return float(np.sqrt(sum(weight**2 / max(kind.sum(), 1) for weight, kind in groups)))


def detectable_h2(standard_error: float, n_voxels: int = 1) -> float:
    """The h² at which one voxel's test has 80% power, at one-sided 5% over `n_voxels` (Bonferroni)."""
    return standard_error * (NormalDist().inv_cdf(0.8) - NormalDist().inv_cdf(0.05 / n_voxels))

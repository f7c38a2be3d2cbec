"""Studies as `project` would leave them, without the cost of genotypes and images."""

import numpy as np

from bsha_cli.designs.families.stats.study import TwinStudy
from bsha_cli.designs.unrelated.simulation import rotated_values
from bsha_cli.designs.unrelated.stats.projection import standard_error
from bsha_cli.designs.unrelated.stats.study import UnrelatedStudy
from bsha_cli.stats.residuals import orthonormal_design, residualise


def spectrum(size, se):
    """Eigenvalues like those of a GRM of independent SNPs (a semicircle law), with standard error `se`."""
    angle = np.linspace(0, np.pi, 2001)
    shape = np.interp((np.arange(size) + 0.5) / size, (angle - np.sin(2 * angle) / 2) / np.pi, -np.cos(angle))
    eigenvalues = 1 + shape * standard_error(shape) / se
    if eigenvalues[0] < 0:
        raise ValueError(f"{size} people cannot give a standard error as small as {se}")
    return eigenvalues


def rotated_study(truth, eigenvalues, fwhm, rng):
    values = rotated_values(truth, eigenvalues, fwhm, rng)
    values /= np.sqrt(np.einsum("iv,iv->v", values, values) / len(values))
    return UnrelatedStudy(np.ascontiguousarray(values.T), eigenvalues)


def twin_study(values, pedigree, covariates=None):
    design, _ = orthonormal_design(np.empty((len(values), 0)) if covariates is None else covariates)
    return TwinStudy(residualise(values.T.copy(), design).values, pedigree, design)

"""The paper's UK Biobank size, from an imported GRM to maps, against one bare eigh and one bare rotation."""

import json
import shutil
import sys
import time

import nibabel as nib
import numpy as np

from benchmarks.common import print_table, timed
from benchmarks.studies import arguments
from bsha_cli.common.arrays import blocks
from bsha_cli.declarations.settings import SimulateSettings
from bsha_cli.formats.grm import square_of
from bsha_cli.formats.tables import write_tsv
from bsha_cli.simulate.anatomy import cube
from bsha_cli.simulate.noise import fields
from bsha_cli.simulate.truth import true_map

PEOPLE, VOXELS, COVARIATES = 16_432, 34_646, 42
CONFIG = """
[grm]
import = "study.grm.bin"
[atlas]
atlas = "atlas.nii"
[phenotypes]
stack = "stack.nii"
ids = "covariates.tsv"
[project]
covariates = "covariates.tsv"
[sample]
[estimate]
[maps]
truth = "true_h2.nii"
"""
# The command line, with a stopwatch around its one call of SciPy's eigh: the bare call, in the very same run.
WITH_STOPWATCH = """
import pathlib, time, scipy.linalg
def eigh(*arguments, bare=scipy.linalg.eigh, **options):
    start = time.perf_counter()
    result = bare(*arguments, **options)
    pathlib.Path("eigh.txt").write_text(str(time.perf_counter() - start))
    return result
scipy.linalg.eigh = eigh
import bsha_cli.__main__
"""


def read_grm(folder):
    return square_of(np.fromfile(folder / "study.grm.bin", "<f4"), np.arange(PEOPLE))


def write_study(folder):
    """A GRM of I + D with random D, and smooth images with patches whose covariance is nearly I + h² D."""
    rng, ids = np.random.default_rng(0), [str(1_000_000 + number) for number in range(PEOPLE)]
    triangle = 0.0035 * rng.standard_normal(PEOPLE * (PEOPLE + 1) // 2, np.float32)
    triangle[np.cumsum(np.arange(PEOPLE) + 1) - 1] += 1
    triangle.tofile(folder / "study.grm.bin")
    (folder / "study.grm.id").write_text("".join(f"{name} {name}\n" for name in ids))
    rows = ([name, *row] for name, row in zip(ids, rng.normal(size=(PEOPLE, COVARIATES)), strict=True))
    write_tsv(folder / "covariates.tsv", ["eid", *(f"x{number}" for number in range(COVARIATES))], rows)
    labels = cube(33)
    labels.ravel()[VOXELS:] = 0
    truth = true_map(labels, SimulateSettings(h2=0.3, patches=10, patch_size=200), rng)
    values, patches = fields(PEOPLE, np.ones(labels.shape, bool), 2, rng), np.flatnonzero(truth.h2)
    values[:, patches] += 0.3 / 2 * (read_grm(folder) @ values[:, patches] - values[:, patches])
    h2 = np.append(truth.h2, np.zeros(labels.size - VOXELS)).reshape(labels.shape)
    for name, array in (("atlas", labels), ("true_h2", h2), ("stack", values.T.reshape(*labels.shape, -1))):
        nib.Nifti1Image(array, np.diag([2, 2, 2, 1])).to_filename(folder / f"{name}.nii")
    (folder / "study.toml").write_text(CONFIG)


def biobank_study(work):
    folder = work / "biobank"
    if not (folder / "study.toml").exists():
        folder.mkdir(parents=True, exist_ok=True)
        write_study(folder)
    return folder


def bare_rotation():
    """The seconds of one rotation in float32, of values that are already in memory."""
    basis = np.random.default_rng(1).standard_normal((PEOPLE, PEOPLE), np.float32)
    values = np.random.default_rng(0).standard_normal((VOXELS // 4 + 1, PEOPLE), np.float32)
    start = time.perf_counter()
    for block in blocks(VOXELS, len(values)):
        values[: block.stop - block.start] @ basis
    return time.perf_counter() - start


def main():
    folder = biobank_study(arguments(__doc__, ["biobank"])[0])
    shutil.rmtree(folder / "results", ignore_errors=True)
    whole = timed(sys.executable, "-c", WITH_STOPWATCH, "run", "study.toml", cwd=folder)
    print(whole, json.loads((folder / "results/maps/posterior/summary.json").read_text())["accuracy"], flush=True)
    eigh, rotation = float((folder / "eigh.txt").read_text()), bare_rotation()
    row = [f"{value:.0f}" for value in (whole.wall, eigh, rotation)]
    header = ["whole run, s", "bare eigh, s", "bare rotation, s", "ratio", "peak GB"]
    print_table(header, [[*row, f"{whole.wall / (eigh + rotation):.2f}", f"{whole.gigabytes:.1f}"]])


if __name__ == "__main__":
    main()

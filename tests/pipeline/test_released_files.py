"""Files that a released bsha wrote still open, and `--raw` gives its numbers."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from tests.commands import bsha, info, refused, stored
from tests.conftest import absent

RELEASES = {1: "e04a109"}


@pytest.mark.parametrize("version", RELEASES)
def test_a_released_study_goes_on(study, program, version):
    root = Path(__file__).parents[2]
    source = subprocess.run([program("git"), "-C", root, "archive", RELEASES[version], "bsha_cli"], capture_output=True)
    if source.returncode:
        absent(f"The commit {RELEASES[version]}")
    subprocess.run(["tar", "x"], input=source.stdout, check=True)
    covariates = study / "covariates.tsv"
    for command in (
        ("genotypes", "--bfile", study / "genotypes", "-o", "genotypes.h5"),
        ("grm", "genotypes.h5", "-o", "grm.h5"),
        ("atlas", "--atlas", study / "atlas.nii.gz", "-o", "atlas.h5"),
        ("phenotypes", "--atlas", "atlas.h5", "--pattern", study / "images/{id}.nii.gz", "-o", "phenotypes.h5"),
        ("project", "grm.h5", "phenotypes.h5", "--covariates", covariates, "-o", "old.h5"),
        ("project", "grm.h5", "phenotypes.h5", "--covariates", covariates, "--part", "1/1", "-o", "part.h5"),
        ("estimate", "old.h5", "--method", "mmhe", "-o", "released.h5"),
    ):
        subprocess.run([sys.executable, "-m", "bsha_cli", *command], check=True, capture_output=True)
    assert info("released.h5")["format_version"] == version
    bsha("project grm.h5 phenotypes.h5 --raw -o new.h5 --covariates", covariates)
    bsha("merge part.h5 -o merged.h5")
    for projected in ("old.h5", "new.h5", "merged.h5"):
        bsha(f"estimate {projected} --method mmhe -o estimate.h5")
        np.testing.assert_allclose(stored("estimate.h5", "maps/h2"), stored("released.h5", "maps/h2"), atol=1e-4)
    bsha("maps released.h5 -o maps")
    bsha("report released.h5 estimate.h5 -o report.html")
    assert "Run `bsha project` again" in refused("qc old.h5")

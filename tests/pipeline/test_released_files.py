"""Files that a released bsha wrote still open, and `--raw` gives its numbers."""

import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from bsha_cli.declarations.commands import COMMANDS
from tests.commands import bsha, info, refused, stored, traits
from tests.conftest import absent

RELEASES = {1: "e04a109"}
RELEASED_COMMANDS = [
    "genotypes",
    "grm",
    "families",
    "atlas",
    "phenotypes",
    "project",
    "sample",
    "estimate",
    "permute",
    "compare",
]


@pytest.mark.parametrize("version", RELEASES)
def test_a_released_study_goes_on(study, twins, program, version):
    root = Path(__file__).parents[2]
    source = subprocess.run([program("git"), "-C", root, "archive", RELEASES[version], "bsha_cli"], capture_output=True)
    if source.returncode:
        absent(f"The commit {RELEASES[version]}")
    subprocess.run(["tar", "x"], input=source.stdout, check=True)
    covariates = study / "covariates.tsv"
    short = ("--iterations", "100", "--burn-in", "50", "--temper", "1")
    commands = (
        ("genotypes", "--bfile", study / "genotypes", "-o", "genotypes.h5"),
        ("grm", "genotypes.h5", "-o", "grm.h5"),
        ("atlas", "--atlas", study / "atlas.nii.gz", "-o", "atlas.h5"),
        ("phenotypes", "--atlas", "atlas.h5", "--pattern", study / "images/{id}.nii.gz", "-o", "phenotypes.h5"),
        ("project", "grm.h5", "phenotypes.h5", "--covariates", covariates, "-o", "old.h5"),
        ("project", "grm.h5", "phenotypes.h5", "--covariates", covariates, "--part", "1/1", "-o", "part.h5"),
        ("estimate", "old.h5", "--method", "mmhe", "-o", "released.h5"),
        ("estimate", "old.h5", "--method", "smooth", "-o", "smooth.h5"),
        ("sample", "old.h5", *short, "-o", "posterior.h5"),
        ("permute", "old.h5", "--permutations", "19", "-o", "permutations.h5"),
        ("families", twins / "families.tsv", "-o", "families.h5"),
        ("phenotypes", "--table", twins / "covariates.tsv", "-o", "ages.h5"),
        ("project", "families.h5", "ages.h5", "-o", "twins.h5"),
        ("project", "grm.h5", "ages.h5", "-o", "table.h5"),
        ("compare", "table.h5", "-o", "comparison.h5"),
        ("sample", "old.h5", *short, "--part", "1/1", "-o", "chains.h5"),
        ("permute", "old.h5", "--permutations", "19", "--part", "1/1", "-o", "shuffles.h5"),
        ("estimate", "old.h5", "--method", "mmhe", "--part", "1/1", "-o", "voxels.h5"),
    )
    script = "import sys, json; from bsha_cli.cli.main import main\n"
    script += "for c in json.load(sys.stdin): main(c, standalone_mode=False)"
    subprocess.run([sys.executable, "-c", script], input=json.dumps(commands, default=str), text=True, check=True)
    kinds = {info(path)["kind"] for path in Path().glob("*.h5")}
    assert kinds == {command.kind for command in COMMANDS.values() if command.name in RELEASED_COMMANDS}
    for part, whole in (("chains", "posterior"), ("shuffles", "permutations"), ("voxels", "released")):
        bsha(f"merge {part}.h5 -o joined_{part}.h5")
        for name, values in stored(f"{whole}.h5", "maps").items():
            if whole == "posterior" and name in ("h2_lower", "h2_upper"):
                continue  # the release stretched them to hold the estimate
            np.testing.assert_allclose(stored(f"joined_{part}.h5", "maps")[name], values, atol=1e-5, err_msg=name)
        bsha(f"maps {whole}.h5 -o {whole}")
        assert {path.name.split(".")[0] for path in Path(whole).iterdir()} > set(stored(f"{whole}.h5", "maps"))
    bsha("grm genotypes.h5 -o again.h5")
    np.testing.assert_array_equal(stored("again.h5", "triangle"), stored("grm.h5", "triangle"))
    bsha("phenotypes --atlas atlas.h5 -o images.h5 --pattern", study / "images/{id}.nii.gz")
    np.testing.assert_array_equal(stored("images.h5", "values"), stored("phenotypes.h5", "values"))
    bsha("project families.h5 ages.h5 --raw -o new_twins.h5")
    assert traits("twins.h5").h2.tolist() == pytest.approx(traits("new_twins.h5").h2.tolist(), abs=1e-4)
    assert info("released.h5")["format_version"] == version
    bsha("project grm.h5 phenotypes.h5 --raw -o new.h5 --covariates", covariates)
    bsha("merge part.h5 -o merged.h5")
    for projected in ("old.h5", "new.h5", "merged.h5"):
        bsha(f"estimate {projected} --method mmhe -o estimate.h5")
        np.testing.assert_allclose(stored("estimate.h5", "maps/h2"), stored("released.h5", "maps/h2"), atol=1e-4)
    bsha("report released.h5 smooth.h5 posterior.h5 permutations.h5 comparison.h5 estimate.h5 -o report.html")
    assert "Run `bsha project` again" in refused("qc old.h5")

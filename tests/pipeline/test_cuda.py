"""`--device cuda` against the CPU. CI has no GPU, so the tests that need one skip there too."""

import sys
from pathlib import Path

import numpy as np
import pytest

from bsha_cli.common.errors import UsageError
from bsha_cli.declarations.settings import Runtime
from bsha_cli.designs.unrelated.simulation import genotype_blocks
from bsha_cli.formats.checkpoints import FolderCheckpoints
from bsha_cli.formats.plink import write_bed
from bsha_cli.pipeline.plan import Plan
from bsha_cli.runtime.devices import library_for
from tests.commands import assert_same_maps, bsha, refused, stored
from tests.reference.dense import plink_grm


@pytest.fixture
def cupy():
    try:
        return library_for("cuda")
    except UsageError as error:
        pytest.skip(str(error))


@pytest.mark.parametrize("missing", [0, 0.03])
def test_the_grm_whole_in_bands_and_in_parts(cupy, missing):
    calls = np.vstack(list(genotype_blocks(2300, 1500, missing, np.random.default_rng(0))))
    write_bed(Path("study"), [f"p{number}" for number in range(2300)], [calls])
    bsha("genotypes --bfile study --maf 0 --hwe 0 -o genotypes.h5")
    command = "grm genotypes.h5 --device cuda"
    for options in ("-o whole.h5", "--memory 0.35 -o bands.h5", "--part 1/2 -o 1.h5", "--part 2/2 -o 2.h5"):
        bsha(command, options)
    bsha("merge 1.h5 2.h5 -o parts.h5")
    values, counts = (each[np.tril_indices(2300)] for each in plink_grm(calls))
    for path in ("whole.h5", "bands.h5", "parts.h5"):
        np.testing.assert_allclose(stored(path, "triangle"), values, atol=2e-6)
        np.testing.assert_array_equal(stored(path, "counts"), counts)


@pytest.mark.parametrize(("first", "then"), [("cuda", "cuda"), ("cuda", "cpu"), ("cpu", "cuda")])
def test_a_checkpoint_serves_either_device(cupy, study, monkeypatch, first, then):
    command = ("grm", study / "results/genotypes.h5", "--checkpoint-every 0 -o grm.h5 --device")
    with monkeypatch.context() as patch:
        patch.setattr(FolderCheckpoints, "clear", lambda _: None)
        bsha(*command, first)
    assert "Going on from a checkpoint" in bsha(*command, then)
    np.testing.assert_allclose(stored("grm.h5", "triangle"), stored(study / "results/grm.h5", "triangle"), atol=2e-6)


@pytest.mark.parametrize("options", ["", "--pcs 3 --rank-normalize"])
def test_the_projection_gives_the_same_maps(cupy, study, options):
    inputs = (study / "results/grm.h5", study / "results/phenotypes.h5", "--covariates", study / "covariates.tsv")
    for device in ("cpu", "cuda"):  # in two folders, so that neither reuses the other's eigenvectors
        assert "Diagonalising" in bsha("project", *inputs, options, f"--device {device} -o {device}/projected.h5")
        bsha(f"estimate {device}/projected.h5 -o {device}.h5")
    np.testing.assert_allclose(*(stored(f"{each}/projected.h5", "eigenvalues") for each in ("cpu", "cuda")), atol=1e-10)
    assert_same_maps("cpu.h5", "cuda.h5", atol=1e-3)


def test_a_gpu_that_is_too_small_gets_one_message(cupy, study):
    pool = cupy.get_default_memory_pool()
    pool.free_all_blocks()
    pool.set_limit(100_000)
    try:
        message = refused("project", study / "results/grm.h5", study / "results/phenotypes.h5", "--device cuda")
    finally:
        pool.set_limit(0)
    assert "too large for the GPU" in message


def test_without_cupy_nothing_starts(study, monkeypatch):
    monkeypatch.setitem(sys.modules, "cupy", None)
    assert "needs CuPy" in refused("grm", study / "results/genotypes.h5", "--device cuda", code=2)
    assert "needs CuPy" in bsha("run --dry-run --device cuda", study / "study.toml", code=2)


@pytest.mark.parametrize(
    ("config", "expected"), [("demo", ["grm", "project"]), ("ukbiobank", ["project"]), ("twins", [])]
)
def test_only_the_steps_with_work_for_a_gpu_ask_for_one(config, expected):
    plan = Plan(Path(__file__).parents[2] / f"configs/{config}.toml", Runtime(device="cuda"))
    assert [task.command for task in plan.tasks if task.uses_gpu] == expected
    assert not any(task.split(2)[1].uses_gpu for task in plan.tasks)

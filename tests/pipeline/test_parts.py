"""The same numbers whole or in parts, on one thread or two, interrupted or not."""

from pathlib import Path

import h5py
import numpy as np
import pytest

from bsha_cli.formats.checkpoints import FolderCheckpoints
from tests.commands import assert_same_maps, bsha, info, refused, stored

SAMPLE = "sample --iterations 400 --burn-in 200 --chains 3"
PERMUTE = "permute --permutations 250"


def in_parts(count, *command):
    for index in range(count):
        bsha(*command, f"--threads 1 --part {index + 1}/{count} -o part{index}.h5")
    bsha("merge -o merged.h5", *sorted(Path().glob("part*.h5"), reverse=True))
    bsha(*command, "--threads 2 -o whole.h5")
    assert stored("merged.h5", "about")["fingerprint"] == stored("whole.h5", "about")["fingerprint"]


@pytest.mark.parametrize("design", ["study", "twins"])
@pytest.mark.parametrize(
    ("command", "atol"), [(SAMPLE, 0), (PERMUTE, 0), ("estimate", 1e-4)], ids=["sample", "permute", "estimate"]
)
def test_results_in_parts(request, design, command, atol):
    command += " --bootstraps 150" if design == "twins" and command == PERMUTE else ""
    in_parts(4, command, request.getfixturevalue(design) / "results/projected.h5")
    assert_same_maps("merged.h5", "whole.h5", atol)
    merged, whole = (info(name) for name in ("merged.h5", "whole.h5"))
    if atol:  # the means are the only figures that rounding reaches, and the history repeats them
        for name in ("mean_h2", "whole_h2", "whole_h2_lower", "whole_h2_upper"):
            assert merged.pop(name) == pytest.approx(whole.pop(name), abs=atol)
        del merged["history"][-1], whole["history"][-1]
    assert merged == whole


def test_the_grm_in_parts(study):
    in_parts(3, "grm", study / "results/genotypes.h5")
    for name in ("triangle", "counts"):
        np.testing.assert_allclose(stored("merged.h5", name), stored("whole.h5", name), atol=1e-6)


@pytest.mark.parametrize(("design", "relations"), [("study", "grm.h5"), ("twins", "families.h5")])
def test_the_projection_in_parts(request, design, relations):
    results = request.getfixturevalue(design) / "results"
    in_parts(3, "project", results / relations, results / "phenotypes.h5")
    np.testing.assert_allclose(stored("merged.h5", "values"), stored("whole.h5", "values"), atol=1e-4)
    if design == "study":  # another node may find eigenvectors of the other sign
        with h5py.File("part1.h5", "r+") as file:
            for name in ("values", "spectrum/basis"):
                file[name][:, :50] *= -1
        bsha("merge part0.h5 part1.h5 part2.h5 -o merged.h5")
        np.testing.assert_allclose(stored("merged.h5", "values"), stored("whole.h5", "values"), atol=1e-4)


def test_merge_refuses_missing_repeated_and_mismatched_parts(study):
    command = ("estimate", study / "results/projected.h5")
    for options in ("--part 1/2 -o a.h5", "--part 2/2 -o b.h5", "--part 2/2 --method mmhe -o other.h5"):
        bsha(*command, options)
    assert "'2/2' is missing" in refused("merge a.h5")
    assert "more than once" in refused("merge a.h5 b.h5 a.h5")
    assert "not parts of one job" in refused("merge a.h5 other.h5")
    assert "bsha merge" in refused("maps a.h5")


@pytest.mark.parametrize(
    ("command", "saves", "name"),
    [
        (SAMPLE + " projected.h5", 30, "maps/h2_mean"),
        (PERMUTE + " projected.h5", 2, "maps/logp"),
        ("estimate projected.h5", 3, "maps/h2"),
        ("grm genotypes.h5", 1, "triangle"),
        ("project grm.h5 phenotypes.h5", 3, "variances"),
        ("phenotypes --atlas atlas.h5 --pattern 'images/{id}.nii.gz'", 2, "values"),
    ],
    ids=lambda value: str(value).split()[0],
)
def test_an_interrupted_step_goes_on_to_the_same_numbers(study, monkeypatch, command, saves, name):
    for path in (*study.glob("results/*.h5"), study / "images"):
        Path(path.name).symlink_to(path)
    save, left = FolderCheckpoints.save, iter(range(saves - 1))

    def save_then_stop(*arguments):
        save(*arguments)
        if next(left, None) is None:
            raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(FolderCheckpoints, "save", save_then_stop)
        bsha(command, "--threads 1 --checkpoint-every 0 -o out/a.h5", code=130)
    assert [path.name for path in Path("out").iterdir()] == [".a.h5.checkpoints"]
    assert "Going on from a checkpoint" in bsha(command, "--threads 1 -o out/a.h5")
    assert [path.name for path in Path("out").iterdir()] == ["a.h5"]
    bsha(command, "--threads 1 -o b.h5")
    np.testing.assert_array_equal(stored("out/a.h5", name), stored("b.h5", name))


def test_a_checkpoint_of_other_settings_is_ignored():
    FolderCheckpoints(Path("a.h5"), "one", 0).save("chain", {"x": 1})
    assert FolderCheckpoints(Path("a.h5"), "one", 0).load("chain") == {"x": 1}
    assert FolderCheckpoints(Path("a.h5"), "other", 0).load("chain") is None

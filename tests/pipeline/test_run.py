"""`run`, its dry run, Slurm and the Makefile."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from bsha_cli.declarations.settings import Runtime
from bsha_cli.pipeline.plan import Plan
from bsha_cli.pipeline.slurm import read_resources
from tests.commands import assert_same_maps, bsha, stored, table, write
from tests.conftest import absent

ROOT = Path(__file__).parents[2]
BSHA = Path(sys.executable).with_name("bsha")


@pytest.fixture
def config(study):
    shutil.copytree(study, "study")
    return Path("study/study.toml")


def change(path, old, new):
    assert old in Path(path).read_text()
    write(path, Path(path).read_text().replace(old, new, 1))


def steps_run(config):
    return re.findall(r" (\w+):$", bsha("run", config), re.MULTILINE)


def test_only_what_changed_is_run_again(config):
    Path("study/covariates.tsv").touch()
    assert steps_run(config) == []
    change(config, "[estimate]", "[estimate]\nmethod = ['reml', 'mmhe']")
    assert steps_run(config) == ["estimate", "maps", "report"]
    change("study/covariates.tsv", "\tM", "\tF")
    assert steps_run(config) == ["project", "sample", "estimate", "estimate", "maps", "maps", "maps", "report"]
    Path("study/results/maps/posterior/pip.nii.gz").unlink()
    assert steps_run(config) == ["maps"]
    Path("study/images/sub-0001.nii.gz").unlink()
    assert steps_run(config)[:2] == ["phenotypes", "project"]


def test_listed_priors_are_tabulated(config):
    change(config, "[sample]", "[sample]\nmu2 = [0, -2]\nphi2 = [1, 0.5]\ntemper = 1\niterations = 500\nburn_in = 200")
    bsha("run", config)
    rows = table("study/results/sensitivity.tsv")
    assert rows[["mu2", "phi2"]].to_numpy().tolist() == [[0, 1], [0, 0.5], [-2, 1], [-2, 0.5]]
    assert rows.dice[0] == 1 and rows.n_lost[2] > 0
    assert (rows.n_selected == rows.n_selected[0] + rows.n_gained - rows.n_lost).all()


def test_a_dry_run_tells_who_and_what_is_needed_and_writes_nothing(config):
    shutil.rmtree("study/results")
    change("study/covariates.tsv", "sub-0007", "stranger")
    printed = bsha("run --dry-run", config)
    assert "Will leave out 1: they are not in covariates.tsv" in printed and "199 people will be" in printed
    assert re.search(r"project \(projected.h5\) needs [\d.]+ GB of memory and [\d.]+ GB of disk", printed)
    assert not Path("study/results").exists()


def test_a_dry_run_reports_all_the_problems_together(config):
    change(config, "[sample]", "[sample]\nchians = 2\nmu2 = 'low'")
    change(config, "[estimate]", "[estimate]\nmethod = 'nnls'")
    change("study/covariates.tsv", "sub-0002", "sub-0001")
    write("study/genotypes.bed", "")
    write("study/images/sub-0100.nii.gz", "")
    message = bsha("run --dry-run", config, code=1)
    assert "6 problems" in message
    for cause in ("Did you mean 'chains'", "--mu2", "nnls", "'sub-0001' more than once", "genotypes.bed", "sub-0100"):
        assert cause in message


@pytest.mark.parametrize("path", sorted(ROOT.glob("configs/*.toml")), ids=lambda path: path.name)
def test_the_shipped_configs_are_valid(path):
    plan = Plan(path, Runtime())
    assert plan.problems == [] and plan.tasks[-1].command == "report" and read_resources(plan)


@pytest.fixture
def on_slurm(shared):
    """Runs a script against a real Slurm, with $RUN for `bsha run --executor slurm`."""
    if os.geteuid() != 0:
        absent("Root, which slurm-local needs,")
    command, environment = [shared / "slurm-local", "bash", "-c"], os.environ | {"RUN": f"{BSHA} run --executor slurm"}
    # Slurm hangs if it is stopped while a job is ending, which is just after the job's result has shown.
    drained = '; code=$?; while [ -n "$(squeue -h)" ]; do sleep 0.2; done; exit $code'
    return lambda script: subprocess.run(
        [*command, script + drained], capture_output=True, text=True, env=environment, timeout=280
    )


@pytest.mark.verify
def test_the_demo_on_slurm_gives_the_same_bytes(on_slurm):
    for folder in ("local", "slurm"):
        shutil.copytree(ROOT / "configs", f"{folder}/configs")
    bsha("run local/configs/demo.toml --threads 2")
    done = on_slurm("$RUN slurm/configs/demo.toml")
    assert done.returncode == 0, done.stderr
    maps = [path.relative_to("local") for path in Path("local").glob("demo/maps/*/*") if path.name != "summary.json"]
    assert len(maps) > 15
    assert [path for path in maps if ("local" / path).read_bytes() != ("slurm" / path).read_bytes()] == []


@pytest.mark.verify
def test_slurm_in_parts_gives_the_local_maps_and_names_a_failed_jobs_log(study, config, on_slurm):
    shutil.rmtree("study/results")
    write(config, config.read_text() + "[slurm]\nmemory = 2\nminutes = 5\nparts = 2\n[slurm.sample]\nparts = 3\n")
    write("study/bad.toml", config.read_text().replace("[project]", "[project]\ncolumns = 'height'"))
    done = on_slurm("$RUN study/study.toml && cp -r study/results good; $RUN study/bad.toml")
    assert Path("good/report.html").exists(), done.stderr
    assert not list(Path("good").glob("*.part*"))
    assert_same_maps("good/estimate_reml.h5", study / "results/estimate_reml.h5", atol=1e-3)
    for name in ("maps/pip", "maps/h2_mean"):  # a GRM in parts rounds otherwise, which is like another seed
        assert stored("good/posterior.h5", name) == pytest.approx(stored(study / "results/posterior.h5", name), abs=0.1)
    log = re.search(r"project failed in Slurm job \S+ Its log is (\S+)\. ", done.stderr)
    assert done.returncode == 1 and "column 'height'" in Path(log[1]).read_text()


def test_slurm_takes_any_folder(config, on_slurm):
    shutil.copytree("study", odd := Path("Tom & Jerry's 100%j [new]: data"))
    (odd / "results/report.html").unlink()
    done = on_slurm("SQUEUE_PARTITION=none XDG_CACHE_HOME=$PWD/cache $RUN Tom*/study.toml")
    assert done.returncode == 0 and (odd / "results/report.html").exists(), done.stderr
    assert any((odd / "results/logs").glob("*.out"))


def test_slurm_is_asked_for_a_gpu(config, on_slurm):
    """It has none, and says so."""
    Path("study/results/grm.h5").unlink()
    done = on_slurm("$RUN --device cuda study/study.toml")
    assert done.returncode == 1 and re.search("refused the job for grm.*gres", done.stderr), done.stderr

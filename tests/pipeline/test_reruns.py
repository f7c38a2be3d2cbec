"""A rerun gives what a fresh run gives, through `bsha run` and `make study`, and destroys nothing of the user's."""

import json
import os
import re
import resource
import shutil
import subprocess
import sys
from pathlib import Path

import h5py
import numpy as np
import pytest

from bsha_cli import api
from bsha_cli.formats.locks import only_writer
from bsha_cli.pipeline import slurm
from bsha_cli.runtime import cgroups
from bsha_cli.runtime.limits import memory_at_hand
from bsha_cli.runtime.parallel import available_cpus
from tests.commands import bsha, info, refused, save_volume, stored, table, write

ROOT = Path(__file__).parents[2]
BSHA = Path(sys.executable).with_name("bsha")
SHORT = {"iterations": 60, "burn_in": 20, "chains": 1, "temper": 1, "screen_permutations": 19}


@pytest.fixture(scope="module")
def small(tmp_path_factory):
    folder = tmp_path_factory.mktemp("small") / "study"
    bsha("simulate --shape cube --side 8 --people 60 --snps 400 --truth uniform -o", folder)
    return folder


@pytest.fixture
def own(small):
    """A copy of its files in the working folder."""
    shutil.copytree(small, ".", dirs_exist_ok=True)


def swap(a, b):
    """Two files of one size and time change places."""
    padded = max(Path(each).stat().st_size for each in (a, b))
    for each in map(Path, (a, b)):
        each.write_bytes(each.read_bytes().ljust(padded, b"\0"))
        os.utime(each, ns=(10**18, 10**18))
    yield
    Path(a).rename("spare")
    Path(b).rename(a)
    Path("spare").rename(b)


def changes(study, rng):
    """Each makes one change to the `study`'s settings or files."""
    person = (f"images/sub-{number:04}.nii.gz" for number in rng.permutation(60) + 1)
    swapping = swap(next(person), next(person))
    next(swapping)

    def covariates():
        table("covariates.tsv").assign(age=rng.uniform(20, 80, 60)).to_csv("covariates.tsv", sep="\t", index=False)

    def imported():
        subprocess.run(
            [BSHA, "grm", "rerun/genotypes.h5", "--gcta", "k", "-o", "k.h5"], check=True, capture_output=True
        )
        study.update(genotypes=None, grm={"import": "k.grm.bin"})

    return [
        lambda: next(swapping, None),
        lambda: Path(next(person)).unlink(),
        covariates,
        imported,
        lambda: study["project"].update(pcs=2),
        lambda: study["project"].update(covariates=None),
        lambda: study["atlas"].update(regions="1-30"),
        lambda: study["sample"].update(seed=2),
        lambda: study["estimate"].update(method="mmhe"),
        lambda: Path("rerun/maps/posterior/pip.nii.gz").unlink(),
    ]


def by_config(study, out):
    tables = {name: {k: v for k, v in own.items() if v is not None} for name, own in study.items() if own is not None}
    lines = (
        f"[{name}]\n" + "".join(f"{k} = {json.dumps(v)}\n" for k, v in own.items()) for name, own in tables.items()
    )
    return bsha("run", write("config.toml", f'output = "{out}"\n' + "".join(lines)))


def by_make(study, out, *goals):
    variables = {"BSHA": BSHA, "OUT": out}
    for name, own in study.items():
        for key, value in (own or {}).items():
            if value is not None and key in ("bfile", "import", "atlas", "pattern", "covariates"):
                variables[key.replace("import", "grm").upper()] = value
            elif value is not None:
                flags = f"{name.upper()}_FLAGS"
                variables[flags] = f"{variables.get(flags, '')} --{key.replace('_', '-')} {value}"
    command = [
        "make",
        "-f",
        ROOT / "Makefile",
        *(goals or ["study"]),
        *(f"{name}={value}" for name, value in variables.items()),
    ]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stderr


def settings():
    return {
        "genotypes": {"bfile": "genotypes"},
        "atlas": {"atlas": "atlas.nii.gz"},
        "phenotypes": {"pattern": "images/{id}.nii.gz"},
        "project": {"covariates": "covariates.tsv"},
        "sample": dict(SHORT),
        "estimate": {},
    }


def contents(folder):
    """Every file's name, with the bytes of those that hold no paths or times."""
    return {
        path.relative_to(folder): path.read_bytes() if path.suffix in (".gz", ".tsv") else None
        for path in Path(folder).rglob("*")
    }


@pytest.mark.parametrize(
    ("run", "seed", "count"),
    [
        (by_config, 0, 2),
        pytest.param(by_config, 0, 10, marks=pytest.mark.verify),
        pytest.param(by_make, 1, 3, marks=pytest.mark.verify),
        *(pytest.param(run, seed, 10, marks=pytest.mark.verify) for run in (by_config, by_make) for seed in (2, 3)),
    ],
)
def test_after_any_change_a_rerun_is_a_fresh_run(own, program, run, seed, count):
    program("make")
    study, rng = settings(), np.random.default_rng(seed)
    every = changes(study, rng)
    run(study, "rerun")
    for number in rng.permutation(len(every))[:count]:
        every[number]()
        run(study, "rerun")
        shutil.rmtree("fresh", ignore_errors=True)
        run(study, "fresh")
        assert contents("rerun") == contents("fresh"), number
        assert len({stored(f"{out}/posterior.h5", "about")["fingerprint"] for out in ("rerun", "fresh")}) == 1
    assert "Wrote" not in run(study, "rerun")


def test_make_takes_any_path_and_several(small, program):
    program("make")
    odd = Path("Tom & Jerry's 100% [new]: data")
    shutil.copytree(small, odd)
    study = settings()
    for own in study.values():
        own.update({key: odd / own[key] for key in ("bfile", "atlas", "pattern", "covariates") if key in own})
    by_make(study, odd / "out put")
    assert info(odd / "out put/projected.h5")["covariates"] == ["age", "sex"]
    for column in ("age", "sex"):
        table(odd / "covariates.tsv")[["id", column]].to_csv(f"{column}.csv", index=False)
    study["project"]["covariates"] = "sex.csv age.csv"
    assert "atlas.h5 is up to date" in by_make(study, odd / "out put")
    assert info(odd / "out put/projected.h5")["covariates"] == ["sex", "age"]


def test_a_file_as_makes_target_runs_only_what_leads_to_it(own, program):
    program("make")
    for goals in (["out/grm.h5"], ["-B", "out/grm.h5"]):
        assert by_make({"genotypes": {"bfile": "genotypes"}}, "out", *goals).count("Wrote") == 2
    assert sorted(path.name for path in Path("out").glob("*.h5")) == ["genotypes.h5", "grm.h5"]


def test_a_renamed_config_takes_over_and_another_one_does_not(own):
    by_config(settings() | {"sample": None}, "out")
    text = Path("config.toml").read_text().replace("[estimate]", "[estimate]\nmethod = 'mmhe'")
    bsha("run", write("other.toml", text))
    assert Path("out/estimate_reml.h5").exists()
    Path("config.toml").unlink()
    bsha("run other.toml")
    assert not Path("out/estimate_reml.h5").exists()


def test_a_run_never_replaces_an_earlier_steps_input(own):
    study = settings() | {"project": {"covariates": str(Path("covariates.tsv").rename("report.html"))}}
    with pytest.raises(AssertionError, match="is an input of this study"):
        by_config(study, ".")


def test_dropped_outputs_go_and_the_users_stay(own):
    study = settings() | {"estimate": {"method": ["reml", "mmhe", "megha", "smooth"], "fwhm": 4}, "grm": {"gcta": "a"}}
    by_config(study, "out")
    bsha("estimate out/projected.h5 -o out/mine.h5")
    bsha("estimate out/projected.h5 -o out/estimate_megha.h5")
    edited = write("out/maps/estimate_mmhe/regions.tsv", "my notes")
    by_config(study | {"estimate": {}, "sample": None, "grm": {"gcta": "b"}}, "out")
    results = {path.name for path in Path("out").glob("[emp]*.h5")} - {"phenotypes.h5", "projected.h5"}
    assert results == {"estimate_reml.h5", "mine.h5", "estimate_megha.h5"} and Path("b.grm.bin").exists()
    assert sorted(Path("out/maps").iterdir()) == [edited.parent, Path("out/maps/estimate_reml")]
    assert list(edited.parent.iterdir()) == [edited]


@pytest.fixture
def results(own):
    by_config(settings(), ".")


@pytest.mark.parametrize(
    ("command", "victim"),
    [
        ("genotypes --bfile genotypes", "genotypes.bim"),
        ("grm genotypes.h5", "genotypes.bed"),
        ("atlas --atlas atlas.nii.gz", "atlas.nii.gz"),
        ("phenotypes --atlas atlas.h5 --pattern 'images/{id}.nii.gz'", "images/sub-0003.nii.gz"),
        ("project grm.h5 phenotypes.h5 --covariates covariates.tsv", "covariates.tsv"),
        ("project grm.h5 phenotypes.h5 --reuse projected.h5", "projected.h5"),
        ("estimate projected.h5 --config config.toml", "config.toml"),
        ("report posterior.h5", "posterior.h5"),
        ("sensitivity posterior.h5", "link.h5"),
        ("merge part.h5", "part.h5"),
    ],
)
def test_not_even_force_replaces_an_input(results, command, victim):
    bsha("estimate projected.h5 --part 1/1 -o part.h5")
    Path("link.h5").symlink_to("posterior.h5")
    before = Path(victim).read_bytes()
    assert "is an input" in bsha(command, "--force -o", victim, code=1)
    assert Path(victim).read_bytes() == before


def test_nor_does_an_export_or_a_folder(results):
    bsha("grm genotypes.h5 --gcta k -o grm.h5")
    assert "is an input" in bsha("grm --import k --gcta k --force -o grm.h5", code=1)
    assert "is an input" in bsha("maps posterior.h5 --truth maps/posterior/h2.nii.gz --force -o maps/posterior", code=1)
    assert "--gcta takes" in refused("grm genotypes.h5 --gcta .", code=2)


@pytest.mark.parametrize(
    ("command", "edited"),
    [
        ("simulate --shape cube --side 8 --people 20 --snps 50 --truth null -o out", "out/study.toml"),
        ("maps posterior.h5 -o out", "out/regions.tsv"),
        ("maps posterior.h5 -o out", "out/summary.json"),
        ("qc projected.h5 -o out", "out/people.tsv"),
        ("report posterior.h5 -o out", "out"),
        ("sensitivity posterior.h5 -o out", "out"),
        ("grm genotypes.h5 --gcta k -o out", "k.grm.id"),
    ],
)
def test_an_edited_output_needs_force(results, command, edited):
    for _ in range(2):
        bsha(command)
    text = write(edited, Path(edited).read_text() + "\n\n").read_text()
    assert "--force" in bsha(command, code=1) and Path(edited).read_text() == text
    bsha(command, "--force")
    assert Path(edited).read_text() != text


def test_a_link_is_written_through_and_one_job_writes_at_a_time(results):
    Path("store").mkdir()
    for command, name in (("estimate projected.h5", "e.h5"), ("maps posterior.h5", "m"), ("report posterior.h5", "r")):
        Path(name).symlink_to(f"store/{name}")
        for _ in range(2):
            bsha(command, "-o", name)
        assert Path(name).is_symlink() and Path("store", name).exists()
        with only_writer(Path("store", name)):
            assert "Another job is writing" in bsha(command, "-o", name, code=1)


def test_results_hold_no_id_from_a_files_name(own):
    table("covariates.tsv")[1:].to_csv("all_but_sub-0001.tsv", sep="\t", index=False)
    study = settings() | {"project": {"covariates": "all_but_sub-0001.tsv"}}
    study["atlas"]["like"] = "images/sub-0002.nii.gz"
    by_config(study, "sub-0003")
    for path in (*Path().glob("sub-0003/[er]*"), Path("sub-0003/posterior.h5"), *Path().glob("sub-0003/maps/*/*.json")):
        assert not re.search(rb"sub-0|" + re.escape(bytes(Path.cwd())), path.read_bytes()), path


def test_a_file_that_this_process_has_open_still_opens(results):
    for mode in ("r", "r+"):
        with h5py.File("projected.h5", mode):
            assert api.info("projected.h5")["kind"] == "projected"
            api.estimate("projected.h5", "e.h5")
    assert len(stored("e.h5", "maps/h2")) == 512


@pytest.mark.parametrize(
    ("command", "cause"),
    [
        ("grm --import a --import b", "--import takes one value"),
        ("sample projected.h5 --seed 1 --seed 2", "--seed takes one value"),
        ("estimate projected.h5 -o other.h5", "-o takes one value"),
        ("estimate projected.h5 --fwhm 6", "--fwhm would have no effect"),
        ("estimate projected.h5 --prior-mean 1", "--prior-mean would"),
        ("sample projected.h5 --no-screen --screen-permutations 99", "--screen-permutations would"),
        ("sample projected.h5 --no-ising --phi2 2", "--phi2 would"),
        ("sample projected.h5 --as-published --a0 1e-9 --b1 1e30", "--a0 must be"),
        ("permute projected.h5 --bootstraps 10", "--bootstraps would"),
        ("atlas --mask mask.nii.gz --labels labels.tsv", "--labels would"),
        ("atlas --mask mask.nii.gz --edges-per-region 2", "--edges-per-region would"),
        ("project grm.h5 phenotypes.h5 --id-column x", "--id-column would"),
        ("simulate --mz-pairs 5", "--mz-pairs would"),
    ],
)
def test_an_option_that_would_be_ignored_is_a_usage_error(study, command, cause):
    for path in (*study.glob("*.*"), *study.glob("results/*.h5")):
        Path(path.name).symlink_to(path)
    assert cause in refused(command, code=2)


@pytest.mark.parametrize(
    ("command", "content", "advised"),
    [
        ("phenotypes --table t.csv", "id,x\na,1\nb,2\nc,oops\nd,3\n", set()),
        ("project grm.h5 phenotypes.h5 --covariates t.csv", "id,x\na,1\nb,2\nc,oops\nd,3\n", {"--categorical"}),
        ("phenotypes --table t.csv", "who,x\na,1\nb,2\n", {"--id-column"}),
        ("phenotypes --table t.csv", "id,v\na,1\na,2\n", {"--where"}),
        ("phenotypes --table t.csv --where v=1", "id,v\na,1\na,1\n", set()),
        ("project grm.h5 phenotypes.h5 --covariates t.csv --id-column who", "who,x\na,1\nb,2\n", set()),
        ("grm --import t", "a\na\n", set()),
        ("atlas --atlas half.nii --mask half.nii", "", set()),
        ("atlas --mask stack.nii", "", set()),
    ],
)
def test_advice_suits_the_command(study, command, content, advised):
    for name in ("grm.h5", "phenotypes.h5"):
        Path(name).symlink_to(study / "results" / name)
    write("t.csv", content), write("t.rel.id", content), write("t.rel", "1\n0 1\n")
    save_volume("half.nii", np.full((2, 2, 2), 0.5, np.float32)), save_volume("stack.nii", np.ones((2, 2, 2, 3), "f4"))
    assert set(re.findall(r"--[a-z-]+", refused(command))) == advised


@pytest.mark.parametrize("version", [1, 2])
def test_the_tightest_group_above_the_process_counts(monkeypatch, version):
    mount, group = Path("cgroup").absolute(), "/slurm/job/step"
    (mount / group[1:]).mkdir(parents=True)
    if version == 1:
        write("mountinfo", f"1 1 0:1 / {mount} rw - cgroup cgroup rw,cpu,memory\n")
        limits = {"memory.limit_in_bytes": "700000000", "cpu.cfs_quota_us": "50000", "cpu.cfs_period_us": "100000"}
        write(mount / "slurm/job/step/cpu.cfs_quota_us", "-1")
    else:
        write("mountinfo", f"1 1 0:1 / {mount} rw - cgroup2 cgroup2 rw\n")
        limits = {"memory.max": "700000000", "cpu.max": "50000 100000"}
        write(mount / "slurm/job/step/memory.max", "max")
    for name, value in limits.items():
        write(mount / "slurm/job" / name, value)
    Path("proc").mkdir()
    Path("mountinfo").rename("proc/mountinfo")
    write("proc/cgroup", f"{'4:cpu,memory' if version == 1 else '0:'}:{group}\n")
    monkeypatch.setattr(cgroups, "PROCESS", Path("proc"))
    assert (memory_at_hand(), available_cpus()) == (7e8, 1)


def test_a_ulimit_is_respected():
    command = [BSHA, "simulate", "--people", "9000", "--shape", "cube", "-o", "out"]
    for kind in (resource.RLIMIT_AS, resource.RLIMIT_DATA):
        limit = (kind, (3 * 10**9,) * 2)
        done = subprocess.run(command, capture_output=True, text=True, preexec_fn=lambda: resource.setrlimit(*limit))  # noqa: B023
        assert done.returncode == 1 and re.search(r"may use [123]\.\d+ GB", done.stderr), done.stderr


def test_a_job_that_slurm_hides_or_whose_result_is_late_is_waited_for(monkeypatch):
    """The squeue here shows the job only as a real one would in a hidden partition, and the clock runs fast."""
    squeue = write("squeue", '#!/bin/sh\ncase "$SQUEUE_PARTITION $*" in " "*--all\\ *) cat states;; esac\n')
    squeue.chmod(0o755)
    monkeypatch.setenv("PATH", f"{Path.cwd()}:{os.environ['PATH']}")
    monkeypatch.setenv("SQUEUE_PARTITION", "another")
    clock = [0.0]

    def sleep(seconds):
        clock[0] += 20 * seconds
        write("states", "7 RUNNING\n" if clock[0] < 500 else "")
        if clock[0] > 590:
            Path("result").write_bytes(slurm.pickle.dumps(("success", None)))

    monkeypatch.setattr(slurm, "time", type("Time", (), {"sleep": sleep, "monotonic": lambda: clock[0]}))
    job = type("Job", (), {"job_id": "7", "paths": type("Paths", (), {"result_pickle": Path("result")})})
    task = slurm.Task("sample", Path("out.h5"), api.SamplerSettings(), {}, api.Runtime())
    assert list(slurm._finished({job: task})) == [task] and clock[0] > 590

"""Killed steps, full disks and read-only homes, with real processes."""

import os
import shutil
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest

from tests.commands import arguments, bsha, table, write
from tests.conftest import absent

ALWAYS = "--checkpoint-every 0"
STEPS = {
    "genotypes": "genotypes --bfile genotypes",
    "grm": f"grm genotypes.h5 {ALWAYS}",
    "atlas": "atlas --atlas atlas.nii.gz",
    "phenotypes": f"phenotypes --atlas atlas.h5 --pattern 'images/{{id}}.nii.gz' {ALWAYS}",
    "project": f"project grm.h5 phenotypes.h5 {ALWAYS}",
    "qc": "qc projected.h5",
    "sample": f"sample projected.h5 --temper 1 --iterations 200 --burn-in 100 {ALWAYS}",
    "estimate": f"estimate projected.h5 {ALWAYS}",
    "permute": f"permute projected.h5 --permutations 300 {ALWAYS}",
    "compare": f"compare projected.h5 {ALWAYS}",
    "correlate": f"correlate projected.h5 --region Region_1 --permutations 99 {ALWAYS}",
    "associate": f"associate projected.h5 --genotypes genotypes.h5 --snps snp1 --permutations 99 {ALWAYS}",
    "contrast": "contrast reml_0.h5 reml_1.h5 --permutations 99",
    "families": "families families.csv",
    "maps": "maps posterior.h5",
    "report": "report posterior.h5",
    "plot": "plot posterior.h5",
    "merge": "merge part.h5",
    "sensitivity": "sensitivity posterior.h5",
    "simulate": "simulate --shape cube --side 12 --patch-size 20 --people 50 --snps 500",
}
QUICK = ("phenotypes", "project", "sample", "maps")
CASES = [pytest.param(name, marks=() if name in QUICK else pytest.mark.verify) for name in STEPS]


@pytest.fixture(autouse=True)
def _inputs(study, _in_an_empty_folder):
    for path in (*study.iterdir(), *study.glob("results/*.h5")):
        Path(path.name).symlink_to(path)
    write("families.csv", "id,family,zygosity\na,1,MZ\nb,1,MZ\nc,2,DZ\nd,2,DZ\n")
    bsha("estimate projected.h5 --part 1/1 -o part.h5")


@pytest.fixture
def name(step):
    """Of the step's output. For `contrast` it also makes the two groups' estimates."""
    for half in range(2 * (step == "contrast")):
        people = table("covariates.tsv").iloc[half::2, 0]
        bsha(f"project grm.h5 phenotypes.h5 -o half_{half}.h5 --keep", write(f"{half}.txt", "\n".join(people)))
        bsha(f"estimate half_{half}.h5 -o reml_{half}.h5")
    return "result.pdf" if step == "plot" else "result"


def process(*parts, **options):
    return subprocess.Popen(
        [sys.executable, "-m", "bsha_cli", *arguments(parts)], stderr=subprocess.PIPE, text=True, **options
    )


def contents(path):
    """A file's bytes, or those of each visible file in a folder."""
    if not path.is_dir():
        return path.read_bytes()
    return {file.name: contents(file) for file in path.glob("[!.]*")}


def seconds_of(*parts):
    start = time.monotonic()
    with process(*parts) as running:
        errors = running.communicate()[1]
    assert running.returncode == 0, errors
    return time.monotonic() - start


@pytest.mark.parametrize(
    ("step", "kills"),
    [("project", 2), *(pytest.param(name, 12, marks=pytest.mark.verify) for name in STEPS)],
)
def test_a_kill_leaves_a_whole_output_or_none(step, name, kills):
    out, rng = Path("out", name), np.random.default_rng(0)
    duration, earlier = seconds_of(STEPS[step], "-o", out), contents(out)
    for attempt in range(kills):
        if fresh := attempt % 2:
            shutil.rmtree("out")
        with process(STEPS[step], "-o", out) as running:
            if attempt % 4 > 1:
                time.sleep(rng.uniform(0.3, 1) * duration)
            else:  # while the output is being written
                while running.poll() is None and not [*Path().glob("out/.*.draft"), *out.glob(".*.draft")]:
                    time.sleep(0.001)
                time.sleep(rng.uniform(0, 0.01))
            running.kill()
        if out.is_dir() and not (out / "summary.json").exists():  # caught while its files were being moved in
            assert contents(out).items() <= earlier.items()
        else:
            assert contents(out) == earlier if out.exists() else fresh
        seconds_of(STEPS[step], "-o", out)
        assert contents(out) == earlier
        assert list(Path("out").iterdir()) == [out] and not any(out.glob(".*"))


@pytest.mark.parametrize("step", CASES)
def test_a_full_disk_gets_one_message_and_spares_the_earlier_output(step, name):
    """The disk is a small tmpfs in a private namespace. It fills after the step's own check for room."""
    if subprocess.run(["unshare", "-rm", "true"], capture_output=True).returncode:
        absent("A mount namespace")
    command = STEPS[step].removesuffix(ALWAYS)
    bsha(command, "-o", name)
    Path("disk").mkdir()
    script = """mount -t tmpfs -o size=20m none disk && cp -r $NAME disk &&
        head -c $ROOM /dev/zero > disk/last && { cat /dev/zero > disk/filler; rm disk/last; } 2> /dev/null
        "$@"; status=$?
        rm -r disk/filler; cp -r disk after; exit $status"""
    unchecked = "import shutil; usage = shutil.disk_usage('.'); shutil.disk_usage = lambda _: usage; "
    unchecked += "import bsha_cli.__main__"
    python = [sys.executable, "-c", unchecked, *arguments([command, f"-o disk/{name}"])]
    environment = os.environ | {"ROOM": "0" if step == "sensitivity" else "8192"}  # its table is a line or two
    environment["NAME"] = name
    done = subprocess.run(
        ["unshare", "-rm", "sh", "-c", script, "sh", *python], capture_output=True, text=True, env=environment
    )
    assert done.returncode == 1 and done.stderr.count("Error") == 1 and "disk is full" in done.stderr, done.stderr
    assert [path.name for path in Path("after").iterdir()] == [name]
    assert contents(Path("after", name)) == contents(Path(name))


@pytest.mark.verify
def test_many_jobs_start_at_once_with_nowhere_to_keep_compiled_code():
    Path("file").touch()
    nowhere = str(Path("file/home").absolute())  # unwritable even for root
    environment = {
        name: value for name, value in os.environ.items() if name not in ("XDG_CACHE_HOME", "NUMBA_CACHE_DIR")
    }
    environment |= {"HOME": nowhere, "TMPDIR": str(Path.cwd())}
    jobs = [process(f"estimate projected.h5 --part {index}/3 -o {index}.h5", env=environment) for index in (1, 2, 3)]
    for job in jobs:
        lines = job.communicate()[1].splitlines()
        assert job.returncode == 0 and all(line[:2] == "20" for line in lines), lines
    assert any(Path().glob("bsha-*/*/*/*.nbi"))

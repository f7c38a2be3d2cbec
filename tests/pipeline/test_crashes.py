"""Killed steps, full disks and read-only homes, with real processes."""

import os
import shutil
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest

from bsha_cli.steps.provenance import record_of
from tests.commands import arguments, bsha, write
from tests.conftest import absent

STEPS = {
    "genotypes": "genotypes --bfile genotypes",
    "grm": "grm genotypes.h5",
    "atlas": "atlas --atlas atlas.nii.gz",
    "phenotypes": "phenotypes --atlas atlas.h5 --pattern 'images/{id}.nii.gz'",
    "project": "project grm.h5 phenotypes.h5",
    "sample": "sample projected.h5 --temper 1 --iterations 200 --burn-in 100",
    "estimate": "estimate projected.h5",
    "permute": "permute projected.h5 --permutations 300",
    "compare": "compare projected.h5",
    "families": "families families.csv",
    "maps": "maps posterior.h5",
    "report": "report posterior.h5",
}
QUICK = ("phenotypes", "project", "sample", "maps")
CASES = [pytest.param(name, marks=() if name in QUICK else pytest.mark.verify) for name in STEPS]


@pytest.fixture(autouse=True)
def _inputs(study, _in_an_empty_folder):
    for path in (*study.iterdir(), *study.glob("results/*.h5")):
        Path(path.name).symlink_to(path)
    write("families.csv", "id,family,zygosity\na,1,MZ\nb,1,MZ\nc,2,DZ\nd,2,DZ\n")


def process(*parts, prefix=(), **options):
    return subprocess.Popen(
        [*prefix, sys.executable, "-m", "bsha_cli", *arguments(parts)], stderr=subprocess.PIPE, text=True, **options
    )


def contents(path):
    return {file.name: file.read_bytes() for file in (path.glob("[!.]*") if path.is_dir() else [path])}


@pytest.mark.parametrize("kills", [2, pytest.param(10, marks=pytest.mark.verify)])
@pytest.mark.parametrize("step", CASES)
def test_a_kill_leaves_a_whole_output_or_none(step, kills):
    out, rng = Path("out/result"), np.random.default_rng(0)
    bsha(STEPS[step], "-o", out)
    earlier, fingerprint = contents(out), record_of(out)["fingerprint"]
    for attempt in range(kills):
        if fresh := attempt % 2:
            shutil.rmtree("out")
        with process(STEPS[step], "-o", out) as running:
            # Half the kills fall while the draft is being written, and the rest at any time.
            deadline = time.monotonic() + (rng.uniform(0.1, 1.5) if attempt % 4 > 1 else 60)
            while running.poll() is None and time.monotonic() < deadline and not any(Path("out").rglob("*.draft")):
                time.sleep(0.001)
            time.sleep(rng.uniform(0, 0.01))
            running.kill()
        if out.exists():
            unfinished_folder = out.is_dir() and not (out / "summary.json").exists()
            assert unfinished_folder or record_of(out)["fingerprint"] == fingerprint
            assert unfinished_folder or step == "report" or contents(out).keys() == earlier.keys()
        assert out.exists() or fresh
        bsha(STEPS[step], "-o", out)
        assert not any(Path("out").rglob("*.draft"))


@pytest.mark.parametrize("step", CASES)
def test_a_full_disk_gets_one_message_and_spares_the_earlier_output(step):
    """The disk is a small tmpfs in a private namespace. It fills after the step's own check for room."""
    if subprocess.run(["unshare", "-rm", "true"], capture_output=True).returncode:
        absent("A mount namespace")
    bsha(STEPS[step], "-o earlier")
    Path("disk").mkdir()
    script = """mount -t tmpfs -o size=20m none disk && cp -r earlier disk/result &&
        head -c 8192 /dev/zero > disk/last && { cat /dev/zero > disk/filler; rm disk/last; } 2> /dev/null
        "$@"; status=$?
        rm -r disk/filler; cp -r disk after; exit $status"""
    unchecked = "import shutil; usage = shutil.disk_usage('.'); shutil.disk_usage = lambda _: usage; "
    unchecked += "import bsha_cli.__main__"
    command = [
        "unshare",
        "-rm",
        "sh",
        "-c",
        script,
        "sh",
        sys.executable,
        "-c",
        unchecked,
        *arguments([STEPS[step], "-o disk/result"]),
    ]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 1 and done.stderr.count("Error") == 1 and "disk is full" in done.stderr, done.stderr
    assert os.listdir("after") == ["result"]  # noqa: PTH208
    assert list(contents(Path("after/result")).values()) == list(contents(Path("earlier")).values()) or contents(
        Path("after/result")
    ) == contents(Path("earlier"))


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

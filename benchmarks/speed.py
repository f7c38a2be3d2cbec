"""Every command's time and memory, through the command line and through Python, and the targets in draws."""

import contextlib
import json
import os
import shlex
import sys
import tempfile
import time

from benchmarks.common import BSHA, best_of, draw, print_table
from benchmarks.studies import VOXELS, arguments, bsha, preparation, study
from bsha_cli import api
from bsha_cli.cli.main import main as command_line

STUDIES = ["tiny", "adni", "twins", "tenfold", "twins1200", "twins12000"]
ANALYSES = [
    "sample projected.h5 -o posterior.h5",
    "estimate projected.h5 -o reml.h5",
    "estimate projected.h5 --method smooth -o smooth.h5",
    "permute projected.h5 -o permutations.h5",
    "compare projected.h5 -o comparison.h5",
    "maps posterior.h5 -o maps",
    "report posterior.h5 reml.h5 smooth.h5 permutations.h5 comparison.h5 -o report.html",
]
_LONG = 25  # seconds; beside more, start-up is too small to be worth a second run
# How many times a default run visits each voxel.
VISITS = {"sample": 20_000, "permute": 1000}


def label(command):
    return command.split()[0] + (" smooth" if "--method" in command else "")


def forget_eigenvectors(command, folder):
    if command.startswith("project"):
        (folder / "projected.h5").unlink(missing_ok=True)


def in_python(command, folder):
    """The seconds of the function behind a command, in a process that has already imported and run it."""
    forget_eigenvectors(command, folder)
    with contextlib.chdir(folder):
        start = time.perf_counter()
        command_line([*shlex.split(command), "--quiet"], standalone_mode=False)
        return time.perf_counter() - start


def time_study(work, name):
    folder, unit, rows = study(work, name), draw(), []
    for command in (*preparation(folder), *ANALYSES):
        forget_eigenvectors(command, folder)
        cost = bsha(command, folder)
        visits = VISITS.get(label(command), 0) * (name in ("adni", "twins"))
        draws = f"{cost.cpu / unit / VOXELS / visits:.1f}" if visits else ""
        warm = f"{in_python(command, folder):.2f}" if cost.wall < _LONG else ""
        rows.append([label(command), f"{cost.wall:.2f}", warm, f"{cost.cpu:.1f}", f"{cost.gigabytes:.2f}", draws])
    facts = api.info(folder / "projected.h5")
    print("{0}: {n_samples:,} people, {n_voxels:,} voxels, standard error {standard_error:.2f}".format(name, **facts))
    print(f"A draw takes {unit * 1e9:.2f} ns. The report has {(folder / 'report.html').stat().st_size / 1e6:.1f} MB.")
    if (folder / "true_h2.nii.gz").exists():
        api.maps(folder / "posterior.h5", folder / "maps", truth=folder / "true_h2.nii.gz")
        print("sample:", json.loads((folder / "maps/summary.json").read_text())["accuracy"], "\n")
    print_table(["command", "seconds", "in Python", "CPU seconds", "GB", "draws a voxel a visit"], rows)


def time_start_up(work):
    click, ours = best_of(20, sys.executable, "-c", "import click"), best_of(20, BSHA, "--help")
    print(f"bsha --help takes {ours.wall * 1000:.0f} ms, {ours.wall / click.wall:.2f} times `import click`.")
    for name in ("tiny", "twins1200"):
        folder = study(work, name)
        commands = (*preparation(folder), *ANALYSES)
        with tempfile.TemporaryDirectory() as os.environ["NUMBA_CACHE_DIR"]:
            cold, warm = (sum(bsha(command, folder).wall for command in commands) for _ in range(2))
        del os.environ["NUMBA_CACHE_DIR"]
        print(f"Compiling for every command on {name} takes {cold - warm:.1f} s.\n")


def main():
    work, chosen = arguments(__doc__, [*STUDIES, "start-up"])
    for command in (*preparation(tiny := study(work, "tiny")), *ANALYSES):  # compiles, and imports everything
        in_python(command, tiny)
    for name in chosen:
        if name == "start-up":
            time_start_up(work)
        else:
            time_study(work, name)


if __name__ == "__main__":
    main()

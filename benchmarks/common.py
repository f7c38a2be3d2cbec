"""Timing and printing, for all the benchmarks."""

import os
import subprocess
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from multiprocessing import get_context
from pathlib import Path

import numpy as np

from bsha_cli.runtime.parallel import available_cpus, use_threads

BSHA = Path(sys.executable).with_name("bsha")


def print_table(header, rows):
    for row in (header, ["---"] * len(header), *rows):
        print("| " + " | ".join(map(str, row)) + " |")
    print(flush=True)


def draw():
    """The CPU seconds that NumPy takes for one uniform float64: the unit that lets machines be compared."""
    rng, out, times = np.random.default_rng(0), np.empty(100_000), []
    for _ in range(200):
        start = time.thread_time()
        rng.random(out=out)
        times.append((time.thread_time() - start) / len(out))
    return float(np.median(times))


@dataclass(frozen=True)
class Cost:
    wall: float
    cpu: float
    gigabytes: float


def timed(*command, cwd=None):
    """The cost of a whole process, start-up included. GNU time reports its own peak, not one that it inherits."""
    start, before = time.perf_counter(), os.times()
    done = subprocess.run(["time", "-f", "%M", *map(str, command)], cwd=cwd, capture_output=True, text=True)
    wall, after = time.perf_counter() - start, os.times()
    if done.returncode:
        raise RuntimeError(done.stdout + done.stderr)
    cpu = sum(after[2:4]) - sum(before[2:4])
    return Cost(wall, cpu, int(done.stderr.split()[-1]) * 1024 / 1e9)


def best_of(times, *command, cwd=None):
    return min((timed(*command, cwd=cwd) for _ in range(times)), key=lambda cost: cost.wall)


def _alone(function, arguments):
    with use_threads(1):
        return function(*arguments)


def in_processes(function, cases):
    """`function(*case)` for each case, one process a CPU. Small studies keep threads waiting on each other."""
    cases = list(cases)
    with ProcessPoolExecutor(available_cpus(), get_context("spawn")) as pool:
        return list(pool.map(_alone, [function] * len(cases), cases))

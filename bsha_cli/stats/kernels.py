"""Compilation with numba, and the inline helpers that kernels share.

A kernel may call only kernels of its own file and the helpers here. numba notices a change to the
kernel's file, and its cache folder is named after this one and the constants that it imports, so
a cached kernel is never stale.
"""

import math
import os
import tempfile
import zlib
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any, TypeVar, cast

import numba
import numpy as np

from bsha_cli.common.arrays import Array

F = TypeVar("F", bound=Callable[..., Any])

# Sums may be reordered, so that they vectorise; infinities and NaN keep their meaning.
_OPTIONS = {"nogil": True, "error_model": "numpy", "fastmath": {"reassoc", "contract", "nsz"}}


@cache
def _cache_folder() -> str | None:
    """The first of our candidate folders that is ours to write; a shared install or home may be neither."""
    home = os.environ.get("NUMBA_CACHE_DIR") or os.environ.get("XDG_CACHE_HOME") or "~/.cache"
    for root in (f"{home}/bsha", f"{tempfile.gettempdir()}/bsha-{os.getuid()}"):
        with suppress(OSError, RuntimeError):
            folder = Path(root).expanduser()
            folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            if folder.lstat().st_uid == os.getuid() and os.access(folder, os.W_OK):
                return str(folder / f"{zlib.crc32(Path(__file__).read_bytes()):08x}")
    return None


def kernel(function: F) -> F:
    """Compile `function` on first use, to run without the GIL."""
    theirs = numba.config.CACHE_DIR
    constants = [value for value in function.__globals__.values() if isinstance(value, float | int | np.number | tuple)]
    numba.config.CACHE_DIR = f"{_cache_folder()}-{zlib.crc32(repr(constants).encode()):08x}"
    try:
        return cast(F, numba.njit(cache=_cache_folder() is not None, **_OPTIONS)(function))
    finally:
        numba.config.CACHE_DIR = theirs


def helper(function: F) -> F:
    """Compile a function that only kernels call. It cannot allocate, and is spared counting references."""
    return cast(F, numba.njit(no_cpython_wrapper=True, no_cfunc_wrapper=True, _nrt=False, **_OPTIONS)(function))


@helper
def log32(x: np.float32) -> np.float32:
    """Natural log of a normal positive float32, to its rounding. Unlike libm's, it vectorises."""
    bits = np.float32(x).view(np.int32)
    exponent = np.int32(np.int32(bits - 0x3F3504F3) >> 23)  # leaves a mantissa between √½ and √2
    mantissa = np.int32(bits - np.int32(exponent << 23)).view(np.float32)
    s = (mantissa - np.float32(1)) / (mantissa + np.float32(1))
    t = s * s
    series = np.float32(2) + t * (np.float32(2 / 3) + t * (np.float32(2 / 5) + t * np.float32(0.2929)))
    return s * series + np.float32(exponent) * np.float32(math.log(2))


@helper
def random_words(seed: int, counter: int, words: Array) -> None:
    """Fill uint64 `words` with SplitMix64's stream for `seed`, from place `counter` on."""
    golden = np.uint64(0x9E3779B97F4A7C15)
    state = np.uint64(seed) + np.uint64(counter) * golden
    for i in range(words.size):
        state += golden
        x = (state ^ (state >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
        x = (x ^ (x >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
        words[i] = x ^ (x >> np.uint64(31))


@helper
def unit_float(bits: np.uint32) -> np.float32:
    """32 random bits as a float32 strictly between 0 and 1."""
    return (np.float32(np.int32(bits >> np.uint32(9))) + np.float32(0.5)) * np.float32(2.0**-23)


@helper
def find_root(parent: Array, node: Any) -> Any:
    """The root of `node` in a union-find forest of unsigned parents, halving the path on the way."""
    while parent[node] != node:
        parent[node] = parent[parent[node]]
        node = parent[node]
    return node

"""The GPU of `--device cuda`.

CuPy's arrays answer NumPy's functions, and `like=` makes a new array beside an old one. So the same code
serves both, and only this file names CuPy.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from types import ModuleType

import numpy as np

from bsha_cli.common.arrays import Array
from bsha_cli.common.errors import InputError, UsageError


def library_for(device: str) -> ModuleType:
    """NumPy for "cpu"; CuPy for "cuda", once a GPU has answered."""
    if device == "cpu":
        return np
    try:
        import cupy

        cupy.cuda.runtime.memGetInfo()
    except ImportError:
        raise UsageError("--device cuda needs CuPy: pip install '.[cuda]'. Or leave out --device.") from None
    except RuntimeError as error:
        raise UsageError(f"--device cuda finds no GPU ({error}). Ask for one, or leave out --device.") from None
    return cupy


@contextmanager
def using(device: str) -> Iterator[ModuleType]:
    """The library for `device`. Afterwards, the GPU gets back the memory that CuPy has pooled."""
    if (library := library_for(device)) is np:
        yield np
        return
    import cupyx
    from cupy_backends.cuda.libs.cusolver import CUSOLVERError

    try:
        with cupyx.errstate(linalg="raise"):  # by default, a failed eigh returns wrong numbers
            yield library
    except (library.cuda.memory.OutOfMemoryError, CUSOLVERError) as error:
        raise InputError(f"This study is too large for the GPU ({error}). Leave out --device.") from None
    finally:
        library.get_default_memory_pool().free_all_blocks()


def free_memory(library: ModuleType) -> float:
    """Bytes on the GPU; NumPy has no such bound."""
    return np.inf if library is np else float(library.cuda.runtime.memGetInfo()[0])


def on_gpu(array: Array) -> bool:
    return not isinstance(array, np.ndarray)


def fetch(array: Array) -> Array:
    """`array` in main memory."""
    return array.get() if on_gpu(array) else array  # type: ignore[attr-defined]

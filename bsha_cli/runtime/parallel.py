"""One pool of threads for our kernels, and BLAS kept out of its way.

Inside `use_threads` BLAS runs on one thread and work is cut into pieces of a fixed size, so results
do not depend on the number of threads.
"""

import math
import os
import sys
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import CancelledError, Future, ThreadPoolExecutor
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import cached_property, lru_cache
from typing import Any, TypeVar

from threadpoolctl import ThreadpoolController

from bsha_cli.runtime import cgroups

T = TypeVar("T")
R = TypeVar("R")

_SCHEDULER_GRANTS = ("SLURM_CPUS_PER_TASK", "NSLOTS", "PBS_NP", "NCPUS", "LSB_DJOB_NUMPROC")
_FEWEST_FOR_WIDE_BLAS = 2000
_local = threading.local()


class cached(cached_property[T]):
    """`cached_property` without Python 3.11's lock, which makes all the instances of a class wait in turn."""

    def __init__(self, function: Callable[[Any], T]) -> None:
        super().__init__(function)
        self.lock = nullcontext()


def available_cpus() -> int:
    """The CPUs that this process may use, within any scheduler's or container's grant."""
    usable = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    grants = [int(os.environ[name]) for name in _SCHEDULER_GRANTS if os.environ.get(name, "").isdigit()]
    return max(1, min([usable, *grants, *map(math.ceil, cgroups.cpu_limits())]))


def thread_count() -> int:
    """How many threads the calling thread may spread work over; 1 inside a worker."""
    return getattr(_local, "threads", 1)


@lru_cache(1)
def _libraries(modules: int) -> ThreadpoolController:
    """Finding them takes milliseconds, so it is done again only when more `modules` have been imported."""
    return ThreadpoolController()


def _limit_blas(threads: int) -> AbstractContextManager[Any]:
    return _libraries(len(sys.modules)).limit(limits=threads)


@contextmanager
def use_threads(count: int | None = None) -> Iterator[None]:
    """Let `pmap` use `count` threads (by default all that are available)."""
    before = thread_count()
    _local.threads = count or available_cpus()
    try:
        with _limit_blas(1):
            yield
    finally:
        _local.threads = before


def wide_blas(people: int) -> AbstractContextManager[Any]:
    """Give all the threads to BLAS, for the eigendecomposition of a large study.

    They change its rounding, which the sampler turns into Monte Carlo error. A small study gains under a second.
    """
    return _limit_blas(thread_count() if people >= _FEWEST_FOR_WIDE_BLAS else 1)


def stop_if_cancelled() -> None:
    """Long tasks call this, so that Ctrl-C does not wait for them."""
    cancelled = getattr(_local, "cancelled", None)
    if cancelled is not None and cancelled.is_set():
        raise CancelledError


def imap(function: Callable[[T], R], items: Iterable[T], ahead: int = 0) -> Iterator[R]:
    """`map` over the threads, in order, running only a little (or `ahead` items) ahead of the consumer."""
    threads = thread_count()
    if threads == 1:
        yield from map(function, items)
        return
    cancelled = threading.Event()
    pool = ThreadPoolExecutor(threads, initializer=setattr, initargs=(_local, "cancelled", cancelled))
    pending: deque[Future[R]] = deque()
    try:
        for item in items:
            pending.append(pool.submit(function, item))
            if len(pending) > max(2 * threads, ahead):
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    finally:
        cancelled.set()
        pool.shutdown(cancel_futures=True)


def pmap(function: Callable[[T], R], items: Iterable[T]) -> list[R]:
    """`imap`, collected."""
    return list(imap(function, items))

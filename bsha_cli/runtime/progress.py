"""How long computations report and keep their progress, without knowing about terminals or files."""

import logging
import sys
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import Any, Self, TypeVar

T = TypeVar("T")

log = logging.getLogger("bsha")

_SECONDS_BETWEEN_LINES = 30.0


class _Formatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        stamp = "" if sys.stderr.isatty() else time.strftime("%Y-%m-%d %H:%M:%S ")
        label = f"{record.levelname.capitalize()}: " if record.levelno >= logging.WARNING else ""
        return stamp + label + record.getMessage()


@contextmanager
def log_to_stderr(level: int) -> Iterator[None]:
    """Print our messages, with the time unless it is to a terminal."""
    handler, earlier = logging.StreamHandler(), log.level
    handler.setFormatter(_Formatter())
    log.addHandler(handler)
    log.setLevel(level)
    try:
        yield
    finally:
        log.removeHandler(handler)
        log.setLevel(earlier)


class Progress:
    """A bar on a terminal, and an occasional log line elsewhere. Threads may share one."""

    def __init__(self, label: str, total: int) -> None:
        self._label, self._total, self._done = label, total, 0
        self._last_line = time.monotonic()
        self._lock = threading.Lock()
        self._bar = None
        if log.isEnabledFor(logging.INFO) and sys.stderr.isatty():
            from tqdm import tqdm

            self._bar = tqdm(total=total, desc=label, leave=False, delay=0.5, unit="", unit_scale=True)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if self._bar is not None:
            self._bar.close()

    def advance(self, amount: int = 1) -> None:
        with self._lock:
            self._done += amount
            if self._bar is not None:
                self._bar.update(amount)
            elif time.monotonic() - self._last_line > _SECONDS_BETWEEN_LINES:
                self._last_line = time.monotonic()
                log.info(f"{self._label}: {self._done / self._total:.0%}")


def track(items: Iterable[T], label: str, total: int) -> Iterator[T]:
    """Yield `items`, showing progress."""
    with Progress(label, total) as progress:
        for item in items:
            yield item
            progress.advance()


class Checkpoints:
    """Where a computation leaves its state so that a rerun can go on from it. This one keeps nothing."""

    def load(self, name: str) -> dict[str, Any] | None:
        """The state last saved under `name`, if any."""
        return None

    def due(self, name: str) -> bool:
        """Whether enough time has passed for `name` to be worth saving."""
        return False

    def save(self, name: str, state: dict[str, Any]) -> None:
        """Keep a tree of arrays and plain values."""

    def keep(self, name: str, compute: Callable[[], dict[str, Any]]) -> dict[str, Any]:
        """What `compute` returns, taken from an earlier run if that saved it."""
        if (state := self.load(name)) is None:
            state = compute()
            if self.due(name):
                self.save(name, state)
        return state

"""One job at a time for each output."""

import fcntl
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from bsha_cli.common.errors import InputError
from bsha_cli.formats.files import target_of


@contextmanager
def only_writer(out: Path) -> Iterator[None]:
    """Hold a hidden lock beside `out`. A killed job's lock lapses with it, and the next job removes its file."""
    target = target_of(out).absolute()
    target.parent.mkdir(parents=True, exist_ok=True)
    beside = os.access(target.parent, os.W_OK) and target.name
    path = target.with_name(f".{target.name}.lock") if beside else target / ".lock"
    with path.open("a") as file:
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            taken = not os.path.samestat(os.fstat(file.fileno()), path.stat())  # by a job that came after the last
        except (BlockingIOError, FileNotFoundError):
            taken = True
        except OSError:  # some cluster file systems have no locks
            taken = False
        if taken:
            raise InputError(f"Another job is writing {out}. Wait for it to end, or choose another name.")
        try:
            yield
        finally:
            with suppress(FileNotFoundError):
                path.unlink()

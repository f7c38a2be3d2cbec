"""Checkpoints on disk, in a hidden folder beside the output."""

import time
from pathlib import Path

from bsha_cli.common.errors import InputError
from bsha_cli.formats import store
from bsha_cli.formats.files import remove
from bsha_cli.runtime import Checkpoints, log


class FolderCheckpoints(Checkpoints):
    """A checkpoint is taken up only by a run with the same `fingerprint`: the same inputs and settings."""

    def __init__(self, out: Path, fingerprint: str, seconds: float) -> None:
        self.folder = out.with_name(f".{out.name}.checkpoints")
        self._fingerprint, self._seconds = fingerprint, seconds
        self._start = time.monotonic()
        self._saved: dict[str, float] = {}
        self._resumed = False

    def load(self, name: str) -> store.Tree | None:
        try:
            with store.Stored(self.folder / f"{name}.h5", "checkpoint") as saved:
                state = saved["state"] if saved.about["fingerprint"] == self._fingerprint else None
        except InputError:  # absent or damaged, so the work is done again
            return None
        if state is not None and not self._resumed:
            self._resumed = True
            log.info("Going on from a checkpoint.")
        return state

    def due(self, name: str) -> bool:
        return time.monotonic() - self._saved.get(name, self._start) >= self._seconds

    def save(self, name: str, state: store.Tree) -> None:
        with store.create(self.folder / f"{name}.h5", "checkpoint") as file:
            store.write_tree(file, {"about": {"fingerprint": self._fingerprint}, "state": state})
        self._saved[name] = time.monotonic()

    def clear(self) -> None:
        remove(self.folder)

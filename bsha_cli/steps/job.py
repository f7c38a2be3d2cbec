"""What every step does around its own work: guard the output, set the threads, and keep the history."""

import os
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import asdict
from functools import cached_property
from logging import DEBUG, INFO
from pathlib import Path
from types import ModuleType
from typing import Any, Self

import h5py

from bsha_cli import __version__, devices, limits
from bsha_cli.commands import COMMANDS
from bsha_cli.errors import InputError, UsageError, number_of
from bsha_cli.formats import store
from bsha_cli.formats.checkpoints import FolderCheckpoints
from bsha_cli.formats.files import PathLike
from bsha_cli.options import Settings
from bsha_cli.parallel import thread_count, use_threads
from bsha_cli.progress import log
from bsha_cli.settings import Runtime
from bsha_cli.steps import provenance
from bsha_cli.steps.needs import Sizes, for_each_thread, needs

_LIBRARIES = ("numpy", "scipy", "numba", "h5py", "nibabel", "nilearn", "pgenlib", "cupy")
_INPUTS_IN_HISTORY = 70


class Job:
    """One run of one step, as a context. `summary` and the cautions go into the output's history."""

    def __init__(self, command: str, out: PathLike, settings: Settings, runtime: Runtime, **paths: provenance.Paths):
        self.command, self.out, self.settings, self.runtime = command, Path(out), settings, runtime
        self.summary: dict[str, Any] = {}
        self.cautions: list[str] = []
        self.losses: list[dict[str, Any]] = []
        self.upstream: list[store.Tree] = []
        self._paths = paths
        self._stack = ExitStack()
        if runtime.part and not COMMANDS[command].splits:
            raise UsageError(f"{command} cannot be split into parts.")

    def __enter__(self) -> Self:
        if self.command in store.KINDS:
            self.guard_output()
        self._stack.enter_context(use_threads(self.runtime.threads))
        return self

    def __exit__(self, *error: Any) -> None:
        self._stack.__exit__(*error)
        if error[0] is None:
            if "checkpoints" in vars(self):
                self.checkpoints.clear()
            log.info(f"Wrote {self.out}.")

    def guard_output(self) -> None:
        """An earlier output of the same kind may be replaced, but a whole one not by a part."""
        same = store.kind_of(self.out) == store.KINDS[self.command]
        self.guard(self.out, same and not (self.runtime.part and not provenance.record_of(self.out).get("part")))

    def guard(self, out: Path, ours: bool) -> None:
        """Refuse, before any work, a file that cannot be written or that is not `ours` to replace."""
        if out.is_dir():
            raise InputError(f"{out} is a folder, and a file is to be written. Choose another name.")
        if out.exists() and not (ours or self.runtime.force):
            raise InputError(f"{out} exists, and is not an earlier output of this command. Say --force to replace it.")
        if out.exists() and not out.is_file():
            raise InputError(f"{out} is not a plain file. Choose another name.")
        folder = next(parent for parent in out.absolute().parents if parent.exists())
        if not (folder.is_dir() and os.access(folder, os.W_OK)):
            raise InputError(f"{out} cannot be written, as {folder} is not a folder that you may write in.")

    def open(self, path: PathLike, *kinds: str, parts: bool = False) -> store.Stored:
        """Open an earlier step's file until the job ends, and take over its history."""
        file = self._stack.enter_context(store.Stored(Path(path), *kinds, parts=parts))
        known = {record["fingerprint"] for record in self.upstream}
        self.upstream += [record for record in file.about["history"] if record["fingerprint"] not in known]
        return file

    def require_room(self, sizes: Sizes) -> None:
        memory, disk = needs(self.command, sizes)
        limits.require_room(self.command, self.out, memory, disk / self.runtime.share[1], self.runtime.memory)

    def spare_memory(self, sizes: Sizes) -> float:
        """Bytes beyond what the step cannot do without."""
        return limits.memory_at_hand(self.runtime.memory) - needs(self.command, sizes)[0]

    def fit_threads(self, sizes: Sizes, share: float) -> None:
        """Go on with no more threads than a `share` of the spare memory has room for."""
        extra = max(share * self.spare_memory(sizes), 0) // for_each_thread(self.command, sizes)
        self._stack.enter_context(use_threads(min(thread_count(), 2 + int(extra))))

    def caution(self, text: str, private: str = "") -> None:
        """A warning that summary.json and the report repeat. What names a person is `private`, and only printed."""
        log.warning(f"{text} {private}".rstrip().replace(" \n", "\n"))
        self.cautions.append(text)

    def lose(self, count: int, reason: str, quietly: bool = False) -> None:
        """Record people who are left out."""
        if count:
            log.log(DEBUG if quietly else INFO, f"Left out {number_of(count, 'people')}: {reason}.")
            self.losses.append({"count": int(count), "reason": reason})

    @cached_property
    def library(self) -> ModuleType:
        """NumPy, or CuPy with --device cuda."""
        return self._stack.enter_context(devices.using(self.runtime.device))

    @cached_property
    def inputs(self) -> list[provenance.Input]:
        return provenance.describe_all(self.command, self._paths, self.settings)

    @cached_property
    def fingerprint(self) -> str:
        return provenance.fingerprint(self.command, self.settings, self.inputs)

    @cached_property
    def checkpoints(self) -> FolderCheckpoints:
        return FolderCheckpoints(self.out, f"{self.fingerprint} {self.runtime.part}", self.runtime.checkpoint_every)

    def continue_from(self, part: store.Stored, settings: Settings) -> None:
        """Become the job that wrote `part`, so that joined parts are the file that a whole run writes."""
        *self.upstream, own = part.about["history"]
        self.command, self.settings = own["command"], settings
        self.summary, self.cautions, self.losses = own["summary"], own["cautions"], own["losses"]
        self.inputs, self.fingerprint = part["provenance"]["inputs"], own["fingerprint"]

    @contextmanager
    def write(self) -> Iterator[h5py.File]:
        """The output file. Its history is added when the block ends."""
        if self.out.exists() and any(
            self.out.samefile(each["path"]) for each in self.inputs if "path" in each and Path(each["path"]).exists()
        ):
            raise InputError(f"{self.out} is an input of this step. Choose another name for the output.")
        with store.create(self.out, store.KINDS[self.command]) as file:
            yield file
            record = {
                "command": self.command,
                "fingerprint": self.fingerprint,
                "settings": asdict(self.settings),
                "inputs": self.inputs[:_INPUTS_IN_HISTORY],
                "summary": self.summary,
                "cautions": self.cautions,
                "losses": self.losses,
                "versions": {"bsha": __version__}
                | {name: getattr(sys.modules[name], "__version__", "") for name in _LIBRARIES if name in sys.modules},
            }
            about = {"fingerprint": self.fingerprint, "part": self.runtime.part, "history": [*self.upstream, record]}
            store.write_tree(file, {"about": about, "provenance": {"inputs": self.inputs}})

"""What every step does around its own work: guard the output, set the threads, and keep the history."""

import os
import re
import sys
from collections.abc import Iterable, Iterator, Mapping
from contextlib import AbstractContextManager, ExitStack, contextmanager
from dataclasses import asdict
from functools import cached_property
from logging import DEBUG, INFO
from pathlib import Path
from types import ModuleType
from typing import Any, Self

import h5py

from bsha_cli import __version__, devices, limits
from bsha_cli.commands import COMMANDS
from bsha_cli.errors import BshaError, InputError, UsageError, number_of
from bsha_cli.formats import store
from bsha_cli.formats.checkpoints import FolderCheckpoints
from bsha_cli.formats.files import PathLike, target_of
from bsha_cli.formats.folders import folder_output
from bsha_cli.formats.locks import only_writer
from bsha_cli.formats.seals import seal_is_broken
from bsha_cli.options import Settings, flag
from bsha_cli.parallel import thread_count, use_threads
from bsha_cli.progress import log
from bsha_cli.settings import Runtime
from bsha_cli.steps import provenance
from bsha_cli.steps.needs import Sizes, for_each_thread, needs

_LIBRARIES = ("numpy", "scipy", "numba", "h5py", "nibabel", "nilearn", "pgenlib", "cupy")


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
        self._hidden: set[str] = set()
        if runtime.part and not COMMANDS[command].splits:
            raise UsageError(f"{command} cannot be split into parts.")

    def __enter__(self) -> Self:
        with advised(self.command, self.settings, self._paths):
            self.refuse_input(self.out)
            if self.command in store.KINDS:
                self.guard_output()
            _require_writable(self.out)
        self._stack.enter_context(only_writer(self.out))
        self._stack.enter_context(advised(self.command, self.settings, self._paths))
        self._stack.enter_context(use_threads(self.runtime.threads))
        return self

    def __exit__(self, *error: Any) -> None:
        if error[0] is None and "checkpoints" in vars(self):
            self.checkpoints.clear()
        self._stack.__exit__(*error)
        if error[0] is None:
            log.info(f"Wrote {self.out}.")

    def guard_output(self) -> None:
        """An earlier output of the same kind may be replaced, but a whole one not by a part."""
        same = store.kind_of(self.out) == store.KINDS[self.command]
        self.guard(self.out, same and not (self.runtime.part and not provenance.record_of(self.out).get("part")))

    def guard(self, out: Path, ours: bool) -> None:
        """Refuse, before any work, a file that cannot be written or that is not `ours` to replace."""
        self.refuse_input(out)
        if out.is_dir():
            raise InputError(f"{out} is a folder, and a file is to be written. Choose another name.")
        if out.exists() and not out.is_file():
            raise InputError(f"{out} is not a plain file. Choose another name.")
        if out.exists() and not (ours or self.runtime.force):
            raise InputError(f"{out} exists, and is not an earlier output of this command. Say --force to replace it.")
        _require_writable(out)

    def guard_text(self, ours: bool) -> None:
        """`guard` for an output that users may edit, and that is therefore sealed."""
        self.guard(self.out, ours)
        if ours and not self.runtime.force and seal_is_broken(self.out):
            raise InputError(f"{self.out} has been edited since bsha wrote it. Move it, or say --force to replace it.")

    def refuse_input(self, out: Path, further: Iterable[Path] = ()) -> None:
        """Not even --force replaces one of the step's inputs, or of the `further` files that they lead to."""
        if out.is_file() and _identity(out) in self._input_identities | set(map(_identity, further)):
            raise InputError(f"{out} is an input of this step. Choose another name for the output.")

    @cached_property
    def _input_identities(self) -> set[tuple[int, int] | None]:
        read = [path for _, path in provenance.files_read(self.command, self._paths, self.settings) if path]
        return set(map(_identity, read + provenance.as_paths(self._paths.get("reuse"))))

    def folder(self, summary: dict[str, Any]) -> AbstractContextManager[Path]:
        """The output, where it is a folder."""
        return folder_output(self.out, summary, self.runtime.force, self.refuse_input)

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

    def hide_file_names(self, ids: Iterable[str]) -> None:
        """Keep out of the history the name of any input that holds one of these IDs, as results carry it on."""
        names = {Path(each["path"]).name for each in self.inputs if "path" in each}
        for person in (person.removeprefix("sub-") for person in ids):
            for name in [name for name in names if person in name]:
                if len(person) > 3 or re.search(rf"(?<![^\W_]){re.escape(person)}(?![^\W_])", name):
                    self._hidden |= {name, f"{name.split('.')[0]}_"}  # the latter starts a headerless table's columns

    def _public(self, value: Any) -> Any:
        if isinstance(value, str):
            for name in sorted(self._hidden, key=len, reverse=True):
                value = value.replace(name, "column_" if name.endswith("_") else "an input")
        elif isinstance(value, dict):
            return {self._public(key): self._public(each) for key, each in value.items()}
        return [self._public(each) for each in value] if isinstance(value, list) else value

    @contextmanager
    def write(self) -> Iterator[h5py.File]:
        """The output file. Its history is added when the block ends. A result holds no path: one may name a person."""
        inputs = self.inputs
        if store.KINDS[self.command] in store.RESULTS:
            inputs = [{name: each[name] for name in ("role", "checksum")} for each in inputs]
        with store.create(self.out, store.KINDS[self.command]) as file:
            yield file
            record = {
                "command": self.command,
                "fingerprint": self.fingerprint,
                "settings": asdict(self.settings),
                "summary": self.summary,
                "cautions": self.cautions,
                "losses": self.losses,
                "versions": {"bsha": __version__}
                | {name: getattr(sys.modules[name], "__version__", "") for name in _LIBRARIES if name in sys.modules},
            }
            # Format version 1 listed each step's inputs in its record.
            history = [
                {k: v for k, v in each.items() if k != "inputs"} for each in (*self.upstream, self._public(record))
            ]
            about = {"fingerprint": self.fingerprint, "part": self.runtime.part, "history": history}
            store.write_tree(file, {"about": about, "provenance": {"inputs": inputs}})


@contextmanager
def advised(command: str, settings: Settings, paths: Mapping[str, provenance.Paths]) -> Iterator[None]:
    """Complete an error's message with the advice that suits this command, as it was called."""
    try:
        yield
    except BshaError as error:
        names = [*(each.name for each in COMMANDS[command].inputs), *vars(settings)]
        given = [*settings.given, *(name for name, path in paths.items() if path)]
        error.advise([command, *map(flag, names)], list(map(flag, given)))
        raise


def _identity(path: Path) -> tuple[int, int] | None:
    return (status.st_dev, status.st_ino) if path.exists() and (status := path.stat()) else None


def _require_writable(out: Path) -> None:
    target = target_of(out)
    folder = target if target.is_dir() else next(parent for parent in target.parents if parent.exists())
    if not (folder.is_dir() and os.access(folder, os.W_OK)):
        raise InputError(f"{out} cannot be written, as {folder} is not a folder that you may write in.")

"""One run of one step."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from dataclasses import asdict
from functools import cache, cached_property
from pathlib import Path
from types import ModuleType
from typing import Any, Generic, Self, TypeVar

import h5py

from bsha_cli.common.errors import BshaError, UsageError
from bsha_cli.declarations.commands import COMMANDS
from bsha_cli.declarations.options import Settings, flag
from bsha_cli.declarations.settings import Runtime
from bsha_cli.formats import PathLike, store
from bsha_cli.formats.checkpoints import FolderCheckpoints
from bsha_cli.formats.locks import only_writer
from bsha_cli.jobs import provenance
from bsha_cli.jobs.journal import Journal
from bsha_cli.jobs.outputs import Output
from bsha_cli.jobs.room import Room
from bsha_cli.runtime import devices, log, use_threads

S = TypeVar("S", bound=Settings, covariant=True)


class Job(Generic[S]):
    """A context that guards the `output`, locks it and sets the threads. `paths` has a list for each input."""

    is_dry = False

    def __init__(self, command: str, out: PathLike, settings: S, runtime: Runtime, **paths: provenance.Paths):
        self.command, self.out, self.settings, self.runtime = COMMANDS[command], Path(out), settings, runtime
        self.paths = {each.name: provenance.as_paths(paths.get(each.name)) for each in self.command.inputs}
        self.journal = Journal(store.Step(command, settings=asdict(settings)))
        self.output = Output(self.out, runtime, cache(lambda: provenance.files_to_spare(command, self.paths, settings)))
        self.room = Room(command, self.out, runtime)
        self.stack = ExitStack()
        if runtime.part and not self.command.splits:
            raise UsageError(f"{command} cannot be split into parts.")

    def __enter__(self) -> Self:
        with self.advising():
            self.output.guard(self.command.kind)
        for context in (only_writer(self.out), self.advising(), use_threads(self.runtime.threads)):
            self.stack.enter_context(context)
        return self

    def __exit__(self, *error: Any) -> None:
        if error[0] is None and "checkpoints" in vars(self):
            self.checkpoints.clear()
        self.stack.__exit__(*error)
        if error[0] is None:
            log.info(f"Wrote {self.out}.")

    @contextmanager
    def advising(self) -> Iterator[None]:
        """Complete an error's message with the advice that suits this command, as it was called."""
        try:
            yield
        except BshaError as error:
            given = [*self.settings.given, *(name for name, path in self.paths.items() if path)]
            error.advise([self.command.name, *map(flag, [*self.paths, *vars(self.settings)])], list(map(flag, given)))
            raise

    def checking(self) -> AbstractContextManager[None]:
        """A dry run notes a fault in this block and goes on after it, so as to tell them all at once."""
        return nullcontext()

    @property
    def summary(self) -> store.Tree:
        return self.journal.step.summary

    def path(self, name: str) -> Path | None:
        return next(iter(self.paths[name]), None)

    def open(self, path: PathLike, *kinds: str, parts: bool = False) -> store.Stored:
        """Open an earlier step's file until the job ends, and take over its history."""
        file = self.stack.enter_context(store.Stored(Path(path), *kinds, parts=parts))
        self.journal.inherit(file.history)
        return file

    @cached_property
    def library(self) -> ModuleType:
        """NumPy, or CuPy with --device cuda."""
        return self.stack.enter_context(devices.using(self.runtime.device))

    @cached_property
    def inputs(self) -> list[provenance.Input]:
        return provenance.describe_all(self.command.name, self.paths, self.settings)

    @cached_property
    def fingerprint(self) -> str:
        return provenance.fingerprint(self.command.name, self.settings, self.inputs)

    @cached_property
    def checkpoints(self) -> FolderCheckpoints:
        return FolderCheckpoints(self.out, f"{self.fingerprint} {self.runtime.part}", self.runtime.checkpoint_every)

    def continue_from(self, part: store.Stored) -> None:
        """Become the job that wrote `part`, so that joined parts are the file that a whole run writes."""
        *upstream, own = part.history
        self.command, self.journal = COMMANDS[own.command], Journal(own, upstream)
        self.settings = self.command.settings(**own.settings)
        self.inputs, self.fingerprint = part["provenance"]["inputs"], own.fingerprint

    @contextmanager
    def write(self) -> Iterator[h5py.File]:
        """The output file. Its history is added when the block ends. A result holds no path: one may name a person."""
        inputs = self.inputs
        if self.command.label:
            inputs = [{name: each[name] for name in ("role", "checksum")} for each in inputs]
        with store.create(self.out, self.command.kind) as file:
            yield file
            about = {"fingerprint": self.fingerprint, "part": self.runtime.part}
            history = self.journal.history(self.fingerprint)
            store.write_tree(file, {"about": about | {"history": history}, "provenance": {"inputs": inputs}})

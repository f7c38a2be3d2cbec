"""A step's output: a file, a sealed text or a folder."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from bsha_cli.common import guards
from bsha_cli.declarations.settings import Runtime
from bsha_cli.formats import store
from bsha_cli.formats.folders import folder_output
from bsha_cli.formats.seals import edited, seal_is_broken
from bsha_cli.jobs.provenance import record_of


@dataclass(frozen=True)
class Output:
    """`list_inputs` gives every file that the step reads. It is called only if something may be replaced."""

    path: Path
    runtime: Runtime
    list_inputs: Callable[[], list[Path]]

    @cached_property
    def _inputs(self) -> list[Path]:
        return self.list_inputs()

    def refuse_input(self, path: Path) -> None:
        if path.is_file():
            guards.refuse_input(path, self._inputs)

    def guard(self, kind: str) -> None:
        """An earlier file of the same `kind` may be replaced, but a whole one not by a part."""
        self.refuse_input(self.path)
        if kind:
            whole = self.runtime.part and not record_of(self.path).get("part")
            self.guard_file(self.path, store.kind_of(self.path) == kind and not whole)
        guards.require_writable(self.path)

    def guard_file(self, path: Path, ours: bool) -> None:
        self.refuse_input(path)
        guards.require_replaceable(path, ours or self.runtime.force)

    def guard_text(self, ours: bool) -> None:
        """For an output that users may edit, and that is therefore sealed."""
        self.guard_file(self.path, ours)
        if ours and not self.runtime.force and seal_is_broken(self.path):
            raise edited(self.path)

    def folder(self, summary: store.Tree) -> AbstractContextManager[Path]:
        return folder_output(self.path, summary, self.runtime.force, self.refuse_input)

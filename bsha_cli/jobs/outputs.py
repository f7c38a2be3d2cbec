"""A step's output: a file, a sealed text or a folder."""

import os
from collections.abc import Callable, Iterable
from contextlib import AbstractContextManager
from dataclasses import dataclass
from pathlib import Path

from bsha_cli.common.errors import InputError
from bsha_cli.declarations.settings import Runtime
from bsha_cli.formats import store
from bsha_cli.formats.files import target_of
from bsha_cli.formats.folders import folder_output
from bsha_cli.formats.seals import edited, seal_is_broken
from bsha_cli.jobs.provenance import record_of


@dataclass(frozen=True)
class Output:
    """`list_inputs` gives every file that the step reads. It is called only if something may be replaced."""

    path: Path
    runtime: Runtime
    list_inputs: Callable[[], list[Path]]

    def refuse_input(self, path: Path) -> None:
        if path.is_file():
            refuse_input(path, self.list_inputs())

    def guard(self, kind: str) -> None:
        """An earlier file of the same `kind` may be replaced, but a whole one not by a part."""
        self.refuse_input(self.path)
        if kind:
            whole = self.runtime.part and not record_of(self.path).get("part")
            self.guard_file(self.path, store.kind_of(self.path) == kind and not whole)
        _require_writable(self.path)

    def guard_file(self, path: Path, ours: bool) -> None:
        self.refuse_input(path)
        if path.is_dir():
            raise InputError(f"{path} is a folder, and a file is to be written. Choose another name.")
        if path.exists() and not path.is_file():
            raise InputError(f"{path} is not a plain file. Choose another name.")
        if path.exists() and not (ours or self.runtime.force):
            raise InputError(f"{path} exists, and is not an earlier output of this command. Say --force to replace it.")
        _require_writable(path)

    def guard_text(self, ours: bool) -> None:
        """For an output that users may edit, and that is therefore sealed."""
        self.guard_file(self.path, ours)
        if ours and not self.runtime.force and seal_is_broken(self.path):
            raise edited(self.path)

    def folder(self, summary: store.Tree) -> AbstractContextManager[Path]:
        return folder_output(self.path, summary, self.runtime.force, self.refuse_input)


def refuse_input(out: Path, inputs: Iterable[Path]) -> None:
    """Not even --force replaces one of a step's inputs."""
    if out.is_file() and any(path.exists() and out.samefile(path) for path in inputs):
        raise InputError(f"{out} is an input of this step. Choose another name for the output.")


def _require_writable(out: Path) -> None:
    target = target_of(out)
    folder = target if target.is_dir() else next(parent for parent in target.parents if parent.exists())
    if not (folder.is_dir() and os.access(folder, os.W_OK)):
        raise InputError(f"{out} cannot be written, as {folder} is not a folder that you may write in.")

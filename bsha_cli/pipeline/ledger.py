"""What a config has written to its folder, so that outputs which it no longer asks for can go."""

import json
import os
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from bsha_cli.common.errors import InputError, some
from bsha_cli.formats import atomic_output, store
from bsha_cli.formats.folders import own_files, read_summary
from bsha_cli.formats.seals import checksum
from bsha_cli.jobs.provenance import record_of
from bsha_cli.pipeline.tasks import Task
from bsha_cli.runtime import log

_NAME = ".bsha-outputs.json"
_MAKE = "make study"


@dataclass(frozen=True)
class Ledger:
    """Of the outputs in `folder`, those of `owner`: a config's path from there, or Make. Others' are left alone."""

    folder: Path
    owner: str

    @classmethod
    def prepare(cls, folder: Path, config: Path | None, tasks: list[Task]) -> Self:
        """Clear the way for the `tasks`."""
        for number, task in enumerate(tasks):
            if task.out.is_file() and any(earlier.reads(task.out) for earlier in tasks[:number]):
                raise InputError(f"{task.out} is an input of this study, and {task.command} would replace it. Move it.")
        ledger = cls(folder, os.path.relpath(config.resolve(), folder.resolve()) if config else _MAKE)
        if not (folder / _NAME).exists():
            ledger._tell_of_strangers(tasks)
        ledger._clear_dropped(tasks)
        return ledger

    def _tell_of_strangers(self, tasks: list[Task]) -> None:
        """Maps with no record may be an earlier run's, or the user's own."""
        maps = {path.parent for path in self.folder.glob("maps/*/summary.json")} - {task.out for task in tasks}
        if maps:
            log.warning(f"This run does not write {some(sorted(maps))}, which may be out of date. They are left alone.")

    def _read(self) -> dict[str, dict[str, str]]:
        """For each owner, each output's mark. This owner takes over from a config that is gone, or renamed."""
        every: dict[str, dict[str, str]] = {}
        with suppress(OSError, ValueError):
            for owner, outputs in dict(json.loads((self.folder / _NAME).read_text("utf-8"))).items():
                there = owner == _MAKE or (self.folder / owner).exists()
                every.setdefault(owner if there else self.owner, {}).update(outputs)
        return every

    def _write(self, own: dict[str, str]) -> None:
        if (every := self._read()).get(self.owner, {}) != own:
            with atomic_output(self.folder / _NAME) as draft:
                draft.write_text(json.dumps(every | {self.owner: own}, indent=1, sort_keys=True), "utf-8")

    def _name(self, task: Task) -> str:
        return task.out.relative_to(self.folder).as_posix()

    def record(self, task: Task) -> None:
        """Once its output is current."""
        self._write(self._read().get(self.owner, {}) | {self._name(task): _mark(task.out)})

    def _clear_dropped(self, tasks: list[Task]) -> None:
        """Remove outputs that none of the `tasks` writes, unless they were changed or something still reads them."""
        every, planned = self._read(), set(map(self._name, tasks))
        own = every.pop(self.owner, {})
        for name, mark in own.items():
            path = self.folder / name
            wanted = name in planned or any(name in theirs for theirs in every.values()) or ".." in Path(name).parts
            if not wanted and path.exists() and _mark(path) == mark and not any(task.reads(path) for task in tasks):
                _remove(path)
        self._write({name: mark for name, mark in own.items() if name in planned})


def _mark(path: Path) -> str:
    """What changes if somebody else writes there."""
    if path.is_dir() or store.kind_of(path):
        return str(record_of(path).get("fingerprint"))
    return checksum(path) if path.exists() else ""


def _remove(path: Path) -> None:
    log.info(f"Removing {path}, which is no longer asked for.")
    if not path.is_dir():
        path.unlink()
        return
    for file, intact in own_files(path, read_summary(path)).items():
        if intact:
            file.unlink()
        else:
            log.warning(f"{file} is out of date, but has been edited, so it is kept.")
    for folder in (*sorted(filter(Path.is_dir, path.rglob("*")), reverse=True), path):
        with suppress(OSError):  # it holds the user's files
            folder.rmdir()

"""What a config has written to its folder, so that outputs which it no longer asks for can go."""

import json
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from bsha_cli.formats import store
from bsha_cli.formats.files import atomic_output
from bsha_cli.formats.folders import own_files, read_summary
from bsha_cli.formats.seals import checksum
from bsha_cli.pipeline.tasks import Task
from bsha_cli.progress import log
from bsha_cli.steps.provenance import record_of

_NAME = ".bsha-outputs.json"


@dataclass(frozen=True)
class Ledger:
    """Of the outputs in `folder`, those of the config or Makefile `owner`. Others' are never touched."""

    folder: Path
    owner: str

    def _read(self) -> dict[str, dict[str, str]]:
        """For each owner, each output's mark."""
        with suppress(OSError, ValueError):
            return dict(json.loads((self.folder / _NAME).read_text("utf-8")))
        return {}

    def _write(self, own: dict[str, str]) -> None:
        if (every := self._read()).get(self.owner, {}) != own:
            with atomic_output(self.folder / _NAME) as draft:
                draft.write_text(json.dumps(every | {self.owner: own}, indent=1, sort_keys=True), "utf-8")

    def _name(self, task: Task) -> str:
        return task.out.relative_to(self.folder).as_posix()

    def record(self, task: Task) -> None:
        """Once its output is current."""
        self._write(self._read().get(self.owner, {}) | {self._name(task): _mark(task.out)})

    def clear_dropped(self, tasks: list[Task]) -> None:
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

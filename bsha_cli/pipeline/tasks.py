"""One call of one step, as a value that can be checked, run here or sent to a cluster."""

import resource
import time
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self

from bsha_cli.declarations.commands import COMMANDS
from bsha_cli.declarations.settings import Runtime, Settings
from bsha_cli.runtime.progress import log


@dataclass(frozen=True)
class Task:
    command: str
    out: Path
    settings: Settings
    paths: Mapping[str, Any]
    runtime: Runtime

    def run(self) -> None:
        step = getattr(COMMANDS[self.command].step, self.command)
        log.debug(f"{self.command}: {vars(self.settings)}")
        start = time.monotonic()
        step(out=self.out, settings=self.settings, runtime=self.runtime, **self.paths)
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20
        log.debug(f"{self.command} took {time.monotonic() - start:.1f} s; the peak of memory is {peak:.2f} GB.")

    @property
    def uses_gpu(self) -> bool:
        return self.runtime.device == "cuda" and COMMANDS[self.command].uses_gpu

    def is_current(self) -> bool:
        from bsha_cli.jobs.provenance import is_current  # NumPy and h5py, which help does not need

        return is_current(self.command, self.out, self.settings, self.paths, self.runtime)

    def reads(self, output: Path) -> bool:
        """Whether an input is `output`, or lies in that folder."""
        inputs = (
            path for given in self.paths.values() for path in (given if isinstance(given, list | tuple) else [given])
        )
        return any(path.resolve().is_relative_to(output.resolve()) for path in inputs)

    def split(self, count: int) -> tuple[list[Self], Self]:
        """The tasks for `count` parts, and the task that joins them."""
        parts = [
            replace(
                self,
                out=self.out.with_suffix(f".part{index}of{count}.h5"),
                runtime=replace(self.runtime, part=f"{index}/{count}"),
            )
            for index in range(1, count + 1)
        ]
        return parts, replace(self, command="merge", settings=Settings(), paths={"parts": [part.out for part in parts]})

"""The memory and disk that a step needs and has. With more memory than it needs, a step takes larger blocks."""

from dataclasses import dataclass
from pathlib import Path

from bsha_cli.declarations.settings import Runtime
from bsha_cli.runtime import limits, thread_count

INTERPRETER = 250e6
SMALL = 50e6  # what that has room for


@dataclass
class Room:
    """`memory` and `disk` are the bytes that the step last said it needs."""

    command: str
    out: Path
    runtime: Runtime
    memory: float = INTERPRETER
    disk: float = 0.0

    def require(self, memory: float, disk: float, checkpoints: float = 0.0) -> None:
        """Refuse a step whose arrays, whole output and checkpoints, in bytes, would not fit."""
        self.memory, self.disk = INTERPRETER + memory, (disk + checkpoints) / self.runtime.share[1]
        self.check()

    def check(self) -> None:
        limits.require_room(self.command, self.out, self.memory, self.disk, self.runtime.memory)

    @property
    def spare(self) -> float:
        """Bytes beyond what the step cannot do without."""
        return limits.memory_at_hand(self.runtime.memory) - self.memory

    def threads_within(self, share: float) -> int:
        """For a `share` of the spare memory. What an analysis needs allows for two, and a third of it is each's."""
        return min(thread_count(), 2 + int(max(share * self.spare, 0) // ((self.memory - INTERPRETER) / 3)))

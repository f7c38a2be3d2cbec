"""Array types that every layer shares."""

from typing import Any, Protocol

from numpy.typing import NDArray

Array = NDArray[Any]


class Rows(Protocol):
    """A matrix that is read by slices, and so need not be in memory."""

    @property
    def shape(self) -> tuple[int, ...]: ...

    def __getitem__(self, key: Any, /) -> Array: ...


def blocks(stop: int, size: int, start: int = 0) -> list[slice]:
    """Consecutive slices of at most `size` that cover `start` to `stop`."""
    return [slice(first, min(first + size, stop)) for first in range(start, stop, size)]

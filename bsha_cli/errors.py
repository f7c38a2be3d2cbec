"""Faults that are the user's to mend. Any other exception is a bug and shows a traceback."""

from collections.abc import Iterable


class BshaError(Exception):
    """A fault whose message names the input, the cause and the remedy."""

    exit_code = 1


class InputError(BshaError):
    """The data cannot be used as they are."""


class UsageError(BshaError):
    """An option or a config entry is wrong."""

    exit_code = 2


def number_of(count: int, things: str) -> str:
    """Such as "1,200 voxels" or "1 voxel"."""
    one = {"people": "person", "vertices": "vertex", "families": "family"}.get(things, things.removesuffix("s"))
    return f"{count:,} {one if count == 1 else things}"


def some(names: Iterable[object], most: int = 5) -> str:
    """The first few of `names`, quoted, for a message."""
    listed = [repr(str(name)) for name in names]
    more = f" and {len(listed) - most:,} more" if len(listed) > most else ""
    return ", ".join(listed[:most]) + more

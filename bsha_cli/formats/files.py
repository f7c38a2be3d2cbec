"""Plain files: opening them with clear errors, patterns, and outputs that appear whole or not at all."""

import glob
import os
import re
import secrets
import shutil
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO, cast

from isal import igzip, isal_zlib

from bsha_cli.common.errors import InputError, UsageError

PathLike = str | os.PathLike[str]
SCRATCH = "bsha-objects-"  # starts the name of a folder of inputs that came from memory
_DAMAGED: tuple[Any, ...] = (EOFError, igzip.BadGzipFile, isal_zlib.error)


def names_of(paths: Iterable[Path]) -> list[str]:
    """For a report. What came from memory has no name."""
    return [path.name for path in paths if not path.parent.name.startswith(SCRATCH)]


def require_file(path: Path) -> Path:
    if not path.is_file():
        raise InputError(f"{path} {'is a folder, not a file' if path.is_dir() else 'does not exist'}.")
    return path


@contextmanager
def open_bytes(path: Path) -> Iterator[BinaryIO]:
    """Open a file that may be compressed. A stream's checksum is verified once it is read to its end."""
    opener: Any = igzip.open if path.suffix.lower() in (".gz", ".mgz") else open
    damaged = _DAMAGED
    if path.suffix == ".zst":
        import pyzstd

        opener, damaged = pyzstd.open, (EOFError, pyzstd.ZstdError)
    try:
        with opener(require_file(path), "rb") as stream:
            yield cast(BinaryIO, stream)
    except damaged as error:
        raise InputError(f"{path} is truncated or damaged ({error}). Copy or make it again.") from None


def with_suffix(prefix: Path, suffix: str) -> Path:
    """`prefix` with `suffix` added, whatever dots it has already."""
    return Path(f"{prefix}{suffix}")


def natural_order(text: object) -> list[int | str]:
    """A sort key that puts chr2 before chr10."""
    return [int(part) if part.isdecimal() else part for part in re.split(r"(\d+)", str(text))]


def match_pattern(pattern: str, *fields: str, greedy: bool = False) -> list[tuple[dict[str, str], Path]]:
    """The files that match `pattern`, with the text that stood for each `{field}`. `*` matches anything.

    A field takes as little text as it can or, if `greedy`, as much.
    """
    pieces = re.split("(" + "|".join([r"\*", *(rf"\{{{name}\}}" for name in fields)]) + ")", str(Path(pattern)))
    wildcard = expression = ""
    for place, piece in enumerate(pieces):
        name = piece.strip("{}")
        wildcard += "*" if place % 2 else glob.escape(piece)
        if not place % 2:
            expression += re.escape(piece)
        elif piece == "*":
            expression += "[^/]*"
        else:
            expression += f"(?P={name})" if f"<{name}>" in expression else f"(?P<{name}>[^/]+{'' if greedy else '?'})"
    paths = sorted(glob.glob(wildcard), key=natural_order)  # noqa: PTH207 (the pattern may be absolute)
    return [(found.groupdict(), Path(path)) for path in paths if (found := re.fullmatch(expression, path))]


def require_field(pattern: str, field: str, example: str) -> None:
    if f"{{{field}}}" not in pattern:
        raise UsageError(f"The pattern {pattern!r} needs {{{field}}} in it, as in {example!r}.")


def remove(path: Path) -> None:
    if path.is_dir():
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)


def target_of(out: Path) -> Path:
    """What is written for `out`: where it points, if it is a link."""
    return Path(os.path.realpath(out))


@contextmanager
def draft_of(out: Path) -> Iterator[Path]:
    """A hidden name beside `out`, cleared afterwards. Drafts that killed runs left behind are cleared first."""
    out.parent.mkdir(parents=True, exist_ok=True)
    for stale in out.parent.glob(f".{glob.escape(out.name)}.????????.draft"):
        remove(stale)
    draft = out.with_name(f".{out.name}.{secrets.token_hex(4)}.draft")
    try:
        yield draft
    finally:
        remove(draft)


def publish(draft: Path, out: Path) -> None:
    """Give a finished file its name, once it is safely on the disk."""
    with draft.open("rb") as file:
        os.fsync(file.fileno())
    draft.replace(out)


@contextmanager
def atomic_output(out: Path) -> Iterator[Path]:
    """A path to write to, which becomes `out` only if the block succeeds."""
    with draft_of(target_of(out)) as draft:
        yield draft
        publish(draft, target_of(out))

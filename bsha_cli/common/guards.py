"""Which files a step may replace. Everything here is asked before any work is done."""

import os
from collections.abc import Iterable
from pathlib import Path

from bsha_cli.common.errors import InputError


def refuse_input(out: Path, inputs: Iterable[Path]) -> None:
    """Not even --force replaces one of a step's inputs."""
    if out.is_file() and any(path.exists() and out.samefile(path) for path in inputs):
        raise InputError(f"{out} is an input of this step. Choose another name for the output.")


def require_replaceable(out: Path, allowed: bool) -> None:
    """Refuse a file that cannot be written, or that is there and may not be replaced."""
    if out.is_dir():
        raise InputError(f"{out} is a folder, and a file is to be written. Choose another name.")
    if out.exists() and not out.is_file():
        raise InputError(f"{out} is not a plain file. Choose another name.")
    if out.exists() and not allowed:
        raise InputError(f"{out} exists, and is not an earlier output of this command. Say --force to replace it.")
    require_writable(out)


def require_writable(out: Path) -> None:
    target = Path(os.path.realpath(out))
    folder = target if target.is_dir() else next(parent for parent in target.parents if parent.exists())
    if not (folder.is_dir() and os.access(folder, os.W_OK)):
        raise InputError(f"{out} cannot be written, as {folder} is not a folder that you may write in.")

"""`bsha info`: what one of our files holds."""

from pathlib import Path
from typing import Any

from bsha_cli.formats import PathLike, store


def info(file: PathLike) -> dict[str, Any]:
    """A file's kind and format version, its step's summary, and the history of the steps that led to it.

    Parameters
    ----------
    file : Any of bsha's HDF5 files.

    Examples
    --------
    >>> api.info("posterior.h5")
    """
    with store.Stored(Path(file), parts=True) as stored:
        return {
            "kind": stored.kind,
            "format_version": int(stored.file.attrs["format_version"]),
            **({"part": stored.about["part"]} if stored.about["part"] else {}),
            **stored.step.summary,
            **{name: getattr(stored.step, name) for name in ("settings", "losses", "cautions")},
            "history": stored.about["history"],
        }

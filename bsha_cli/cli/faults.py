"""Logging to stderr, and turning faults into one message and an exit code."""

import errno
import logging
import signal
import sys
from collections.abc import Iterator
from contextlib import contextmanager

from bsha_cli.common.errors import BshaError
from bsha_cli.runtime.progress import log, log_to_stderr

_INTERRUPTED = 130


@contextmanager
def reporting(quiet: bool, verbose: bool) -> Iterator[None]:
    # A scheduler's SIGTERM is treated as Ctrl-C, so that drafts are cleared.
    earlier = signal.signal(signal.SIGTERM, signal.default_int_handler)
    with log_to_stderr(logging.WARNING if quiet else logging.DEBUG if verbose else logging.INFO):
        try:
            yield
        except BshaError as error:
            log.error(str(error))
            sys.exit(error.exit_code)
        except OSError as error:
            full = error.errno in (errno.ENOSPC, errno.EDQUOT) or "No space left" in str(error)
            log.error(
                "The disk is full, so nothing was written. Make room, and run this again." if full else str(error)
            )
            sys.exit(1)
        except MemoryError:
            log.error("Memory ran out. Ask for more, or use fewer threads.")
            sys.exit(1)
        except KeyboardInterrupt:
            log.error("Interrupted. The same command goes on from its last checkpoint.")
            sys.exit(_INTERRUPTED)
        finally:
            signal.signal(signal.SIGTERM, earlier)

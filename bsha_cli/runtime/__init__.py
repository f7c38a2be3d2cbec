"""Threads, memory, devices and progress."""

from bsha_cli.runtime.parallel import cached, imap, pmap, stop_if_cancelled, thread_count, use_threads, wide_blas
from bsha_cli.runtime.progress import Checkpoints, Progress, log, track

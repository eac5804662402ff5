"""Ends an isolated process that a damaged file has sent into an endless loop, as HDF5's can."""

import os
import signal
from collections.abc import Iterator
from contextlib import contextmanager, suppress

SIGNAL = signal.SIGVTALRM


@contextmanager
def patience(path: str, seconds: float, bytes_per_second: float) -> Iterator[None]:
    """Counts processor time, so that waiting for a slow disk or a tape is never held against the file."""
    with suppress(OSError):
        seconds += os.path.getsize(path) / bytes_per_second
    signal.setitimer(signal.ITIMER_VIRTUAL, seconds)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_VIRTUAL, 0)

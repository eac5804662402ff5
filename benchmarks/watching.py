"""Ask Linux's inotify whether any process opens a chunk."""

import ctypes
import os
import struct
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

IN_OPEN = 0x20
EVENT = struct.Struct("iIII")  # watch, mask, cookie, length of the name that follows


@contextmanager
def opened_chunks(arrays: Iterable[Path]) -> Iterator[list[str]]:
    """Yield a list that, after the block, names the chunks opened in these Zarr v2 arrays (the first 16,000 or so)."""
    libc = ctypes.CDLL(None, use_errno=True)
    queue = libc.inotify_init1(os.O_NONBLOCK | os.O_CLOEXEC)
    names: list[str] = []
    try:
        for array in arrays:
            if libc.inotify_add_watch(queue, os.fsencode(array), IN_OPEN) < 0:
                raise OSError(ctypes.get_errno(), "cannot watch", str(array))
        yield names
        with suppress(BlockingIOError):
            while True:
                names += [name for name in _names(os.read(queue, 2**16)) if name[:1].isdigit()]
    finally:
        os.close(queue)


def _names(events: bytes) -> Iterator[str]:
    end = 0
    while end < len(events):
        start = end + EVENT.size
        end = start + EVENT.unpack_from(events, end)[-1]
        yield os.fsdecode(events[start:end].rstrip(b"\0"))

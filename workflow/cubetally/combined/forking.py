"""Makes a fork wait until no other thread is in the middle of a read.

The child has only the thread that forked. A lock that another thread held stays locked there for ever, be it
ours, HDF5's, or that of a module being imported.
"""

import os
import sys
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from importlib import import_module

LONGEST_WAIT = 30  # seconds, for a read that waits in turn for something that the forking thread holds


class _Gate:
    """A readers-writer lock, whose writer is a fork."""

    def __init__(self) -> None:
        self.expects_hdf5 = False
        self.reset()

    def reset(self) -> None:
        self._changed = threading.Condition()
        self._turnstile = threading.RLock()  # a waiting fork holds it, which keeps new readers out
        self._readers: list[int] = []  # threads; one that reads within a read is listed twice
        self._held = ExitStack()

    @contextmanager
    def reading(self) -> Iterator[None]:
        """Marks a read, which a fork in another thread waits for. It may be nested."""
        thread = threading.get_ident()
        with ExitStack() as entering:
            if thread not in self._readers:
                entering.enter_context(self._turnstile)
            with self._changed:
                self._readers.append(thread)
        try:
            yield
        finally:
            with self._changed:
                if thread in self._readers:  # not in a child that was forked from within the read
                    self._readers.remove(thread)
                self._changed.notify_all()

    def close(self) -> None:
        self._turnstile.acquire()
        with self._changed:
            self._changed.wait_for(lambda: set(self._readers) <= {threading.get_ident()}, LONGEST_WAIT)
        if self.expects_hdf5 and (lock := _xarrays_lock()) and lock.acquire(timeout=LONGEST_WAIT):
            self._held.callback(lock.release)

    def open(self) -> None:
        self._held.close()
        self._turnstile.release()

    def open_in_child(self) -> None:
        self._held.close()
        self.reset()


# These take their own locks before a fork, and a read may need those to end. The hook registered last runs first.
for _module in ("logging", "concurrent.futures.thread", "cubetally.io.netcdf.netcdf4"):
    import_module(_module)
_GATE = _Gate()
os.register_at_fork(before=_GATE.close, after_in_parent=_GATE.open, after_in_child=_GATE.open_in_child)
reading = _GATE.reading
_SHARING = threading.local()


def expect_hdf5() -> None:
    """Makes forks also wait for xarray's reads of HDF5, because a child may go on to read netCDF-4."""
    _GATE.expects_hdf5 = True


@contextmanager
def sharing_hdf5() -> Iterator[None]:
    """Holds xarray's HDF5 lock. HDF5 allows one thread at a time, and xarray's threads do not take our own lock.

    It may be nested.
    """
    if getattr(_SHARING, "is_held", False):
        yield
        return
    with _xarrays_lock() or ExitStack():
        _SHARING.is_held = True
        try:
            yield
        finally:
            _SHARING.is_held = False


def _xarrays_lock() -> "threading.Lock | None":
    locks = sys.modules.get("xarray.backends.locks")
    return getattr(locks, "HDF5_LOCK", None)

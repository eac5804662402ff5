"""Opens and closes netCDF-4 files in the ways that the native libraries survive."""

import os
import re
import threading
import warnings
import weakref
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from typing import Any, BinaryIO

from cubetally.io.faults import blaming

LOCK = threading.RLock()  # netCDF-C is not safe from several threads, even for different files
os.register_at_fork(before=LOCK.acquire, after_in_parent=LOCK.release, after_in_child=LOCK.release)

CHUNK_CACHE = 2**20  # each variable that was read keeps this much until the file closes
SKIPPED = re.compile(r"variable '(.*)' has unsupported")
PLAIN_NAME = re.compile(r"[ -\[\]-~]*")  # the library turns backslashes into slashes, and needs valid UTF-8


@dataclass
class _Shared:
    dataset: Any
    skipped: list[str]
    users: int = 0


# HDF5 crashes on strings once a file has been open twice at a time, so each is opened once.
_OPEN: dict[tuple[int, ...], _Shared] = {}


class Handle:
    """Owns `file`. It closes under the lock also when it is merely dropped."""

    def __init__(self, path: str, file: BinaryIO) -> None:
        self.path, self.file = path, file
        self._hdf5: Any = None
        status = os.fstat(file.fileno())
        identity = (status.st_dev, status.st_ino, status.st_size, status.st_mtime_ns)
        with LOCK:
            shared = _OPEN[identity] = _OPEN.get(identity) or _open(path, file)
            shared.users += 1
        self.dataset, self.skipped = shared.dataset, shared.skipped
        self._closing = ExitStack()
        self._closing.enter_context(file)
        self._closing.callback(_leave, identity)
        self.close = weakref.finalize(self, _close, self._closing)

    @contextmanager
    def reading(self, part: str) -> Iterator[None]:
        with LOCK:
            if not self.close.alive:  # the library would read whichever file has its number now
                raise ValueError(f"{self.path} is closed")
            with blaming(self.path, part):
                yield

    def hdf5(self) -> Any:
        """The file in h5py, for use while `reading`: both libraries may be linked to one HDF5."""
        import h5py

        if self._hdf5 is None:
            self._hdf5 = self._closing.enter_context(h5py.File(self.file, "r"))
        return self._hdf5


def _open(path: str, file: BinaryIO) -> _Shared:
    os.environ.setdefault("HDF5_USE_FILE_LOCKING", "FALSE")  # NFS may have no locks. HDF5 reads this as it loads
    import netCDF4

    name = os.path.join(os.getcwd(), path)  # a relative one may pass for an address
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        usual = netCDF4.get_chunk_cache()
        netCDF4.set_chunk_cache(CHUNK_CACHE)
        try:
            dataset = netCDF4.Dataset(name if PLAIN_NAME.fullmatch(name) else f"/dev/fd/{file.fileno()}")
        finally:
            netCDF4.set_chunk_cache(*usual)
    dataset.set_auto_maskandscale(False)
    dataset.set_auto_chartostring(False)
    return _Shared(dataset, [found[1] for warning in caught if (found := SKIPPED.search(str(warning.message)))])


def _leave(identity: tuple[int, ...]) -> None:
    _OPEN[identity].users -= 1
    if not _OPEN[identity].users:
        _OPEN.pop(identity).dataset.close()


def _close(closing: ExitStack) -> None:
    with LOCK, suppress(OSError, RuntimeError):  # nothing was written, so nothing is lost
        closing.close()

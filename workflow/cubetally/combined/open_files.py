"""Opens a dataset's files on demand, and keeps a bounded number open in each process."""

import os
import threading
import weakref
from collections import OrderedDict
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass
from typing import Any, NamedTuple

from cubetally.cf.dataset import Dataset, Variable
from cubetally.cf.doubts import warn_or_stop
from cubetally.cf.opening import decode_source
from cubetally.combined import forking
from cubetally.config.specs import Reading
from cubetally.config.urls import is_url
from cubetally.errors import UserError, warn
from cubetally.expressions.values import Values
from cubetally.io.bytestores.registry import store_of
from cubetally.io.opening import open_source
from cubetally.io.source import Box, Source
from cubetally.io.zarr.store_manifest import MANIFEST
from cubetally.system.threads import WAITING_THREADS, map_ahead

MOST_OPEN = 32  # a netCDF file takes two descriptors; a Zarr store takes none


class Location(NamedTuple):
    """Where a file is read from, and its version when the dataset was opened. The version is empty if it is absent."""

    path: str
    is_store: bool
    version: tuple[int | str, ...]


def locate(path: str) -> Location:
    """The location of a file or store as it is now."""
    if is_url(path):
        found = store_of(path).find(path)
        return Location(path, bool(found and found.is_folder), tuple(found.info or ["store"]) if found else ())
    return Location(path, os.path.isdir(path), _version(path))


def locate_all(paths: Sequence[str]) -> list[Location]:
    """`locate` for each path; side by side if there are URLs."""
    return list(map_ahead(locate, paths, WAITING_THREADS if any(map(is_url, paths)) else 1))


def _current_version(path: str) -> tuple[int | str, ...]:
    return locate(path).version if is_url(path) else _version(path)


def _version(path: str) -> tuple[int, ...]:
    """A value that changes when the file is replaced. A Zarr input may grow, as that moves none of its cells."""
    try:
        if os.path.isdir(path) and not os.path.exists(f"{path}/{MANIFEST}"):
            return (os.stat(path).st_ino,)
        status = os.stat(f"{path}/{MANIFEST}" if os.path.isdir(path) else path)
    except OSError:
        return ()
    return status.st_size, status.st_mtime_ns


@dataclass
class _OpenFile:
    source: Source
    ds: Dataset
    users: int = 0


class OpenFiles:
    """Reads files by their numbers. It is thread-safe, and a pickled or forked copy opens the files for itself."""

    def __init__(self, locations: Sequence[Location], reading: Reading) -> None:
        self.locations, self._reading = locations, reading
        self._lock, self._process = threading.Lock(), os.getpid()
        self._open: OrderedDict[int, _OpenFile] = OrderedDict()
        self._reported: set[tuple[str, str]] = set()  # kinds of doubts, and their variables
        weakref.finalize(self, _close_idle, self._open, 0)
        if not all(location.is_store for location in locations):
            forking.expect_hdf5()

    def __reduce__(self) -> tuple[Any, ...]:
        return OpenFiles, (self.locations, self._reading)

    def read(self, at: int, name: str, box: Box | None = None) -> Values:
        """The decoded values of a file's variable, or of a box of it. The caller may write to them."""
        with self.opened(at) as (_, ds):
            return self.values_of(ds.variables[name], box)

    def values_of(self, variable: Variable, box: Box | None) -> Values:
        """As `read`, for a variable of open files. Warns of each doubt, for the first file that shows it."""
        values = variable.read(box)
        doubts = [doubt for doubt in variable.doubts() if (doubt.kind, doubt.variable) not in self._reported]
        for warning in warn_or_stop(doubts) if doubts else ():
            warn(warning)
        self._reported.update((doubt.kind, doubt.variable) for doubt in doubts)
        return values if variable.stored else values.rearranged(lambda array: array.copy())

    @contextmanager
    def opened(self, at: int) -> Iterator[tuple[Source, Dataset]]:
        """A file, as stored and as decoded, which stays open within the block. One that has changed is refused."""
        location = self.locations[at]
        with forking.reading(), self._guard(location.is_store):
            # A remote file that is open notices a change by itself, without a further request.
            is_watched = is_url(location.path) and at in self._open and self._process == os.getpid()
            if not is_watched and _current_version(location.path) != location.version:
                raise UserError(f"{location.path} has changed or gone since the dataset was opened. Open it again.")
            entry = self._borrow(at)
            try:
                yield entry.source, entry.ds
            finally:
                with self._lock:
                    entry.users -= 1
                    # Closing a netCDF file takes the guard, which the reader of a store does not hold.
                    _close_idle(self._open, MOST_OPEN, stores_only=location.is_store)

    def close(self) -> None:
        """Closes the files that are not in use. They are opened again when they are next read."""
        with forking.reading(), self._guard(all(location.is_store for location in self.locations)), self._lock:
            _close_idle(self._open, 0)

    def _guard(self, is_store: bool) -> AbstractContextManager[None]:
        return nullcontext() if is_store else forking.sharing_hdf5()

    def _borrow(self, at: int) -> _OpenFile:
        with self._lock:
            if self._process != os.getpid():  # inherited descriptors share their position with the parent's
                self._process = os.getpid()
                _close_idle(self._open, 0)
            if at not in self._open:
                source = open_source(self.locations[at].path)
                try:
                    self._open[at] = _OpenFile(source, decode_source(source, self._reading))
                except BaseException:
                    source.close()
                    raise
            self._open.move_to_end(at)
            self._open[at].users += 1
            return self._open[at]


def _close_idle(entries: OrderedDict[int, _OpenFile], keep: int, stores_only: bool = False) -> None:
    """Closes the least recently used files that nobody is reading, until `keep` are left."""
    if len(entries) > keep:
        idle = [at for at, entry in entries.items() if not entry.users and not (stores_only and entry.source.release)]
        for at in idle[: len(entries) - keep]:
            entries.pop(at).source.close()

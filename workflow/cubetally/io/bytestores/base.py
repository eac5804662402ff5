"""What a reader may ask of the place where its bytes lie.

A path is a local path or a public URL. A file that is not there raises FileNotFoundError. A failure of the network
raises a UserError, so that it is never taken for damage.
"""

import io
import os
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple, Self, TypeVar

from cubetally.errors import UserError
from cubetally.io.bytestores.prefetching import Prefetch, Range
from cubetally.io.faults import Damaged

Result = TypeVar("Result")
StrPath = str | os.PathLike[str]
ZARR_MARKERS = ("zarr.json", ".zgroup", ".zarray", ".zmetadata")


class Info(NamedTuple):
    """A file's size, and a text that changes whenever the file does, such as its ETag."""

    size: int
    version: str


class Entry(NamedTuple):
    """A file or folder in a listing."""

    name: str
    is_folder: bool
    info: Info | None = None  # if the listing gives it at no cost


class CannotList(UserError):
    """The server has no listing of a folder, or will not show it. Its files may still be read by name."""


class ByteFile(ABC):
    """One open file. Reads are safe from several threads."""

    name: str  # the path that the user knows
    size: int
    version = ""  # changes whenever the file does. Empty if that cannot be known
    is_remote = False  # each read waits for the network, so `prefetch` pays

    @abstractmethod
    def get_range(self, offset: int, size: int) -> bytes:
        """The `size` bytes at `offset`; fewer only at the end of the file."""

    def get_exactly(self, offset: int, size: int) -> bytes:
        """As `get_range`, but raises Damaged if the file ends too soon."""
        if len(content := self.get_range(offset, size)) < size:
            raise Damaged(f"truncated: it has {len(content):,} of {size:,} bytes")
        return content

    def prefetch(self, ranges: Iterable[Range]) -> Prefetch:
        """Begins to fetch ranges that `get_range` will be asked for, each as it is given here."""
        return Prefetch()

    def stream(self) -> io.RawIOBase:
        """The file as a file object with a position of its own, for libraries. Closing it leaves the file open."""
        return _Stream(self)

    def close(self) -> None:  # noqa: B027
        """Frees what the file holds."""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


class ByteStore(ABC):
    """A tree of files."""

    is_remote = False

    @abstractmethod
    def open(self, path: str) -> ByteFile:
        """The file at `path`, as it is now. Raises IsADirectoryError for a folder."""

    def open_file(self, path: str) -> ByteFile:
        """As `open`, for a path that is known to be no folder."""
        return self.open(path)

    @abstractmethod
    def info(self, path: str) -> Info | None:
        """The size and version of the file at `path`. None for a folder, and if nothing is there."""

    @abstractmethod
    def list(self, folder: str, prefix: str = "") -> Iterator[Entry]:
        """What lies directly in a folder and has a name that begins with `prefix`, in any order."""

    @abstractmethod
    def is_folder(self, path: str) -> bool:
        """Whether `path` is a folder."""

    def find(self, path: str) -> Entry | None:
        """The file or folder at `path`, if there is one."""
        info = self.info(path)
        return Entry(path, info is None, info) if info or self.is_folder(path) else None

    def walk(self, folder: str) -> Iterator[Entry]:
        """Every file below a folder, named by its path from there, if the store can list them all at once."""
        raise CannotList(f"cannot list all that is below {folder}.")

    def get(self, path: str) -> bytes:
        """All of the file at `path`."""
        with self.open(path) as file:
            return file.get_exactly(0, file.size)

    def prefetch(self, paths: Iterable[str], size: int) -> Prefetch:
        """Begins to fetch files that `get` will be asked for. Each is taken to have at most `size` bytes."""
        return Prefetch()

    def map(self, function: Callable[[str], Result], paths: Iterable[str]) -> Iterator[Result]:
        """Like `map`, but side by side where that pays. `function` may use `info`, `get`, `list` and `open_file`."""
        return map(function, paths)


class _Stream(io.RawIOBase):
    def __init__(self, file: ByteFile) -> None:
        self._file, self._at = file, 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self._at = offset + (0, self._at, self._file.size)[whence]
        return self._at

    def readinto(self, buffer: Any) -> int:
        target = memoryview(buffer).cast("B")
        content = self._file.get_range(self._at, len(target))
        target[: len(content)] = content
        self._at += len(content)
        return len(content)

"""The files of a mounted disk."""

import io
import os
import resource
import stat
import weakref
from collections.abc import Iterator
from contextlib import suppress

from cubetally.errors import BadFile
from cubetally.io.bytestores.base import ByteFile, ByteStore, Entry, Info
from cubetally.io.faults import Damaged


class LocalFile(ByteFile):
    """An open file of a disk, which it takes over. `path` is where a library can open it too, if anywhere."""

    def __init__(self, name: str, file: io.FileIO, path: str | None = None) -> None:
        self.name, self.file, self.path = name, file, path
        self.size, version = info_of(os.fstat(file.fileno()))
        self.version = version if path else ""
        self._close = weakref.finalize(self, file.close)  # an attached file stays open until its cache drops it

    def get_range(self, offset: int, size: int) -> bytes:
        return _read(self.file.fileno(), offset, size)

    def close(self) -> None:
        self._close()


class LocalStore(ByteStore):
    """The mounted disks."""

    def open(self, path: str) -> LocalFile:
        mode = os.stat(path).st_mode
        if not stat.S_ISREG(mode) and not stat.S_ISDIR(mode):  # opening a pipe would wait for ever
            raise BadFile(path, "not a regular file")
        return LocalFile(path, open(path, "rb", buffering=0), path)

    def get(self, path: str) -> bytes:
        descriptor = os.open(path, os.O_RDONLY)  # with no file object, as this is done for each chunk of a Zarr store
        try:
            size = os.lseek(descriptor, 0, os.SEEK_END)
            if len(content := _read(descriptor, 0, size)) < size:
                raise Damaged(f"truncated: it has {len(content):,} of {size:,} bytes")
            return content
        finally:
            os.close(descriptor)

    def info(self, path: str) -> Info | None:
        try:
            status = os.stat(path)
        except OSError:
            return None
        return None if stat.S_ISDIR(status.st_mode) else info_of(status)

    def list(self, folder: str, prefix: str = "") -> Iterator[Entry]:
        with os.scandir(folder) as entries:
            yield from (Entry(entry.name, entry.is_dir()) for entry in entries if entry.name.startswith(prefix))

    def is_folder(self, path: str) -> bool:
        return os.path.isdir(path)


def info_of(status: os.stat_result) -> Info:
    """The change time gives away a replacement that kept the size and the modification time."""
    return Info(status.st_size, f"{status.st_mtime_ns} {status.st_ctime_ns}")


def will_need(path: str) -> None:
    """Has the system begin to load a file into its cache, where it can. Any error is left to the read that follows."""
    if hasattr(os, "posix_fadvise"):
        with suppress(OSError):
            descriptor = os.open(path, os.O_RDONLY | os.O_NONBLOCK)
            try:
                os.posix_fadvise(descriptor, 0, 0, os.POSIX_FADV_WILLNEED)
            finally:
                os.close(descriptor)


def disk_reads() -> int:
    """A count that rises whenever this process reads what the system's cache does not hold."""
    return resource.getrusage(resource.RUSAGE_SELF).ru_inblock


def _read(descriptor: int, offset: int, size: int) -> bytes:
    content = os.pread(descriptor, size, offset)
    while len(content) < size and (more := os.pread(descriptor, size - len(content), offset + len(content))):
        content += more
    return content


LOCAL = LocalStore()

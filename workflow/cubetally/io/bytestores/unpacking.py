"""Unpacks a compressed file into scratch. The copy has no name, so not even a killed process leaves it behind."""

import bz2
import gzip
import io
import lzma
import os
import tempfile
import weakref
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import Any

from cubetally import limits
from cubetally.errors import BadFile, UserError
from cubetally.io.bytestores.base import ByteFile
from cubetally.io.bytestores.local import LocalFile
from cubetally.io.bytestores.prefetching import LONGEST_REQUEST, Prefetch, Range
from cubetally.system.isolation import extend_time_limit

DECOMPRESSORS: dict[bytes, Callable[[Any], Any]] = {b"\x1f": gzip.open, b"B": bz2.open, b"\xfd": lzma.open}
PIECE_BYTES = 2**20
PIECE_SECONDS = 1  # far more than bzip2 takes


class Window(ByteFile):
    """A range of a file as a file of its own. Closing it leaves that file open."""

    def __init__(self, name: str, file: ByteFile, start: int, size: int) -> None:
        self.name, self.size, self.is_remote = name, size, file.is_remote
        self._file, self._start, self.version = file, start, file.version

    def get_range(self, offset: int, size: int) -> bytes:
        return self._file.get_range(*self._outer(offset, size))

    def prefetch(self, ranges: Iterable[Range]) -> Prefetch:
        return self._file.prefetch(self._outer(*span) for span in ranges)

    def _outer(self, offset: int, size: int) -> Range:
        return self._start + offset, max(min(size, self.size - offset), 0)


def decompressing(file: ByteFile, buffer_bytes: int = LONGEST_REQUEST) -> io.BufferedIOBase:
    """The content of a file that is compressed with gzip, bzip2 or xz, as a stream."""
    return DECOMPRESSORS[file.get_range(0, 1)](io.BufferedReader(file.stream(), buffer_bytes))


def check_expansion(path: str, packed: int, unpacked: int) -> None:
    """Raises BadFile if `packed` bytes of the file at `path` grow by more than the limit."""
    if unpacked > (most := max(packed * limits.EXPANSION, limits.ALWAYS_UNPACKED_BYTES)):
        raise BadFile(
            path,
            f"it unpacks to over {most:,} bytes, and the limit is {limits.EXPANSION} times its size, or "
            f"{limits.ALWAYS_UNPACKED_BYTES:,} bytes if that is more; if you trust it, unpack it yourself",
        )


def unpacked(packed: ByteFile, content: io.BufferedIOBase) -> Window:
    """A copy of `content`, which comes out of `packed`. Its disk space is freed when nothing refers to it."""
    with _writing(packed.name):
        scratch = tempfile.TemporaryFile(buffering=0)  # noqa: SIM115
    with scratch:
        size = 0
        while piece := memoryview(content.read(PIECE_BYTES)):
            check_expansion(packed.name, packed.size, size := size + len(piece))
            with _writing(packed.name):
                while piece:
                    piece = piece[scratch.write(piece) :]
            extend_time_limit(PIECE_SECONDS)
        copy = LocalFile(packed.name, io.FileIO(os.dup(scratch.fileno())))
    window = Window(packed.name, copy, 0, size)
    window.version = packed.version
    weakref.finalize(window, copy.close)
    return window


@contextmanager
def _writing(path: str) -> Iterator[None]:
    """Keeps a fault of the scratch folder from being blamed on the file."""
    try:
        yield
    except OSError as error:
        raise UserError(
            f"cannot unpack {path} into {tempfile.tempdir or 'a temporary folder'}: {error.strerror}. Set `scratch` or "
            "TMPDIR to a folder with room."
        ) from None

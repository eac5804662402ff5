"""A shard: some chunks of a cube in one file, so that several jobs can write a cube at once.

Layout: a mark, the compressed arrays, the index, and the index's length and checksum. The index has each array's
place, type, shape and checksum. An array of a few bytes stands in the index itself.
"""

import os
import struct
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
from xxhash import xxh3_64_intdigest

from cubetally.expressions.values import Values
from cubetally.io import compressors
from cubetally.io.source import Shape
from cubetally.system import serialization
from cubetally.system.atomic import published, remove
from cubetally.system.checksummed import DamagedFile

MARK = b"cubetally shard 1"
TRAILER = struct.Struct("<2Q")  # the index's length and checksum
INLINE_BYTES = 64

Entry = list[Any]  # an array: its type, its shape, and its bytes or else their offset, length and checksum
Entries = dict[str, tuple[Entry, Entry | None]]  # the data and the mask of a chunk's arrays, by name


def write_shard(path: Path, chunks: Iterable[tuple[Mapping[str, Values], Any]]) -> None:
    """Writes chunks as they come, whole or not at all. Each comes with notes, which the index keeps."""
    with published(path) as draft, draft.open("wb") as file:
        file.write(MARK)
        index = []
        for arrays, notes in chunks:
            entries = {
                name: (_append(file, values.data), None if values.mask is None else _append(file, values.mask))
                for name, values in arrays.items()
            }
            index.append((entries, serialization.dumps(notes)))  # apart, so that the arrays outlive their type
        content = serialization.dumps(index)
        file.write(content + TRAILER.pack(len(content), xxh3_64_intdigest(content)))


def _append(file: BinaryIO, array: np.ndarray) -> Entry:
    if array.nbytes <= INLINE_BYTES:
        return [array.dtype.str, array.shape, array.tobytes()]
    from cubetally.io.zarr.store_layout import FAST

    content, offset = FAST.encode(np.ascontiguousarray(array)), file.tell()
    file.write(content)
    return [array.dtype.str, array.shape, (offset, len(content), xxh3_64_intdigest(content))]


def read_index(path: Path) -> list[tuple[Entries, bytes]] | None:
    """Each chunk's entries and serialized notes. None for a shard that is gone, damaged or of another format."""
    try:
        with path.open("rb") as file:
            end = os.fstat(file.fileno()).st_size - TRAILER.size
            if file.read(len(MARK)) != MARK or end < len(MARK):
                return None
            length, checksum = TRAILER.unpack(os.pread(file.fileno(), TRAILER.size, end))
            content = os.pread(file.fileno(), length, end - length) if length <= end else b""
    except (FileNotFoundError, NotADirectoryError):
        return None
    return serialization.loads(content) if xxh3_64_intdigest(content) == checksum else None


def is_whole(path: Path, with_arrays: bool = True) -> bool:
    """Whether a shard's index has its checksum, and `with_arrays`, whether its arrays have theirs."""
    if (index := read_index(path)) is None:
        return False
    try:
        for entries, _ in index if with_arrays else ():
            for piece in pieces_of(path, entries).values():
                piece.check()
    except DamagedShard:
        return False
    return True


class DamagedShard(DamagedFile):
    """A shard is gone, or no longer holds what was written."""

    def __str__(self) -> str:
        return f"{self.path} is gone or damaged. Delete it and run again, and that part of its table is made anew."


@dataclass(frozen=True)
class PieceOnDisk:
    """One array of one chunk in a shard. Its checksum is checked whenever it is read."""

    path: Path
    data: Entry
    mask: Entry | None

    @property
    def dtype(self) -> np.dtype:
        return np.dtype(self.data[0])

    def load(self) -> Values:
        return Values(self._array(self.data), self.mask and self._array(self.mask))  # type: ignore[arg-type]

    def compressed(self, shape: Shape, dtype: np.dtype) -> bytes | None:
        is_ready = self.mask is None and (self.dtype, self.data[1]) == (dtype, shape)
        return self._content(*self.data[2]) if is_ready and isinstance(self.data[2], tuple) else None

    def check(self) -> None:
        """Raises DamagedShard unless the stored bytes have their checksums."""
        for entry in (self.data, self.mask):
            if entry and isinstance(entry[2], tuple):
                self._content(*entry[2])

    def _array(self, entry: Entry) -> np.ndarray:
        dtype, shape, place = entry
        if not isinstance(place, tuple):
            return np.frombuffer(place, dtype).reshape(shape)
        out = np.empty(shape, dtype)
        compressors.blosc_decode(self._content(*place), out.reshape(-1).view(np.uint8))
        return out

    def _content(self, offset: int, length: int, checksum: int) -> bytes:
        try:
            with self.path.open("rb", buffering=0) as file:
                content = os.pread(file.fileno(), length, offset)
        except FileNotFoundError:
            raise DamagedShard(self.path) from None
        if xxh3_64_intdigest(content) != checksum:
            raise DamagedShard(self.path)
        return content


def pieces_of(path: Path, entries: Entries) -> dict[str, PieceOnDisk]:
    """The arrays of one chunk of the shard at `path`, by name."""
    return {name: PieceOnDisk(path, *entry) for name, entry in entries.items()}


def remove_others(folder: Path, kept: Iterable[str]) -> None:
    """Removes the shards in `folder` but for those with these names."""
    for path in set(folder.glob("[!.]*")) - {folder / name for name in kept}:
        remove(path)
    with suppress(OSError):  # unless it holds some
        folder.rmdir()

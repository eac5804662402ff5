"""A job's partials, in one file, because clusters ration inodes.

Layout: a mark, the pieces (each aligned), the index, and the index's offset, length and checksum.
A part is what one unit of work gave one table. The index lists each part's pieces under the part's key.
"""

import mmap
import os
import struct
from collections.abc import Iterable
from pathlib import Path
from typing import Any, NamedTuple

from xxhash import xxh3_64

from cubetally.errors import UserError
from cubetally.pipeline.paths import OutputPaths, names_in
from cubetally.system import serialization
from cubetally.system.atomic import remove

MARK = b"cubetally pack 2"
TRAILER = struct.Struct("<3Q")  # the index's Extent
MAPPED_FROM = 2**20  # bytes


class Extent(NamedTuple):
    offset: int
    length: int
    checksum: int


class PackEntry(NamedTuple):
    extents: list[Extent]
    seen: list[str]  # variables with a selected cell
    valid: list[str]  # those with one that is not missing


def start_pack(path: Path) -> None:
    path.write_bytes(MARK)


def append(path: Path, chunks: Iterable[bytes | memoryview]) -> Extent:
    hashed = xxh3_64()
    with path.open("ab") as file:
        file.write(bytes(-file.tell() % serialization.ALIGNMENT))
        offset = file.tell()
        for chunk in chunks:
            hashed.update(chunk)
            file.write(chunk)
        return Extent(offset, file.tell() - offset, hashed.intdigest())


def finish_pack(path: Path, index: dict[str, Any]) -> None:
    extent = append(path, serialization.pieces(index))
    with path.open("ab") as file:
        file.write(TRAILER.pack(*extent))


def read_index(path: Path) -> dict[str, Any]:
    """Plain entries by key. Empty for a pack that is gone, damaged or of another format: its parts are made again."""
    try:
        with path.open("rb") as file:
            end = os.fstat(file.fileno()).st_size - TRAILER.size
            if file.read(len(MARK)) != MARK or end < len(MARK):
                return {}
            offset, length, checksum = TRAILER.unpack(os.pread(file.fileno(), TRAILER.size, end))
            if offset + length != end:
                return {}
            file.seek(offset)
            index = file.read(length)
    except FileNotFoundError:
        return {}
    return serialization.loads(index) if xxh3_64(index).intdigest() == checksum else {}


def entry_of(plain: Any) -> PackEntry:
    extents, seen, valid = plain
    return PackEntry([Extent(*extent) for extent in extents], seen, valid)


def packs_by_key(paths: OutputPaths) -> dict[str, str]:
    return {key: job for job in names_in(paths.packs) for key in read_index(paths.pack(job))}


def read_extent(path: Path, extent: Extent) -> Any:
    """A large piece is mapped, so that only the rows in use take memory."""
    with path.open("rb", buffering=0) as file:
        if extent.length < MAPPED_FROM:
            return os.pread(file.fileno(), extent.length, extent.offset)
        slack = extent.offset % mmap.ALLOCATIONGRANULARITY
        mapped = mmap.mmap(file.fileno(), extent.length + slack, access=mmap.ACCESS_READ, offset=extent.offset - slack)
        return memoryview(mapped)[slack:]


def require_whole(path: Path, extent: Extent) -> None:
    hashed = xxh3_64()
    with path.open("rb", buffering=0) as file:
        for at in range(0, extent.length, MAPPED_FROM):
            hashed.update(os.pread(file.fileno(), min(MAPPED_FROM, extent.length - at), extent.offset + at))
    if hashed.intdigest() != extent.checksum:
        remove(path)
        raise UserError(f"{path} was damaged, and is now removed. Run again to compute its part anew.")

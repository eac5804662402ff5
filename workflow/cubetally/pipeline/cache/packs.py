"""A job's partials, in one file, because clusters ration inodes.

Layout: a mark, the pieces (each aligned), the index, and the index's offset in 8 bytes.
A part is what one unit of work gave one table. The index lists each part's pieces under the part's key.
"""

import mmap
import os
from collections.abc import Iterable
from pathlib import Path
from typing import Any, NamedTuple

import msgpack
from xxhash import xxh3_64

from cubetally.errors import UserError
from cubetally.pipeline.paths import OutputPaths, names_in
from cubetally.system import serialization
from cubetally.system.atomic import remove

MARK = b"cubetally pack 1"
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
    with path.open("ab") as file:
        offset = file.tell()
        file.write(msgpack.packb(index) + offset.to_bytes(8, "little"))


def read_index(path: Path) -> dict[str, Any]:
    """Plain entries by key. Empty for a pack that is gone, torn or of another format: its parts are made again."""
    try:
        with path.open("rb") as file:
            if file.read(len(MARK)) != MARK:
                return {}
            end = file.seek(-8, os.SEEK_END)
            offset = file.seek(min(int.from_bytes(file.read(8), "little"), end))
            index = msgpack.unpackb(file.read(end - offset))
    except (FileNotFoundError, ValueError):
        return {}
    return index if isinstance(index, dict) else {}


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

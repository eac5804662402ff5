"""A pack: all the partials of one job in one file, because clusters ration inodes.

Layout: a mark, the pieces (each aligned), the index, and the index's offset, length and checksum.
The index lists each partial's pieces under the partial's key.
"""

import mmap
import os
import struct
from collections.abc import Iterable
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from xxhash import xxh3_64

from cubetally.errors import UserError
from cubetally.pipeline.paths import OutputPaths, names_in
from cubetally.system import serialization
from cubetally.system.atomic import remove

if TYPE_CHECKING:  # a reduce job's parent process writes the index without loading the engine
    from cubetally.cf.doubts import Doubt
    from cubetally.engine.partial import Partial
    from cubetally.engine.reduce.reduction import Reduction

MARK = b"cubetally pack 3"
TRAILER = struct.Struct("<3Q")  # the index's Extent
MAPPED_FROM = 2**20  # bytes


class Extent(NamedTuple):
    """The bytes of one piece in a pack."""

    offset: int
    length: int
    checksum: int


class PackEntry(NamedTuple):
    """One partial in a pack's index."""

    extents: list[Extent]
    seen: list[str]  # variables with a selected cell
    valid: list[str]  # those with one that is not missing
    doubts: list["Doubt"]  # that the values gave rise to


def start_pack(path: Path) -> None:
    """Creates an empty pack."""
    path.write_bytes(MARK)


def append(path: Path, chunks: Iterable[bytes | memoryview]) -> Extent:
    """Adds one piece to an unfinished pack."""
    hashed = xxh3_64()
    with path.open("ab") as file:
        file.write(bytes(-file.tell() % serialization.ALIGNMENT))
        offset = file.tell()
        for chunk in chunks:
            hashed.update(chunk)
            file.write(chunk)
        return Extent(offset, file.tell() - offset, hashed.intdigest())


def finish_pack(path: Path, index: dict[str, Any]) -> None:
    """Ends a pack with its index."""
    extent = append(path, serialization.pieces(index))
    with path.open("ab") as file:
        file.write(TRAILER.pack(*extent))


def read_index(path: Path) -> dict[str, Any]:
    """Plain entries by key. Empty for a pack that is gone, damaged or of another format, so that it is made again."""
    return _whole_index(path) or {}


def _whole_index(path: Path) -> dict[str, Any] | None:
    try:
        with path.open("rb") as file:
            end = os.fstat(file.fileno()).st_size - TRAILER.size
            if file.read(len(MARK)) != MARK or end < len(MARK):
                return None
            offset, length, checksum = TRAILER.unpack(os.pread(file.fileno(), TRAILER.size, end))
            if offset + length != end:
                return None
            file.seek(offset)
            index = file.read(length)
    except FileNotFoundError:
        return None
    return serialization.loads(index) if xxh3_64(index).intdigest() == checksum else None


def entry_of(plain: Any) -> PackEntry:
    """An entry of `read_index` with named fields."""
    extents, *findings = plain
    return PackEntry([Extent(*extent) for extent in extents], *findings)


def packs_by_key(paths: OutputPaths, checked_bytes: int = 0) -> dict[str, str]:
    """The job whose pack holds each cached partial, by the partial's key.

    Packs of up to `checked_bytes` in all are read whole, and left out if they are damaged.
    """
    packs: dict[str, str] = {}
    for job in names_in(paths.packs):
        index = read_index(path := paths.pack(job))
        if index and (size := path.stat().st_size) <= checked_bytes:
            checked_bytes -= size
            index = index if _has_whole_pieces(path, index) else {}
        packs |= dict.fromkeys(index, job)
    return packs


def is_whole(path: Path) -> bool:
    """Whether a pack's index and every piece have their checksums."""
    return (index := _whole_index(path)) is not None and _has_whole_pieces(path, index)


def _has_whole_pieces(path: Path, index: dict[str, Any]) -> bool:
    with path.open("rb", buffering=0) as file:
        return all(
            _has_checksum(file.fileno(), extent) for plain in index.values() for extent in entry_of(plain).extents
        )


def _has_checksum(descriptor: int, extent: Extent) -> bool:
    hashed = xxh3_64()
    for at in range(0, extent.length, MAPPED_FROM):
        hashed.update(os.pread(descriptor, min(MAPPED_FROM, extent.length - at), extent.offset + at))
    return hashed.intdigest() == extent.checksum


def read_extent(path: Path, extent: Extent) -> Any:
    """The bytes of a piece. A large one is mapped, so that only the rows in use take memory."""
    with path.open("rb", buffering=0) as file:
        if extent.length < MAPPED_FROM:
            return os.pread(file.fileno(), extent.length, extent.offset)
        slack = extent.offset % mmap.ALLOCATIONGRANULARITY
        mapped = mmap.mmap(file.fileno(), extent.length + slack, access=mmap.ACCESS_READ, offset=extent.offset - slack)
        return memoryview(mapped)[slack:]


def require_whole(path: Path, extent: Extent) -> None:
    """Checks a piece's checksum. A damaged pack is removed, so that the next run makes it again."""
    with path.open("rb", buffering=0) as file:
        is_damaged = not _has_checksum(file.fileno(), extent)
    if is_damaged:
        remove(path)
        raise UserError(f"{path} was damaged, and is now removed. Run again to compute its partials anew.")


@dataclass(frozen=True)
class PartialOnDisk:
    """A piece in a pack, which the engine loads when it merges it."""

    path: Path
    extent: Extent

    @property
    def nbytes(self) -> int:
        """The piece's size."""
        return self.extent.length

    def load(self) -> "Partial":
        """Reads the piece."""
        from cubetally.engine.partial import Partial

        return Partial.from_plain(serialization.loads(read_extent(self.path, self.extent)))


def store_piece(path: Path, partial: "Partial") -> PartialOnDisk:
    """Appends a piece to an unfinished pack."""
    return PartialOnDisk(path, append(path, serialization.pieces(partial.to_plain())))


def plain_entry(reduction: "Reduction") -> list[Any]:
    """The index entry of a reduction whose pieces are all stored."""
    extents = [list(piece.extent) for piece in reduction.pieces if isinstance(piece, PartialOnDisk)]
    assert len(extents) == len(reduction.pieces)
    return [extents, sorted(reduction.seen), sorted(reduction.valid), sorted(reduction.doubts, key=repr)]


def load_reduction(path: Path, key: str) -> "Reduction":
    """The partial with this key, its pieces checked but not loaded."""
    from cubetally.engine.reduce.reduction import Reduction

    if (plain := _index(path).get(key)) is None:
        raise UserError(f"A partial result is missing from {path}. Run again to compute it anew.")
    entry = entry_of(plain)
    for extent in entry.extents:
        require_whole(path, extent)
    pieces = (PartialOnDisk(path, extent) for extent in entry.extents)
    return Reduction(list(pieces), set(entry.seen), set(entry.valid), set(entry.doubts))


_index = lru_cache(maxsize=None)(read_index)

"""Copies a VirtualArray into shards of any shape within bounded memory, and decodes each stored chunk about once.

The shards are written a region at a time. If regions that fit in memory span the stored chunks, each is read straight
from the files. Otherwise, as from maps to time series, the copy takes two passes, as in rechunker: blocks of whole
stored chunks are first split into a piece for each region, and a region is then gathered from its pieces.
"""

import os
import struct
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import product
from math import isqrt, prod
from pathlib import Path
from typing import Any

import numpy as np
from xxhash import xxh3_64_intdigest

from cubetally.combined.store_array import SHARD_BYTES, StoreArray
from cubetally.combined.virtual_array import VirtualArray, merged_cuts
from cubetally.io.codecs import as_bytes
from cubetally.io.compressors import blosc_decode
from cubetally.io.source import Box, Shape, chunk_box, grown, lengths, overlaps, shrunk
from cubetally.io.zarr.conversion import LIBRARIES_MB, ChunkWriter
from cubetally.io.zarr.store_layout import FAST, SAMPLE_BYTES, choose_compression, padded
from cubetally.system.checksummed import DamagedFile
from cubetally.system.memory import spare_bytes

COPIES = 5  # of a region: as stored, as decoded with its mask, as assembled, and as compressed
FEW_REPEATS = 1.1  # decodings of each stored chunk, below which a larger region gains nothing
MOST_REPEATS = 2.0  # above which a second pass is cheaper
PIECE_BYTES = 2**19  # aimed at: a smaller read costs more for its call than for its bytes
ENTRY = struct.Struct("<QQQ")  # a piece's offset, length and checksum. A block's file starts with one for each region


@dataclass(frozen=True)
class Rechunking:
    """The steps in which an array is copied."""

    region: Shape  # a multiple of the shard
    cuts: tuple[np.ndarray, ...] | None = None  # the edges of the blocks along each axis, if there are two passes

    def blocks(self, box: Box) -> Iterator[Shape]:
        """The indexes of the blocks that meet a box."""
        assert self.cuts is not None
        ends = zip(self.cuts, box, strict=True)
        return product(*(range(cuts.searchsorted(s.start, "right") - 1, cuts.searchsorted(s.stop)) for cuts, s in ends))

    def block_box(self, index: Shape) -> Box:
        """The cells of a block."""
        assert self.cuts is not None
        return tuple(slice(int(cuts[at]), int(cuts[at + 1])) for cuts, at in zip(self.cuts, index, strict=True))


def most_bytes(memory_mb: int) -> int:
    """The size of the largest region or block that a job can work on."""
    return spare_bytes(memory_mb, LIBRARIES_MB) // COPIES


def plan_rechunking(source: VirtualArray, array: StoreArray, memory_mb: int) -> Rechunking:
    """Chooses between one pass and two, and the size of their steps. The store's bytes do not depend on that."""
    shape, shard, width = array.shape, array.shard, array.dtype.itemsize
    cuts = [source.cuts(axis) for axis in range(len(shape))]
    most_cells = most_bytes(memory_mb) // width
    region = list(shard)
    while prod(repeats := list(map(_repeats, cuts, region))) > FEW_REPEATS:
        axis = int(np.argmax(repeats))
        longer = min(2 * region[axis], -(-shape[axis] // shard[axis]) * shard[axis])
        if prod(region) // region[axis] * longer > most_cells:
            break
        region[axis] = longer
    if prod(repeats) <= MOST_REPEATS or array.dtype.kind == "O":
        return Rechunking(tuple(region))
    # A piece is about the size of a block times that of a region, over that of the array.
    cells = min(max(isqrt(prod(shape) * width * PIECE_BYTES), SHARD_BYTES) // width, most_cells)
    block = shrunk(grown([int(np.diff(each).max()) for each in cuts], shape, cells), most_cells)
    return Rechunking(grown(shard, shape, cells), tuple(map(merged_cuts, cuts, block, block)))


def _repeats(cuts: np.ndarray, length: int) -> float:
    """How often a stored chunk is decoded on average, if an axis with these cuts is read in steps of `length`."""
    steps = (cuts[1:] - 1) // length - cuts[:-1] // length + 1
    return float(np.average(steps, weights=np.diff(cuts)))


def write_pieces(path: Path, values: np.ndarray, box: Box, region: Shape, wanted: Collection[Shape]) -> None:
    """Writes the file of a block, with a piece for each of the `wanted` regions that it meets."""
    parts, entries = list(overlaps(box, region)), []
    with path.open("wb") as file:
        file.seek(ENTRY.size * len(parts))
        for index, _, within in parts:
            payload = _encode_piece(np.ascontiguousarray(values[within])) if index in wanted else b""
            entries.append(ENTRY.pack(file.tell(), len(payload), xxh3_64_intdigest(payload)))
            file.write(payload)
        file.seek(0)
        file.write(b"".join(entries))


def _encode_piece(values: np.ndarray) -> bytes | memoryview:
    """A piece is read once, so it is compressed only if that halves it. Its length tells which it is."""
    start = (values.size - (cells := min(SAMPLE_BYTES // values.itemsize, values.size))) // 2
    sample = values.reshape(-1)[start : start + cells]
    if 2 * len(FAST.encode(sample)) < sample.nbytes and len(payload := FAST.encode(values)) < values.nbytes:
        return payload
    return as_bytes(values).data


def gather(array: StoreArray, region: Shape, index: Shape, blocks: Iterable[tuple[Path, Box]]) -> np.ndarray:
    """The values of the region at `index`, from the files of the blocks that meet it. A damaged one is removed."""
    box = chunk_box(index, region, array.shape)
    values = np.empty(lengths(box), array.dtype)
    for path, block in blocks:
        place, within = 0, []
        for at, length, own, other in zip(index, region, box, block, strict=True):
            first, last = other.start // length, (other.stop - 1) // length
            place = place * (last - first + 1) + at - first
            within.append(slice(max(other.start - own.start, 0), min(other.stop, own.stop) - own.start))
        target = values[tuple(within)]
        piece = target if target.flags.c_contiguous else np.empty(target.shape, array.dtype)
        _read_piece(path, place, as_bytes(piece))
        if piece is not target:
            target[...] = piece
    return values


def _read_piece(path: Path, place: int, out: np.ndarray) -> None:
    with path.open("rb") as file:
        file.seek(place * ENTRY.size)
        offset, length, checksum = ENTRY.unpack(file.read(ENTRY.size).ljust(ENTRY.size))
        payload: Any = b""
        if length <= out.size and offset <= os.fstat(file.fileno()).st_size:
            file.seek(offset)
            payload = out.data[: file.readinto(out.data)] if length == out.size else file.read(length)
    if not payload or xxh3_64_intdigest(payload) != checksum:
        path.unlink(missing_ok=True)
        raise DamagedFile(path)
    if length < out.size:
        blosc_decode(payload, out)


def write_shard(folder: Path, array: StoreArray, index: Shape, values: np.ndarray, origin: Sequence[int]) -> list[str]:
    """Writes a shard's files as they lie in the store, and returns their names. `values` begin at the cell `origin`."""
    box = chunk_box(index, array.shard, array.shape)
    own = values[tuple(slice(span.start - at, span.stop - at) for span, at in zip(box, origin, strict=True)) or ...]
    sizes: dict[str, int] = {}
    (folder / array.name).mkdir(parents=True)
    files, blosc = ChunkWriter(str(folder), array.name, array.plan, array.format, sizes), None
    for chunk, _, within in overlaps(box, array.chunks):
        part = np.asarray(own[within or ...], order="C")
        blosc = blosc or choose_compression(part)  # each chunk's header says how it was compressed
        files.add(chunk, blosc.encode(padded(part, array.chunks, array)))
    files.finish()
    return list(sizes)

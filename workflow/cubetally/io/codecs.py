"""Decodes a chunk's stored bytes to its values, for the codecs that most Zarr stores and HDF5 files use."""

import struct
import sys
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from cubetally.io import blosc_blocks, compressors
from cubetally.io.faults import Damaged
from cubetally.statistics import compilation
from cubetally.statistics.summaries import Summary, SummaryRequest

COMPRESSORS = ("blosc", "zstd", "zlib", "gzip")
UNSHUFFLE_BYTES = 2**18  # at a time, so that the passes over them stay in the CPU's cache
WORTH_COMPILING = 2**24  # bytes that a process unshuffles with NumPy before it loads the loop, which is faster
_unshuffled_bytes = 0
_LENGTH = struct.Struct("<I")


@dataclass(frozen=True)
class Pipeline:
    """The codecs of an array. The fields are in the order in which the writer applied them."""

    order: tuple[int, ...] | None = None  # the axes were transposed to this order
    swapped: bool = False  # the bytes are not in this machine's order
    shuffle: bool = False
    compressor: str | None = None
    crc32c: bool = False

    def decode(self, payload: bytes, out: np.ndarray, wanted: slice | None = None) -> None:
        """Decode a stored chunk into the C-ordered `out`.

        `wanted` is a range of the flattened chunk. Cells outside it may be left as they are.
        """
        if wanted is None and self._is_only_blosc and blosc_blocks.decode_blocks(payload, out):
            return
        if self.crc32c:
            payload = without_crc32c(payload)
        stored = np.empty([out.shape[axis] for axis in self.order], out.dtype) if self.order else out
        if out.dtype.kind == "O":
            stored.reshape(-1)[:] = self._decode_strings(payload, out.size)
        elif self.shuffle and out.itemsize > 1:
            shuffled = compressors.scratch("chunk", out.nbytes)
            self._decompress(payload, shuffled, None)
            _unshuffle(shuffled, as_bytes(stored), out.itemsize)
        else:
            part = slice(wanted.start * out.itemsize, wanted.stop * out.itemsize) if wanted else None
            self._decompress(payload, as_bytes(stored), None if self.order else part)
        if self.swapped:
            stored.byteswap(inplace=True)
        if self.order:
            out.transpose(self.order)[...] = stored

    def summarize(self, payload: bytes, dtype: np.dtype, request: SummaryRequest) -> Summary | None:
        """The chunk's summary, if that can be made while it is decompressed. Otherwise None."""
        return blosc_blocks.summarize_blocks(payload, dtype, request) if self._is_only_blosc else None

    @property
    def _is_only_blosc(self) -> bool:
        return self.compressor == "blosc" and self == Pipeline(compressor="blosc") and sys.byteorder == "little"

    def _decompress(self, payload: bytes, out: np.ndarray, wanted: slice | None) -> None:
        if self.compressor == "blosc":
            compressors.blosc_decode(payload, out, wanted)
        elif self.compressor == "zstd":
            compressors.zstd_decode(payload, out)
        elif self.compressor:
            compressors.inflate(payload, out, self.compressor)
        else:
            compressors.check_size(len(payload), out.size)
            out[:] = np.frombuffer(payload, np.uint8)

    def _decode_strings(self, payload: bytes, count: int) -> list[str]:
        if self.compressor:
            expanded = np.empty(compressors.blosc_size(payload), np.uint8)
            compressors.blosc_decode(payload, expanded)
            payload = expanded.tobytes()
        texts, end = [], _LENGTH.size
        for _ in range(count):
            start = end + _LENGTH.size
            end = start + _LENGTH.unpack_from(payload, end)[0]
            texts.append(payload[start:end].decode())
        if _LENGTH.unpack_from(payload)[0] != count or end > len(payload):
            raise Damaged("its strings do not fit it")
        return texts


def _unshuffle(shuffled: np.ndarray, out: np.ndarray, width: int) -> None:
    """Undo HDF5's shuffle filter, which stores the first bytes of all items, then their second bytes, and so on."""
    global _unshuffled_bytes
    _unshuffled_bytes += len(out)
    if _unshuffled_bytes > WORTH_COMPILING and width in (2, 4, 8) and sys.byteorder == "little":
        words = out.view(f"u{width}")
        if words.flags.aligned:
            compilation.call(_unshuffling_loop, (width,), shuffled, words, len(words))
            return
    planes, items = shuffled.reshape(width, -1), out.reshape(-1, width)
    step = UNSHUFFLE_BYTES // width
    for start in range(0, len(items), step):
        for rank, plane in enumerate(planes):
            items[start : start + step, rank] = plane[start : start + step]


def _unshuffling_loop(width: int) -> Callable:
    def loop(planes, words, count):  # type: ignore[no-untyped-def]
        for at in range(count):
            word = np.uint64(0)
            for rank in range(width):
                word |= np.uint64(planes[rank * count + at]) << np.uint64(8 * rank)
            words[at] = word

    return loop


def as_bytes(values: np.ndarray) -> np.ndarray:
    """C-ordered values as flat bytes: a view of numbers, or strings in Zarr's vlen-utf8 encoding."""
    if values.dtype.kind != "O":
        return values.reshape(-1).view(np.uint8)
    encoded = [text.encode() for text in values.flat]
    pieces = [_LENGTH.pack(len(encoded)), *(_LENGTH.pack(len(text)) + text for text in encoded)]
    return np.frombuffer(b"".join(pieces), np.uint8)


def with_crc32c(content: bytes) -> bytes:
    """The content followed by its CRC-32C, as Zarr's `crc32c` codec stores it."""
    import google_crc32c

    return content + _LENGTH.pack(google_crc32c.value(content))


def without_crc32c(payload: bytes) -> bytes:
    """The content that precedes a CRC-32C. Raises Damaged if the checksum does not match."""
    content = payload[: -_LENGTH.size]
    if with_crc32c(content) != payload:
        raise Damaged("its checksum does not match")
    return content

"""The usual ways from a chunk's stored bytes to its values."""

import struct
import sys
from dataclasses import dataclass

import numpy as np

from cubetally.io import compressors
from cubetally.io.faults import Damaged

# Reads integers that all fit in one byte, as counts and flags often do, from the lowest byte plane of a Blosc chunk.
#
# Blosc shuffles each block into a plane for each byte of the type, and compresses the planes apart. If all but the
# lowest hold zeros, that one is the values, and the rest need be neither decoded nor interleaved.

COPIED, BIT_SHUFFLED, CODEC_BITS = 0x02, 0x04, 0xE0
LAYOUT_BITS = compressors.BLOSC_SHUFFLED | COPIED | BIT_SHUFFLED | compressors.BLOSC_UNSPLIT | CODEC_BITS
SHORTEST_PLANE = 2**14  # for less, a call for each plane costs more than it saves
ZEROS_RATIO = 128  # LZ4 shrinks zeros twice as much
MOST_KNOWN = 64
_STREAM_LENGTH = struct.Struct("<i")
_known_zeros: set[tuple[int, bytes]] = set()  # the planes' lengths, and their stored bytes


def low_bytes(payload: bytes, out: np.ndarray) -> np.ndarray | None:
    """The little-endian integers as uint8, in the memory of `out`. None leaves the chunk, sound or not, to Blosc."""
    if len(payload) < compressors.BLOSC_HEADER.size or not compressors.function("LZ4_decompress_safe"):
        return None
    version, codec_version, flags, width, size, block, stored = compressors.BLOSC_HEADER.unpack_from(payload)
    if (version, codec_version, flags & LAYOUT_BITS) != (2, 1, compressors.BLOSC_SHUFFLED | compressors.BLOSC_LZ4):
        return None
    if (width, size, stored) != (out.itemsize, out.nbytes, len(payload)) or block % width:
        return None
    if not SHORTEST_PLANE <= (plane := block // width) <= out.size:
        return None
    try:
        lowest = _lowest_planes(payload, size // block, width, plane)
    except struct.error:
        return None
    if lowest is None:
        return None
    values = out.reshape(-1).view(np.uint8)[: out.size]
    rest = compressors.scratch("rest", size % block)  # a last, shorter block is not split into planes
    compressors.blosc_decode_part(payload, size - rest.size, rest)
    if rest.view(f"u{width}").max(initial=0) > 255:
        return None
    values[len(lowest) * plane :] = rest[::width]
    for at, stream in enumerate(lowest):
        target = values[at * plane : (at + 1) * plane]
        if _is_short(stream, plane) and (plane, stream) in _known_zeros:
            target.fill(0)
        elif not _expand(stream, target):
            return None
    return values.reshape(out.shape)


def _lowest_planes(payload: bytes, blocks: int, width: int, plane: int) -> list[bytes] | None:
    """None unless all higher planes hold zeros."""
    lowest = []
    for start in struct.unpack_from(f"<{blocks}I", payload, compressors.BLOSC_HEADER.size):
        for rank in range(width):
            (length,) = _STREAM_LENGTH.unpack_from(payload, start)
            start += _STREAM_LENGTH.size + length
            if length <= 0 or start > len(payload):
                return None
            if rank == 0:
                lowest.append(payload[start - length : start])
            elif not _is_zeros(payload[start - length : start], plane):
                return None
    return lowest


def _is_short(stream: bytes, plane: int) -> bool:
    return len(stream) * ZEROS_RATIO <= plane


def _is_zeros(stream: bytes, plane: int) -> bool:
    if not _is_short(stream, plane):
        return False
    if (plane, stream) not in _known_zeros:
        if not _expand(stream, decoded := compressors.scratch("plane", plane)) or decoded.any():
            return False
        if len(_known_zeros) < MOST_KNOWN:
            _known_zeros.add((plane, stream))
    return True


def _expand(stream: bytes, out: np.ndarray) -> bool:
    if len(stream) == out.size:  # it did not shrink, and is stored as it is
        out[:] = np.frombuffer(stream, np.uint8)
        return True
    return bool(compressors.function("LZ4_decompress_safe")(stream, out.ctypes.data, len(stream), out.size) == out.size)


COMPRESSORS = ("blosc", "zstd", "zlib", "gzip")
_LENGTH = struct.Struct("<I")


@dataclass(frozen=True)
class Pipeline:
    """The steps in the order of writing."""

    order: tuple[int, ...] | None = None  # the axes were transposed to this order
    swapped: bool = False  # the bytes are not in this machine's order
    shuffle: bool = False
    compressor: str | None = None
    crc32c: bool = False

    def decode(self, payload: bytes, out: np.ndarray, wanted: slice | None = None) -> None:
        """Fill the C-ordered `out`, or at least the cells in `wanted`, which counts them flat."""
        if self.crc32c:
            payload = without_crc32c(payload)
        stored = np.empty([out.shape[axis] for axis in self.order], out.dtype) if self.order else out
        if out.dtype.kind == "O":
            stored.reshape(-1)[:] = self._texts(payload, out.size)
        elif self.shuffle and out.itemsize > 1:
            shuffled = compressors.scratch("chunk", out.nbytes)
            self._expand(payload, shuffled, None)
            compressors.unshuffle(shuffled, as_bytes(stored), out.itemsize)
        else:
            part = slice(wanted.start * out.itemsize, wanted.stop * out.itemsize) if wanted else None
            self._expand(payload, as_bytes(stored), None if self.order else part)
        if self.swapped:
            stored.byteswap(inplace=True)
        if self.order:
            out.transpose(self.order)[...] = stored

    def narrowed(self, payload: bytes, out: np.ndarray) -> np.ndarray | None:
        """As `planes.low_bytes`, where Blosc is the only step."""
        is_plain = self.compressor == "blosc" and not (self.order or self.swapped or self.shuffle or self.crc32c)
        is_wide = out.dtype.kind in "iu" and out.itemsize > 1 and sys.byteorder == "little"
        return low_bytes(payload, out) if is_plain and is_wide else None

    def _expand(self, payload: bytes, out: np.ndarray, wanted: slice | None) -> None:
        if self.compressor == "blosc":
            compressors.blosc_decode(payload, out, wanted)
        elif self.compressor == "zstd":
            compressors.zstd_decode(payload, out)
        elif self.compressor:
            compressors.inflate(payload, out, self.compressor)
        else:
            compressors.check_size(len(payload), out.size)
            out[:] = np.frombuffer(payload, np.uint8)

    def _texts(self, payload: bytes, count: int) -> list[str]:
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


def as_bytes(values: np.ndarray) -> np.ndarray:
    """C-ordered values as flat bytes: a view of numbers, or strings in Zarr's vlen-utf8 encoding."""
    if values.dtype.kind != "O":
        return values.reshape(-1).view(np.uint8)
    encoded = [text.encode() for text in values.flat]
    pieces = [_LENGTH.pack(len(encoded)), *(_LENGTH.pack(len(text)) + text for text in encoded)]
    return np.frombuffer(b"".join(pieces), np.uint8)


def with_crc32c(content: bytes) -> bytes:
    import google_crc32c

    return content + _LENGTH.pack(google_crc32c.value(content))


def without_crc32c(payload: bytes) -> bytes:
    content = payload[: -_LENGTH.size]
    if with_crc32c(content) != payload:
        raise Damaged("its checksum does not match")
    return content

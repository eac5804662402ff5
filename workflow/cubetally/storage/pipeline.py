"""The usual ways from a chunk's stored bytes to its values."""

import struct
import sys
from dataclasses import dataclass

import numpy as np

from cubetally.storage import native, planes
from cubetally.storage.faults import Damaged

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
            shuffled = native.scratch("chunk", out.nbytes)
            self._expand(payload, shuffled, None)
            native.unshuffle(shuffled, as_bytes(stored), out.itemsize)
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
        return planes.low_bytes(payload, out) if is_plain and is_wide else None

    def _expand(self, payload: bytes, out: np.ndarray, wanted: slice | None) -> None:
        if self.compressor == "blosc":
            native.blosc_decode(payload, out, wanted)
        elif self.compressor == "zstd":
            native.zstd_decode(payload, out)
        elif self.compressor:
            native.inflate(payload, out, self.compressor)
        else:
            native.check_size(len(payload), out.size)
            out[:] = np.frombuffer(payload, np.uint8)

    def _texts(self, payload: bytes, count: int) -> list[str]:
        if self.compressor:
            expanded = np.empty(native.blosc_size(payload), np.uint8)
            native.blosc_decode(payload, expanded)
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

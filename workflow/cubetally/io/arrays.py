"""Arrays whose bytes we read ourselves: in chunks, or uncompressed at fixed strides."""

import os
from abc import abstractmethod
from math import prod
from typing import BinaryIO

import numpy as np

from cubetally import limits
from cubetally.errors import BadFile
from cubetally.io.faults import Damaged, blame, blaming
from cubetally.io.source import Array, Box, Shape, chunk_box, flat_chunks, lengths, overlaps, whole

CONSTANT_RATIO = 16  # a chunk that shrank less is not worth testing for a single value
MOST_CONSTANTS = 8


class ChunkedArray(Array):
    """A chunk whose stored bytes equal those of one that held a single value is not decoded again."""

    def __init__(self, file: str, path: str, shape: Shape, chunks: Shape, fill: np.ndarray) -> None:
        """`fill` is what an absent chunk holds, as a 0-d array."""
        self.file, self.path, self.shape, self.chunks, self.dtype = file, path, shape, chunks, fill.dtype
        self._fill = fill
        self._constants: tuple[tuple[bytes, np.ndarray], ...] = ()  # replaced whole, so threads need no lock
        check_chunk_size(file, path, chunks, fill.dtype)

    @abstractmethod
    def _fetch(self, index: Shape) -> bytes | None:
        """The stored bytes; None if the chunk is absent."""

    @abstractmethod
    def _decode(self, index: Shape, payload: bytes, out: np.ndarray, wanted: slice | None) -> None:
        """As `Pipeline.decode`."""

    def _narrowed(self, payload: bytes, out: np.ndarray) -> np.ndarray | None:
        """As `Pipeline.narrowed`."""
        return None

    def read(self, box: Box | None = None) -> np.ndarray:
        box = whole(self.shape) if box is None else box
        out = np.empty(lengths(box), self.dtype)
        spare = None
        for index, inner, outer in overlaps(box, self.chunks):
            target = out[outer or ...]
            if target.shape == self.chunks and target.flags.c_contiguous:
                if (chunk := self._load(index, target)) is not target:
                    target[...] = chunk
                continue
            spare = np.empty(self.chunks, self.dtype) if spare is None else spare
            chunk = self._load(index, spare, self._stretch(inner))
            target[...] = chunk[inner] if chunk.ndim else chunk
        return out

    def read_chunk(self, index: Shape, buffer: np.ndarray) -> np.ndarray:
        chunk = self._load(index, buffer, may_narrow=True)
        if not chunk.ndim:
            return chunk.copy()
        clipped = lengths(chunk_box(index, self.chunks, self.shape))
        return chunk if clipped == self.chunks else chunk[whole(clipped)]

    def _stretch(self, inner: Box) -> slice | None:
        """From the first to the last cell of a part of a chunk, counted flat; None for all of it."""
        first = last = 0
        for span, length in zip(inner, self.chunks, strict=True):
            first, last = first * length + span.start, last * length + span.stop - 1
        return slice(first, last + 1) if last + 1 - first < prod(self.chunks) else None

    def _load(
        self, index: Shape, buffer: np.ndarray, wanted: slice | None = None, may_narrow: bool = False
    ) -> np.ndarray:
        """`buffer`, filled; or the chunk's one value. Earlier reads have no bearing on which."""
        try:
            payload = self._fetch(index)
            if payload is None:
                return self._fill
            for known, value in self._constants:
                if payload == known:
                    return value
            if may_narrow and (narrowed := self._narrowed(payload, buffer)) is not None:
                buffer = narrowed
            else:
                self._decode(index, payload, buffer, wanted)
        except Exception as error:
            raise blame(error, self.file, f"chunk {list(index)} of {self.path}") from None
        decoded_bytes = buffer.size * self.dtype.itemsize
        if wanted is None and 0 < len(payload) * CONSTANT_RATIO <= decoded_bytes and is_constant(buffer):
            value = buffer.reshape(-1)[:1].reshape(()).astype(self.dtype)
            self._constants = ((payload, value), *self._constants[: MOST_CONSTANTS - 1])
            return value
        return buffer


def is_constant(values: np.ndarray) -> bool:
    """Bit for bit, so that NaN equals NaN and zeros keep their sign."""
    if values.dtype.kind == "O":
        return False
    bits = values.reshape(-1).view(f"u{values.itemsize}")
    # A prime stride meets every position of the short last axes.
    return all(part.min() == part.max() for part in (bits[:: 1 + 1008 * (bits.size > 2**16)], bits))


def check_chunk_size(file: str, path: str, chunks: Shape, dtype: np.dtype) -> None:
    if (size := prod(chunks) * dtype.itemsize) > limits.CHUNK_BYTES:
        raise BadFile(
            file,
            f"a chunk of {path} decodes to {size:,} bytes, and the limit is {limits.CHUNK_BYTES:,}; "
            "rewrite the file with smaller chunks",
        )


LONGEST_READ = 2**22
CHEAP_GAP = 2**15  # reading past this many bytes costs about as much as another call


class StridedArray(Array):
    def __init__(
        self, file: BinaryIO, path: str, shape: Shape, stored: np.dtype, offset: int, record_bytes: int | None = None
    ) -> None:
        """`record_bytes` is the stride of the first axis, where other variables lie between its steps."""
        self.path, self.shape, self.chunks, self.dtype = path, shape, flat_chunks(shape), stored.newbyteorder("=")
        self._file, self._stored, self._offset = file, stored, offset
        self._strides = [stored.itemsize * prod(shape[axis + 1 :]) for axis in range(len(shape))]
        if record_bytes is not None:
            self._strides[0] = record_bytes

    @property
    def end(self) -> int:
        """The length that the file needs."""
        return self._offset + self._span(self.shape) if prod(self.shape) else 0

    def read(self, box: Box | None = None) -> np.ndarray:
        box = whole(self.shape) if box is None else box
        out = np.empty(lengths(box), self.dtype)
        if out.size:
            with blaming(self._file.name, self.path):
                self._copy(self._offset + sum(s.start * n for s, n in zip(box, self._strides, strict=True)), out)
        return out

    def _span(self, shape: Shape) -> int:
        return self.dtype.itemsize + sum((size - 1) * n for size, n in zip(shape, self._strides, strict=True))

    def _copy(self, offset: int, out: np.ndarray) -> None:
        span = self._span(out.shape)
        axis = next((axis for axis, size in enumerate(out.shape) if size > 1), None)
        if axis is not None and (span > LONGEST_READ or span > 2 * out.nbytes + CHEAP_GAP * out.shape[axis]):
            half, before = out.shape[axis] // 2, (slice(None),) * axis
            self._copy(offset, out[(*before, slice(half))])
            self._copy(offset + half * self._strides[axis], out[(*before, slice(half, None))])
        else:
            out[...] = np.ndarray(
                out.shape, self._stored, read_exactly(self._file.fileno(), span, offset), 0, self._strides
            )


def read_exactly(descriptor: int, size: int, offset: int) -> bytes:
    content = os.pread(descriptor, size, offset)
    while len(content) < size:
        if not (more := os.pread(descriptor, size - len(content), offset + len(content))):
            raise Damaged(f"truncated: it has {len(content):,} of {size:,} bytes")
        content += more
    return content

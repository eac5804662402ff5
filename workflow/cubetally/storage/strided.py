"""Arrays that lie uncompressed in a file, at fixed strides."""

import os
from math import prod
from typing import BinaryIO

import numpy as np

from cubetally.storage.boxes import Shape, flat_chunks, lengths, whole
from cubetally.storage.faults import Damaged, blaming
from cubetally.storage.source import Array, Box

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

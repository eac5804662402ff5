"""Base classes for arrays that are read without their format's library: in chunks, or uncompressed at fixed strides."""

from abc import abstractmethod
from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import accumulate, islice
from math import prod

import numpy as np

from cubetally import limits
from cubetally.errors import BadFile
from cubetally.io.bytestores.base import ByteFile
from cubetally.io.bytestores.prefetching import AHEAD_BYTES, Prefetch, Range, prefetched
from cubetally.io.chunk_cache import ChunkCache
from cubetally.io.faults import Damaged, blame, blaming
from cubetally.io.source import Array, Box, Shape, chunk_box, counts, flat_chunks, lengths, overlaps, whole
from cubetally.io.zarr.store_manifest import CHECKSUM_DIGITS, NOT_AS_CONVERTED, stored_checksum
from cubetally.statistics.summaries import Summary, SummaryRequest, summarize

CONSTANT_RATIO = 16  # a chunk that shrank less is not worth testing for a single value
MOST_CONSTANTS = 8

GROUP_BYTES = 2**23  # decoded, of the chunks that one read asks for together
MOST_IN_GROUP = 1024

LONGEST_READ = 2**22
CHEAP_GAP = 2**15  # reading past this many bytes costs about as much as another call


class ChunkedArray(Array):
    """An array that is stored in chunks. A subclass says how to fetch a chunk's bytes and how to decode them.

    A chunk whose stored bytes equal those of an earlier one that held a single value is not decoded again, which makes
    empty chunks nearly free.
    """

    checksums = ""  # of the stored chunks, if the array is in a converted store
    _cache: ChunkCache | None = None

    def __init__(self, file: str, path: str, shape: Shape, chunks: Shape, fill: np.ndarray) -> None:
        """`fill` is what an absent chunk holds, as a 0-d array."""
        self.file, self.path, self.shape, self.chunks, self.dtype = file, path, shape, chunks, fill.dtype
        self._fill = fill
        self._constants: tuple[tuple[bytes, np.ndarray], ...] = ()  # replaced whole, so threads need no lock
        check_chunk_size(file, path, chunks, fill.dtype)

    @abstractmethod
    def _fetch(self, index: Shape) -> bytes | None:
        """The stored bytes of the chunk at `index`, or None if the chunk is absent."""

    @abstractmethod
    def _decode(self, index: Shape, payload: bytes, out: np.ndarray, wanted: slice | None) -> None:
        """Decode a chunk into `out`. Cells outside `wanted`, a range of the flattened chunk, may be left out."""

    def _summarize(self, payload: bytes, request: SummaryRequest) -> Summary | None:
        """The chunk's summary, where that is faster to make than the chunk. Otherwise None."""
        return None

    def _prefetch(self, indexes: list[Shape]) -> Prefetch:
        """Begins to fetch what `_fetch` will ask for."""
        return Prefetch()

    def prefetch(self, boxes: Iterable[Box]) -> Prefetch:
        indexes = (index for box in boxes for index, _, _ in overlaps(box, self.chunks))
        most = max(AHEAD_BYTES // (prod(self.chunks) * self.dtype.itemsize), 1)
        with blaming(self.file, self.path):
            return self._prefetch(list(islice(indexes, most)))

    def _prefetching(self, box: Box) -> Iterator[tuple[Shape, Box, Box]]:
        """The `overlaps` of a box, each while its chunk is held and later ones are on their way."""
        parts = overlaps(box, self.chunks)
        count = min(max(GROUP_BYTES // (prod(self.chunks) * self.dtype.itemsize), 1), MOST_IN_GROUP)
        groups = iter(lambda: list(islice(parts, count)), [])
        with blaming(self.file, self.path):
            for group, held in prefetched(
                groups, lambda group: self._prefetch([at for at, _, _ in group]), AHEAD_BYTES
            ):
                with held:
                    yield from group

    def read(self, box: Box | None = None) -> np.ndarray:
        box = whole(self.shape) if box is None else box
        out = np.empty(lengths(box), self.dtype)
        if out.shape == self.chunks == self.shape:  # as a small variable is stored
            if (chunk := self._load((0,) * len(box), out)) is not out:
                out[...] = chunk
            return out
        spare = None
        for index, inner, outer in self._prefetching(box) if self.is_remote else overlaps(box, self.chunks):
            target = out[outer or ...]
            if target.shape == self.chunks and target.flags.c_contiguous:
                if (chunk := self._load(index, target)) is not target:
                    target[...] = chunk
                continue
            spare = np.empty(self.chunks, self.dtype) if spare is None else spare
            chunk = self._load(index, spare, self._flat_range(inner))
            target[...] = chunk[inner] if chunk.ndim else chunk
        return out

    def keep_chunks(self, cache: ChunkCache) -> None:
        self._cache = cache

    def read_chunk(self, index: Shape, buffer: np.ndarray) -> np.ndarray:
        chunk = self._load(index, buffer)
        if not chunk.ndim:
            return chunk.copy()
        if chunk is not buffer:  # the caller may write to it
            buffer[...] = chunk
        clipped = lengths(chunk_box(index, self.chunks, self.shape))
        return buffer if clipped == self.chunks else buffer[whole(clipped)]

    def read_summary(self, index: Shape, buffer: np.ndarray, request: SummaryRequest) -> Summary | np.ndarray:
        try:
            payload = self._stored(index)
            if isinstance(payload, np.ndarray):
                return payload.copy()
            summary = entire = self._summarize(payload, request)
            may_be_constant = _may_be_constant(payload, buffer)
            if summary and request.span and may_be_constant and _is_even(summary):
                entire = self._summarize(payload, replace(request, span=None))
            if summary and entire and not (may_be_constant and _is_even(entire)):
                return summary
            if entire and self.dtype.kind == "u" and not entire.total.any():
                chunk = self._remember(payload, np.zeros((), self.dtype))
            else:
                chunk = self._decoded(index, payload, buffer, None)
        except Exception as error:
            raise blame(error, self.file, f"chunk {list(index)} of {self.path}") from None
        return (summary or summarize(chunk, request)) if chunk.ndim else chunk.copy()

    def stored_checksums(self) -> str:
        """What `checksums` should be for the chunks as they are now."""
        grid = np.ndindex(counts(self.shape, self.chunks))
        return "".join(stored_checksum(self._fetch(index) or b"") for index in grid)

    def _check(self, index: Shape, payload: bytes | None) -> None:
        at = 0
        for position, count in zip(index, counts(self.shape, self.chunks), strict=True):
            at = at * count + position
        if not self.checksums.startswith(stored_checksum(payload or b""), at * CHECKSUM_DIGITS):
            raise Damaged(NOT_AS_CONVERTED)

    def _flat_range(self, inner: Box) -> slice | None:
        """The range of the flattened chunk that covers the box `inner`, or None if that is the whole chunk."""
        first = last = 0
        for span, length in zip(inner, self.chunks, strict=True):
            first, last = first * length + span.start, last * length + span.stop - 1
        return slice(first, last + 1) if last + 1 - first < prod(self.chunks) else None

    def _load(self, index: Shape, buffer: np.ndarray, wanted: slice | None = None) -> np.ndarray:
        """The chunk, in `buffer` or as the cache holds it. It is 0-d if it holds one value, in any order of reads."""
        if self._cache is None:
            return self._load_stored(index, buffer, wanted)
        key = (self.file, self.path, index)
        if (chunk := self._cache.get(key)) is None:
            self._cache.put(key, chunk := self._load_stored(index, buffer, None))
        return chunk

    def _load_stored(self, index: Shape, buffer: np.ndarray, wanted: slice | None) -> np.ndarray:
        try:
            payload = self._stored(index)
            return payload if isinstance(payload, np.ndarray) else self._decoded(index, payload, buffer, wanted)
        except Exception as error:
            raise blame(error, self.file, f"chunk {list(index)} of {self.path}") from None

    def _stored(self, index: Shape) -> bytes | np.ndarray:
        """The chunk's stored bytes, or its one value if it is absent or equals a constant chunk that was read."""
        payload = self._fetch(index)
        if self.checksums:
            self._check(index, payload)
        if payload is None:
            return self._fill
        for known, value in self._constants:
            if payload == known:
                return value
        return payload

    def _decoded(self, index: Shape, payload: bytes, buffer: np.ndarray, wanted: slice | None) -> np.ndarray:
        self._decode(index, payload, buffer, wanted)
        if wanted is None and _may_be_constant(payload, buffer) and is_constant(buffer):
            return self._remember(payload, buffer.reshape(-1)[:1].reshape(()).astype(self.dtype))
        return buffer

    def _remember(self, payload: bytes, value: np.ndarray) -> np.ndarray:
        self._constants = ((payload, value), *self._constants[: MOST_CONSTANTS - 1])
        return value


def _may_be_constant(payload: bytes, chunk: np.ndarray) -> bool:
    return 0 < len(payload) * CONSTANT_RATIO <= chunk.nbytes


def _is_even(summary: Summary) -> bool:
    """Whether a chunk of a single value could have these totals."""
    return summary.total.item(0) % summary.count == 0 and is_constant(summary.total)


def is_constant(values: np.ndarray) -> bool:
    """Whether all values are equal bit for bit, so that NaN equals NaN and zeros keep their sign."""
    if values.dtype.kind == "O":
        return False
    bits = values.reshape(-1).view(f"u{values.itemsize}")
    # A sample settles most chunks. Its prime stride meets every position of the short last axes.
    sample = bits[::1009] if bits.size > 2**16 else bits[:1]
    return all(part.min() == part.max() for part in (sample, bits))


def check_chunk_size(file: str, path: str, chunks: Shape, dtype: np.dtype) -> None:
    """Raise BadFile if one chunk of the array at `path` would decode to more bytes than the limit."""
    if (size := prod(chunks) * dtype.itemsize) > limits.CHUNK_BYTES:
        raise BadFile(
            file,
            f"a chunk of {path} decodes to {size:,} bytes, and the limit is {limits.CHUNK_BYTES:,}; "
            "rewrite the file with smaller chunks",
        )


class StridedArray(Array):
    """An array that lies uncompressed in a file, from `offset` on: netCDF-3, or a contiguous HDF5 dataset."""

    def __init__(
        self, file: ByteFile, path: str, shape: Shape, stored: np.dtype, offset: int, record_bytes: int | None = None
    ) -> None:
        """`record_bytes` is the stride of the first axis, where other variables lie between its steps."""
        self.path, self.shape, self.chunks, self.dtype = path, shape, flat_chunks(shape), stored.newbyteorder("=")
        self._file, self._stored, self._offset, self.is_remote = file, stored, offset, file.is_remote
        self._strides = [stored.itemsize * prod(shape[axis + 1 :]) for axis in range(len(shape))]
        self._unbroken_bytes = stored.itemsize * prod(shape)
        if record_bytes is not None:
            self._strides[0], self._unbroken_bytes = record_bytes, 0

    @property
    def end(self) -> int:
        """The least size of a file that holds the whole array."""
        return self._offset + self._span(self.shape) if prod(self.shape) else 0

    def read(self, box: Box | None = None) -> np.ndarray:
        if box is None and 0 < self._unbroken_bytes <= LONGEST_READ:
            with blaming(self._file.name, self.path):
                content = self._file.get_exactly(self._offset, self._unbroken_bytes)
            return np.ndarray(self.shape, self._stored, content).astype(self.dtype)
        box = whole(self.shape) if box is None else box
        out = np.empty(lengths(box), self.dtype)
        with blaming(self._file.name, self.path):
            for span, part in self._prefetching(box) if self.is_remote else self._pieces(box):
                target = out[part or ...]
                target[...] = np.ndarray(target.shape, self._stored, self._file.get_exactly(*span), 0, self._strides)
        return out

    def _prefetching(self, box: Box) -> Iterator[tuple[Range, Box]]:
        for piece, held in prefetched(self._pieces(box), lambda piece: self._file.prefetch([piece[0]]), AHEAD_BYTES):
            with held:
                yield piece

    def prefetch(self, boxes: Iterable[Box]) -> Prefetch:
        spans = [span for box in boxes for span, _ in self._pieces(box)]
        totals = accumulate(size for _, size in spans)
        return self._file.prefetch(span for span, total in zip(spans, totals, strict=True) if total <= AHEAD_BYTES)

    def _span(self, shape: Shape) -> int:
        """The bytes from the first to the last cell of a box of this shape."""
        return self.dtype.itemsize + sum((size - 1) * n for size, n in zip(shape, self._strides, strict=True))

    def _pieces(self, box: Box) -> Iterator[tuple[Range, Box]]:
        """The ranges that hold a box, each with its part of the box. None is long, or mostly unwanted."""
        origin = self._offset + sum(s.start * n for s, n in zip(box, self._strides, strict=True))
        pending = [whole(shape)] if prod(shape := lengths(box)) else []
        while pending:
            part = pending.pop()
            span, wanted = self._span(shape := lengths(part)), prod(shape) * self.dtype.itemsize
            axis = next((axis for axis, size in enumerate(shape) if size > 1), None)
            if axis is not None and (span > LONGEST_READ or span > 2 * wanted + CHEAP_GAP * shape[axis]):
                middle = part[axis].start + shape[axis] // 2
                for half in (slice(middle, part[axis].stop), slice(part[axis].start, middle)):
                    pending.append((*part[:axis], half, *part[axis + 1 :]))
            else:
                yield (origin + sum(s.start * n for s, n in zip(part, self._strides, strict=True)), span), part

"""Reads the fields of a block: once for all tables, and no chunk that none of them selects."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import product
from math import prod
from typing import Any

import numpy as np

from cubetally.cf.field import Field, Stored
from cubetally.engine.grid import Grid, cut, outer
from cubetally.expressions.values import Values
from cubetally.storage.source import Box

Flags = Sequence[np.ndarray]  # for each axis of the grid, the positions that a sweep selects


@dataclass(frozen=True, slots=True)
class Constant(Values):
    """The one value of a chunk."""

    stored: bytes = b""


class WholeFields:
    """Fields that are small beside the cells swept, such as coordinates and weights. Each is read once."""

    def __init__(self, most_cells: int) -> None:
        self._most_cells = most_cells
        self._values: dict[Field, Values] = {}

    def hold(self, fields: Sequence[Field], grid: Grid) -> bool:
        sizes = {dim: size for field in fields for dim, size in zip(field.dims, field.shape, strict=True)}
        minor = all(field.role != "data" or len(field.dims) < len(grid.dims) - 1 for field in fields)
        return minor and prod(sizes.values()) <= self._most_cells

    def read(self, field: Field, grid: Grid) -> Values:
        if field not in self._values:
            self._values[field] = field.read()
        return grid.spread(self._values[field], field.dims)


class FieldReader:
    """One field on one grid."""

    def __init__(self, field: Field, grid: Grid, whole: WholeFields, selections: Sequence[Flags]) -> None:
        self.field, self._grid = field, grid
        self._axes = [grid.dims.index(dim) for dim in field.dims]
        self._whole = whole.read(field, grid) if whole.hold([field], grid) else None
        self._selections = [[flags[axis] for axis in self._axes] for flags in selections]
        self._is_all_selected = any(all(along.all() for along in flags) for flags in self._selections)
        self.is_chunk = (
            self._whole is None
            and field.stored is not None
            and all(
                min(length, grid.shape[axis]) == grid.block[axis]
                for length, axis in zip(field.stored.array.chunks, self._axes, strict=True)
            )
        )

    def read(self, index: tuple[int, ...], buffers: "Buffers") -> Values:
        stored = self.field.stored
        if stored and self.is_chunk:
            buffer = buffers.lend(self.field, stored.array.chunks, stored.array.dtype)
            chunk = stored.array.read_chunk(tuple([index[axis] for axis in self._axes]), buffer)
            if chunk.ndim == 0:
                return buffers.constant(self, stored, chunk)
            return self.spread(Values(chunk) if stored.verbatim else stored.decode(chunk))
        box = self._grid.box(index)
        if self._whole is not None:
            return self._whole.rearranged(lambda array: cut(array, box))
        own = tuple(box[axis] for axis in self._axes)
        if stored and not self._is_all_selected:
            return self.spread(stored.decode(self._read_selected(stored, own)))
        return self.spread(self.field.read(own))

    def spread(self, values: Values) -> Values:
        return self._grid.spread(values, self.field.dims)

    def _read_selected(self, stored: Stored, box: Box) -> np.ndarray:
        """Chunks that nobody selects are left as zeros, which nobody looks at."""
        starts = [
            np.maximum(np.arange(span.start // step * step, span.stop, step), span.start) - span.start
            for span, step in zip(box, stored.array.chunks, strict=True)
        ]
        wanted = np.zeros([len(along) for along in starts], bool)
        for flags in self._selections:
            axes = zip(flags, box, starts, strict=True)
            wanted |= outer([np.asarray(np.logical_or.reduceat(along[span], at)) for along, span, at in axes])
        if wanted.all():
            return stored.array.read(box)
        block = np.zeros([span.stop - span.start for span in box], stored.array.dtype)
        edges = [[*along.tolist(), length] for along, length in zip(starts, block.shape, strict=True)]
        for runs in _boxes(wanted):
            inner = tuple(slice(edge[first], edge[last]) for edge, (first, last) in zip(edges, runs, strict=True))
            source = (slice(s.start + i.start, s.start + i.stop) for s, i in zip(box, inner, strict=True))
            block[inner] = stored.array.read(tuple(source))
        return block


def _boxes(wanted: np.ndarray) -> Any:
    """(start, stop) for each axis, of boxes that together cover the flagged places."""
    axes = range(wanted.ndim)
    projections = [np.asarray(wanted.any(tuple(other for other in axes if other != axis))) for axis in axes]
    if not np.array_equal(outer(projections), wanted):
        return [[(at, at + 1) for at in index] for index in np.argwhere(wanted).tolist()]
    changes = (np.flatnonzero(np.diff(flags, prepend=False, append=False)) for flags in projections)
    return product(*(found.reshape(-1, 2).tolist() for found in changes))


class Buffers:
    """One thread's chunk buffers, reused from block to block."""

    MOST_CONSTANTS = 1024

    def __init__(self) -> None:
        self._free: dict[tuple[tuple[int, ...], np.dtype], list[np.ndarray]] = {}
        self._lent: dict[Field, np.ndarray] = {}
        self._constants: dict[tuple[FieldReader, bytes], Values] = {}

    def lend(self, field: Field, shape: tuple[int, ...], dtype: np.dtype) -> np.ndarray:
        free = self._free.get((shape, dtype))
        self._lent[field] = buffer = free.pop() if free else np.empty(shape, dtype)
        return buffer

    def take_back(self, field: Field) -> None:
        if (buffer := self._lent.pop(field, None)) is not None:
            self._free.setdefault((buffer.shape, buffer.dtype), []).append(buffer)

    def constant(self, reader: FieldReader, stored: Stored, chunk: np.ndarray) -> Values:
        key = (reader, chunk.tobytes())
        if key not in self._constants:
            if len(self._constants) > self.MOST_CONSTANTS:
                self._constants.clear()
            values = reader.spread(stored.decode(np.array(chunk)))
            self._constants[key] = Constant(values.data, values.gaps, key[1])
        return self._constants[key]


class Block:
    """The fields at one index of the grid, read on first use."""

    def __init__(self, index: tuple[int, ...], readers: dict[Field, FieldReader], buffers: Buffers) -> None:
        self.index, self.readers, self._buffers = index, readers, buffers
        self._values: dict[Field, Values] = {}

    def __getitem__(self, field: Field) -> Values:
        if field not in self._values:
            self._values[field] = self.readers[field].read(self.index, self._buffers)
        return self._values[field]

    def lasting(self, field: Field) -> Values:
        """Values that outlive the block, whose buffers are reused."""
        return self[field].rearranged(np.array) if self.readers[field].is_chunk else self[field]

    def release(self, field: Field) -> None:
        if self._values.pop(field, None) is not None:
            self._buffers.take_back(field)

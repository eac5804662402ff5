"""Reads the fields of a block: once for all tables, and no chunk that none of them selects."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import product
from math import prod
from typing import Any

import numpy as np

from cubetally.cf.dataset import ChunkAccess, Variable
from cubetally.engine.block_grid import BlockGrid, cut, outer
from cubetally.expressions.values import Values
from cubetally.io.source import Box

Flags = Sequence[np.ndarray]  # for each axis of the grid, the positions that a sweep selects


@dataclass(frozen=True, slots=True)
class Constant(Values):
    """The one value of a chunk."""

    stored: bytes = b""


class SmallVariables:
    """Fields that are small beside the cells swept, such as coordinates and weights. Each is read once."""

    def __init__(self, most_cells: int) -> None:
        self._most_cells = most_cells
        self._values: dict[Variable, Values] = {}

    def hold(self, variables: Sequence[Variable], grid: BlockGrid) -> bool:
        sizes = {dim: size for variable in variables for dim, size in zip(variable.dims, variable.shape, strict=True)}
        minor = all(variable.role != "data" or len(variable.dims) < len(grid.dims) - 1 for variable in variables)
        return minor and prod(sizes.values()) <= self._most_cells

    def read(self, variable: Variable, grid: BlockGrid) -> Values:
        if variable not in self._values:
            self._values[variable] = variable.read()
        return grid.spread(self._values[variable], variable.dims)


class VariableReader:
    """One field on one grid."""

    def __init__(self, variable: Variable, grid: BlockGrid, whole: SmallVariables, selections: Sequence[Flags]) -> None:
        self.variable, self._grid = variable, grid
        self._axes = [grid.dims.index(dim) for dim in variable.dims]
        self._whole = whole.read(variable, grid) if whole.hold([variable], grid) else None
        self._selections = [[flags[axis] for axis in self._axes] for flags in selections]
        self._is_all_selected = any(all(along.all() for along in flags) for flags in self._selections)
        self.is_chunk = (
            self._whole is None
            and variable.stored is not None
            and all(
                min(length, grid.shape[axis]) == grid.block[axis]
                for length, axis in zip(variable.stored.array.chunks, self._axes, strict=True)
            )
        )

    def read(self, index: tuple[int, ...], buffers: "Buffers") -> Values:
        stored = self.variable.stored
        if stored and self.is_chunk:
            buffer = buffers.lend(self.variable, stored.array.chunks, stored.array.dtype)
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
        return self.spread(self.variable.read(own))

    def spread(self, values: Values) -> Values:
        return self._grid.spread(values, self.variable.dims)

    def _read_selected(self, stored: ChunkAccess, box: Box) -> np.ndarray:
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
        self._lent: dict[Variable, np.ndarray] = {}
        self._constants: dict[tuple[VariableReader, bytes], Values] = {}

    def lend(self, variable: Variable, shape: tuple[int, ...], dtype: np.dtype) -> np.ndarray:
        free = self._free.get((shape, dtype))
        self._lent[variable] = buffer = free.pop() if free else np.empty(shape, dtype)
        return buffer

    def take_back(self, variable: Variable) -> None:
        if (buffer := self._lent.pop(variable, None)) is not None:
            self._free.setdefault((buffer.shape, buffer.dtype), []).append(buffer)

    def constant(self, reader: VariableReader, stored: ChunkAccess, chunk: np.ndarray) -> Values:
        key = (reader, chunk.tobytes())
        if key not in self._constants:
            if len(self._constants) > self.MOST_CONSTANTS:
                self._constants.clear()
            values = reader.spread(stored.decode(np.array(chunk)))
            self._constants[key] = Constant(values.data, values.mask, key[1])
        return self._constants[key]


class Block:
    """The fields at one index of the grid, read on first use."""

    def __init__(self, index: tuple[int, ...], readers: dict[Variable, VariableReader], buffers: Buffers) -> None:
        self.index, self.readers, self._buffers = index, readers, buffers
        self._values: dict[Variable, Values] = {}

    def __getitem__(self, variable: Variable) -> Values:
        if variable not in self._values:
            self._values[variable] = self.readers[variable].read(self.index, self._buffers)
        return self._values[variable]

    def lasting(self, variable: Variable) -> Values:
        """Values that outlive the block, whose buffers are reused."""
        return self[variable].rearranged(np.array) if self.readers[variable].is_chunk else self[variable]

    def release(self, variable: Variable) -> None:
        if self._values.pop(variable, None) is not None:
            self._buffers.take_back(variable)

"""Reads the variables of a block: once for all tables, and no chunk that none of them selects."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import product
from math import prod

import numpy as np

from cubetally.cf.dataset import ChunkAccess, Variable
from cubetally.engine.reduce.block_grid import BlockGrid, cut, outer
from cubetally.expressions.values import Values
from cubetally.io.bytestores.prefetching import Prefetch
from cubetally.io.source import Box, lengths
from cubetally.query.groupers.base import EncodedGroups, ResolvedGrouper
from cubetally.statistics.summaries import Summary, SummaryRequest, summarize

AxisSelection = Sequence[np.ndarray]  # for each axis of the grid, the positions that a query selects


@dataclass(frozen=True, slots=True)
class Constant(Values):
    """The values of a chunk whose cells are all equal, as an array of one cell."""

    stored: bytes = b""  # the value before decoding, by which equal chunks are recognised


class SmallVariables:
    """Holds the variables that are small beside the data, such as coordinates and weights. Each is read once, whole."""

    def __init__(self, most_cells: int) -> None:
        self._most_cells = most_cells
        self._values: dict[Variable, Values] = {}
        self._groups: dict[tuple[ResolvedGrouper, tuple[str, ...]], EncodedGroups] = {}

    def covers(self, variables: Sequence[Variable], grid: BlockGrid) -> bool:
        """Whether these variables, broadcast against each other, count as small."""
        sizes = {dim: size for variable in variables for dim, size in zip(variable.dims, variable.shape, strict=True)}
        minor = all(variable.role != "data" or len(variable.dims) < len(grid.dims) - 1 for variable in variables)
        return minor and prod(sizes.values()) <= self._most_cells

    def read(self, variable: Variable, grid: BlockGrid) -> Values:
        """All the variable's values, on the grid's axes."""
        if variable not in self._values:
            self._values[variable] = variable.read()
        return grid.spread(self._values[variable], variable.dims)

    def groups(self, key: ResolvedGrouper, grid: BlockGrid) -> EncodedGroups:
        """The groups of a key on small variables, on the grid's axes. Queries with the same key share them."""
        if (key, grid.dims) not in self._groups:
            self._groups[key, grid.dims] = key.factorize(*(self.read(variable, grid) for variable in key.variables))
        return self._groups[key, grid.dims]


class VariableReader:
    """Reads one variable block by block. `selections` are those of the queries that use it."""

    def __init__(
        self, variable: Variable, grid: BlockGrid, small: SmallVariables, selections: Sequence[AxisSelection]
    ) -> None:
        self.variable, self._grid = variable, grid
        self._axes = [grid.dims.index(dim) for dim in variable.dims]
        self._whole = small.read(variable, grid) if small.covers([variable], grid) else None
        self._selections = [[selected[axis] for axis in self._axes] for selected in selections]
        self._is_all_selected = any(all(along.all() for along in selected) for selected in self._selections)
        self.is_remote = self._whole is None and variable.stored is not None and variable.stored.array.is_remote
        self.is_shared = len(selections) > 1
        # A block that is just one chunk is read into a reused buffer, or as a `Constant`.
        self.is_chunk = (
            self._whole is None
            and variable.stored is not None
            and all(
                min(length, grid.shape[axis]) == grid.block[axis]
                for length, axis in zip(variable.stored.array.chunks, self._axes, strict=True)
            )
        )

    def read(self, index: tuple[int, ...], buffers: "Buffers") -> Values:
        """The decoded values of the block at this index, on the grid's axes."""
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

    def read_ahead(self, indexes: Iterable[tuple[int, ...]]) -> None:
        """Has the system begin to load the blocks at these indexes, if each is one chunk."""
        if self.is_chunk and (stored := self.variable.stored):
            stored.array.read_ahead(tuple([index[axis] for axis in self._axes]) for index in indexes)

    def prefetch(self, index: tuple[int, ...]) -> Prefetch:
        """Begins to fetch the selected chunks of the block at this index."""
        assert self.variable.stored is not None
        own = tuple(self._grid.span(axis, index[axis]) for axis in self._axes)
        boxes = [own] if self._is_all_selected else self._selected_boxes(self.variable.stored, own)
        return self.variable.stored.array.prefetch(boxes)

    def read_summary(self, index: tuple[int, ...], buffers: "Buffers", request: SummaryRequest) -> Summary | Values:
        """The summary of a block that is one whole chunk, or its values if it is constant."""
        stored = self.variable.stored
        assert stored is not None
        buffer = buffers.lend(self.variable, stored.array.chunks, stored.array.dtype)
        found = stored.array.read_summary(index, buffer, request)
        buffers.take_back(self.variable)
        return found if isinstance(found, Summary) else buffers.constant(self, stored, found)

    def spread(self, values: Values) -> Values:
        """Values of this variable, put on the grid's axes."""
        return self._grid.spread(values, self.variable.dims)

    def _read_selected(self, stored: ChunkAccess, box: Box) -> np.ndarray:
        """The stored values in a box. Chunks that no query selects are not read, and repeat one that is."""
        if (boxes := self._selected_boxes(stored, box)) == [box]:
            return stored.array.read(box)
        shape, block = lengths(box), None
        for source in boxes:
            part = stored.array.read(source)
            if block is None:  # zeros would be taken for values of the file, by the watch for markers
                block = np.full(shape, part.flat[0], part.dtype)
            block[tuple(slice(s.start - b.start, s.stop - b.start) for s, b in zip(source, box, strict=True))] = part
        return np.zeros(shape, stored.array.dtype) if block is None else block

    def _selected_boxes(self, stored: ChunkAccess, box: Box) -> list[Box]:
        """The parts of a box that lie in chunks of which some query selects a cell."""
        starts = [
            np.maximum(np.arange(span.start // step * step, span.stop, step), span.start) - span.start
            for span, step in zip(box, stored.array.chunks, strict=True)
        ]
        wanted = np.zeros([len(along) for along in starts], bool)
        for selected in self._selections:
            axes = zip(selected, box, starts, strict=True)
            wanted |= outer([np.asarray(np.logical_or.reduceat(along[span], at)) for along, span, at in axes])
        if wanted.all():
            return [box]
        edges = [[*(along + span.start).tolist(), span.stop] for along, span in zip(starts, box, strict=True)]
        return [
            tuple(slice(edge[first], edge[last]) for edge, (first, last) in zip(edges, runs, strict=True))
            for runs in _boxes(wanted)
        ]


def _boxes(wanted: np.ndarray) -> Iterable[Sequence[Sequence[int]]]:
    """(start, stop) for each axis, of boxes that together cover the flagged places."""
    axes = range(wanted.ndim)
    projections = [np.asarray(wanted.any(tuple(other for other in axes if other != axis))) for axis in axes]
    if not np.array_equal(outer(projections), wanted):
        return [[(at, at + 1) for at in index] for index in np.argwhere(wanted).tolist()]
    changes = (np.flatnonzero(np.diff(selected, prepend=False, append=False)) for selected in projections)
    return product(*(found.reshape(-1, 2).tolist() for found in changes))


class Buffers:
    """One thread's chunk buffers, reused from block to block."""

    MOST_CONSTANTS = 1024

    def __init__(self) -> None:
        self._free: dict[tuple[tuple[int, ...], np.dtype], list[np.ndarray]] = {}
        self._lent: dict[Variable, np.ndarray] = {}
        self._constants: dict[tuple[VariableReader, bytes], Values] = {}

    def lend(self, variable: Variable, shape: tuple[int, ...], dtype: np.dtype) -> np.ndarray:
        """A buffer for the variable's next chunk."""
        free = self._free.get((shape, dtype))
        self._lent[variable] = buffer = free.pop() if free else np.empty(shape, dtype)
        return buffer

    def take_back(self, variable: Variable) -> None:
        """Frees the variable's buffer, if it has one."""
        if (buffer := self._lent.pop(variable, None)) is not None:
            self._free.setdefault((buffer.shape, buffer.dtype), []).append(buffer)

    def constant(self, reader: VariableReader, stored: ChunkAccess, chunk: np.ndarray) -> Values:
        """The decoded value of a constant chunk. Such values recur, so they are remembered."""
        key = (reader, chunk.tobytes())
        if key not in self._constants:
            if len(self._constants) > self.MOST_CONSTANTS:
                self._constants.clear()
            values = reader.spread(stored.decode(np.array(chunk)))
            self._constants[key] = Constant(values.data, values.mask, key[1])
        return self._constants[key]


class Block:
    """The values of each variable in one block, read on first use."""

    def __init__(self, index: tuple[int, ...], readers: dict[Variable, VariableReader], buffers: Buffers) -> None:
        self.index, self.readers, self._buffers = index, readers, buffers
        self._values: dict[Variable, Values] = {}

    def __getitem__(self, variable: Variable) -> Values:
        if variable not in self._values:
            self._values[variable] = self.readers[variable].read(self.index, self._buffers)
        return self._values[variable]

    def summary(self, variable: Variable, request: SummaryRequest) -> Summary | None:
        """None if the variable is constant here. One that several queries read is decoded, so that it is read once."""
        reader = self.readers[variable]
        found = self[variable] if reader.is_shared else reader.read_summary(self.index, self._buffers, request)
        if isinstance(found, Summary):
            return found
        self._values[variable] = found
        return None if isinstance(found, Constant) else summarize(found.data, request)

    def detached(self, variable: Variable) -> Values:
        """A variable's values, copied if they lie in a buffer that the next block will reuse."""
        return self[variable].rearranged(np.array) if self.readers[variable].is_chunk else self[variable]

    def release(self, variable: Variable) -> None:
        """Lets go of a variable that no further query reads in this block."""
        if self._values.pop(variable, None) is not None:
            self._buffers.take_back(variable)

"""A table as a dense array with an axis for each key, held in chunks and never whole in memory."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property, lru_cache
from itertools import islice, product
from math import prod
from typing import Protocol

import numpy as np

from cubetally.cf.dataset import ChunkAccess, Role, Variable, VariableMeta
from cubetally.expressions.values import Values
from cubetally.io.source import Array, Box, Shape, chunk_box, counts, lengths, overlaps, shrunk, whole
from cubetally.tables.table import Column, GridMetadata, Key, Table

PRESENT = "`present"  # an array beside the columns, under a name that no config can hold: 1 where there is a row
CACHED_BYTES = 2**26  # of decoded chunks, for each array


@dataclass(frozen=True)
class CubeGrid:
    """The axes of a cube, and the shape of its chunks."""

    keys: tuple[Key, ...]  # in the order of the table's columns; each has one code for each of its levels
    order: tuple[int, ...]  # the key of each axis
    chunks: Shape

    @cached_property
    def axes(self) -> tuple[Key, ...]:
        """The keys in the order of the axes."""
        return tuple(self.keys[at] for at in self.order)

    @cached_property
    def shape(self) -> Shape:
        """The number of levels of each axis."""
        return tuple(len(key.levels) for key in self.axes)

    @cached_property
    def time_axes(self) -> tuple[int, ...]:
        """The axes that are times, or parts of one."""
        return tuple(axis for axis, key in enumerate(self.axes) if key.meta.kind == "time" or key.time_part)

    def indexes(self) -> Iterator[Shape]:
        """The index of every chunk, in C order."""
        return product(*map(range, counts(self.shape, self.chunks)))

    def box(self, index: Shape) -> Box:
        """The cells of one chunk."""
        return chunk_box(index, self.chunks, self.shape)


class Piece(Protocol):
    """One array of one chunk. It has length 1 along the axes along which it does not vary."""

    @property
    def dtype(self) -> np.dtype: ...

    def load(self) -> Values:
        """The values."""

    def compressed(self, shape: Shape, dtype: np.dtype) -> bytes | None:
        """The values as Blosc data, if they are held so, in this shape and type, and need no fill value."""


@dataclass(frozen=True)
class PieceInMemory:
    """A `Piece` that simply holds its values."""

    values: Values

    @property
    def dtype(self) -> np.dtype:
        return self.values.data.dtype

    def load(self) -> Values:
        return self.values

    def compressed(self, shape: Shape, dtype: np.dtype) -> None:
        return None


Chunks = Mapping[Shape, Mapping[str, Piece]]  # by the chunk's index, and then by the array's name


@dataclass(frozen=True, eq=False)
class Cube:
    """A finished table. Where a combination of keys has no row, every column is missing."""

    name: str
    grid: CubeGrid
    columns: tuple[Column, ...]  # without values: those are empty, and give the type alone
    chunks: Chunks
    rows: int
    fills: dict[str, int] = field(default_factory=dict)  # what marks the missing cells of the integer columns with any
    area: np.ndarray | None = None  # as `Table.area`, on the axes, with length 1 along those of time
    grid_metadata: tuple[GridMetadata, ...] = ()

    def __len__(self) -> int:
        return self.rows

    @property
    def keys(self) -> tuple[Key, ...]:
        """The keys, each with one code for each of its levels."""
        return self.grid.keys

    @property
    def outline(self) -> Table:
        """The keys and columns without any rows, for callers that look at levels and metadata alone."""
        return Table(self.name, self.keys, self.columns, grid_metadata=self.grid_metadata)

    @property
    def is_complete(self) -> bool:
        """Whether every combination of keys has a row."""
        return self.rows == prod(self.grid.shape)

    def array(self, name: str) -> "CubeArray":
        """A column or PRESENT, in the type and with the fill value that its files have."""
        if name == PRESENT:
            return CubeArray(self, name, np.dtype(np.uint8))
        return CubeArray(self, name, next(column.values.data.dtype for column in self.columns if column.name == name))

    def variable(self, name: str) -> Variable:
        """A column or PRESENT, with the values that a `Table` would hold."""
        array = self.array(name)
        units = next((column.units for column in self.columns if column.name == name), None)

        def decode(data: np.ndarray) -> Values:
            if data.dtype.kind == "f":
                return Values(data.astype(np.float64, copy=False))
            mask = None if array.fill is None else np.asarray(data == array.fill)
            return Values(data, mask if mask is not None and mask.any() else None)

        meta = VariableMeta("float" if array.dtype.kind == "f" else "integer", units)
        stored = ChunkAccess(array, decode, verbatim=False)
        role: Role = "other" if name == PRESENT else "data"
        return Variable(name, array.dims, array.shape, meta, role, lambda box: decode(array.view(box)), stored)

    def to_table(self, box: Box | None = None) -> Table:
        """The rows within `box`, by default all, in memory."""
        box = box or whole(self.grid.shape)
        as_keyed = np.argsort(self.grid.order)
        present = self.array(PRESENT).read(box).transpose(as_keyed) != 0

        def rows(name: str) -> Values:
            return self.variable(name).read(box).rearranged(lambda array: array.transpose(as_keyed)[present])

        keys = []
        for at, (key, axis) in enumerate(zip(self.keys, as_keyed, strict=True)):
            codes = np.arange(box[axis].start, box[axis].stop, dtype=np.int32).reshape(-1, *[1] * (len(box) - at - 1))
            keys.append(_pruned(replace(key, codes=np.broadcast_to(codes, present.shape)[present])))
        columns = tuple(replace(column, values=widened(rows(column.name))) for column in self.columns)
        area = None
        if self.area is not None:
            area = np.broadcast_to(self.area, self.grid.shape)[box].transpose(as_keyed)[present]
        return Table(self.name, tuple(keys), columns, area, grid_metadata=self.grid_metadata)

    def first_box(self, most_rows: int) -> Box:
        """The first part of the cube that has at most so many cells. The last axes stay whole as far as they can."""
        return whole(shrunk(self.grid.shape, most_rows))


def _pruned(key: Key) -> Key:
    """The key without the levels that no row has, and without what it holds for those."""
    used = np.flatnonzero(np.bincount(key.codes, minlength=len(key.levels)))
    if len(used) == len(key.levels):
        return key
    units = key.level_units and tuple(key.level_units[at] for at in used)
    return replace(key.pruned(), level_units=units, bounds=None if key.bounds is None else key.bounds[used])


def widened(values: Values) -> Values:
    """The values as float64, int64 or uint64."""
    data = values.data
    dtype = np.float64 if data.dtype.kind == "f" else np.uint64 if data.dtype == np.uint64 else np.int64
    return Values(data.astype(dtype, copy=False), values.mask)


class CubeArray(Array):
    """One array of a cube. Missing floats are NaN, and missing integers are `fill`."""

    def __init__(self, cube: Cube, name: str, dtype: np.dtype) -> None:
        self._cube, self.path, self.dtype, self.fill = cube, name, dtype, cube.fills.get(name)
        self.dims = tuple(key.name for key in cube.grid.axes)
        self.shape, self.chunks, self.attrs, self.from_netcdf = cube.grid.shape, cube.grid.chunks, {}, False
        self._recent = lru_cache(max(CACHED_BYTES // (prod(self.chunks) * dtype.itemsize), 1))(self.chunk)

    def __reduce__(self) -> tuple[type, tuple[Cube, str, np.dtype]]:
        return type(self), (self._cube, self.path, self.dtype)

    def chunk(self, index: Shape) -> np.ndarray:
        """A chunk's values, with length 1 along the axes along which they do not vary."""
        values = self._cube.chunks[index][self.path].load()
        data = values.data.astype(self.dtype, copy=False)
        if values.mask is None:
            return data
        return np.where(values.mask, self.dtype.type(np.nan if self.fill is None else self.fill), data)

    def compressed(self, index: Shape) -> bytes | None:
        """A whole chunk as Blosc data, if it is held so."""
        return self._cube.chunks[index][self.path].compressed(self.chunks, self.dtype)

    def read(self, box: Box | None = None) -> np.ndarray:
        box = whole(self.shape) if box is None else box
        out = np.empty(lengths(box), self.dtype)
        for index, inner, outer in overlaps(box, self.chunks):
            out[outer] = self._within(index, inner)
        return out

    def view(self, box: Box) -> np.ndarray:
        """As `read`, but without a copy where the box lies in one chunk. The values must not be written to."""
        parts = list(islice(overlaps(box, self.chunks), 2))
        if len(parts) == 1 and (values := self._within(*parts[0][:2])).shape == lengths(box):
            return values
        return self.read(box)

    def _within(self, index: Shape, inner: Box) -> np.ndarray:
        chunk = self._recent(index)
        return chunk[tuple(span if n > 1 else slice(None) for span, n in zip(inner, chunk.shape, strict=True))]

    def read_chunk(self, index: Shape, buffer: np.ndarray) -> np.ndarray:
        chunk = self.chunk(index)
        if chunk.size == 1:
            return chunk.reshape(())
        shape = lengths(self._cube.grid.box(index))
        return chunk if chunk.shape == shape else np.broadcast_to(chunk, shape).copy()

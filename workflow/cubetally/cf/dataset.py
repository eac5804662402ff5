"""Variable and Dataset: lazily decoded values with named dimensions, of one file, of joined files or of a table."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any, Literal

import numpy as np

from cubetally.cf.doubts import Doubt
from cubetally.cf.rounding import Rounding
from cubetally.expressions.values import Values
from cubetally.io.source import Array, Box, whole

ValueKind = Literal["float", "integer", "text", "time"]  # a time is an int64 stamp: see cf.stamps
HorizontalAxis = Literal["lat", "lon"]
Role = Literal["data", "coordinate", "other"]  # other: bounds, grid mappings, cell measures, further times
Reader = Callable[[Box], Values]

ROW = "row"  # the one dimension of a table that is read as a Dataset


@dataclass(frozen=True)
class VariableMeta:
    """The kind, units and precision of a variable's values: all that is needed to compare, select and print them."""

    kind: ValueKind
    units: str | None = None
    calendar: str | None = None  # of a time
    axis: HorizontalAxis | None = None
    is_float32: bool = False  # known to float32 precision only
    year_start: int = 1  # of a time or its `year`: the month in which years begin
    period: str | None = None  # of a time that is the start of a period: "daily" or another of PERIODS
    rounding: Rounding | None = None  # of packed or converted values, for comparing them with numbers
    is_snapshot: bool = False  # in a file whose other variables are not: see cf.snapshots


@dataclass(frozen=True)
class ChunkAccess:
    """A variable's stored array and the function that decodes it, for callers that read chunk by chunk."""

    array: Array
    decode: Callable[[np.ndarray], Values]  # takes any shape, 0-d too; may overwrite its argument and return it
    verbatim: bool  # `decode` changes nothing and masks nothing


@dataclass(frozen=True, eq=False)
class Variable:
    """A named array whose values are read and decoded on request, a box at a time."""

    name: str
    dims: tuple[str, ...]
    shape: tuple[int, ...]
    meta: VariableMeta
    role: Role
    reader: Reader  # safe from several threads; callers never write to its result
    stored: ChunkAccess | None = None  # only for numbers, with the dimensions of the variable
    doubts: Callable[[], Iterable[Doubt]] = tuple  # those that the values read so far gave rise to, with their paths
    inputs: tuple["Variable", ...] = ()  # those that it is computed from, if any

    def sources(self) -> list["Variable"]:
        """The variables that are read to give this one: itself, unless it is computed."""
        return [source for each in self.inputs for source in each.sources()] or [self]

    def read(self, box: Box | None = None) -> Values:
        """The decoded values in `box`; by default all of them."""
        return self.reader(whole(self.shape) if box is None else box)


def in_memory(
    name: str, dims: tuple[str, ...], values: Values, meta: VariableMeta, role: Role = "coordinate"
) -> Variable:
    """A Variable over values that are already in memory."""
    return Variable(name, dims, values.data.shape, meta, role, lambda box: part_of(values, box))


def index_variable(dim: str, size: int) -> Variable:
    """A coordinate that counts 0, 1, 2, ... along a dimension that has none."""

    def reader(box: Box) -> Values:
        return Values(np.arange(box[0].start, box[0].stop, box[0].step, dtype=np.int64))

    return Variable(dim, (dim,), (size,), VariableMeta("integer"), "coordinate", reader)


def part_of(values: Values, box: Box) -> Values:
    """A view of the values, and of their mask, within a box."""
    index: Any = (*box, ...)
    return values.rearranged(lambda array: array[index])


def read_vertices(reader: Reader, dims: tuple[str, ...], count: int, spans: dict[str, slice]) -> Values:
    """Read a bounds variable on `dims`, within `spans`. The result has the axes of `spans`, then `count` vertices."""
    found = reader(tuple(spans.get(dim, slice(0, count)) for dim in dims))
    order = [dims.index(dim) for dim in (*spans, *(dim for dim in dims if dim not in spans))]
    return found.rearranged(lambda array: array.transpose(order))


@dataclass(frozen=True, eq=False)
class Dataset:
    """Variables that share dimensions by name, as in xarray, with the weights and doubts that go with them."""

    path: str  # for messages
    variables: Mapping[str, Variable]  # by the name that the config uses
    sizes: dict[str, int]
    aliases: dict[str, str] = field(default_factory=dict)  # "time", "lat" and "lon", to the variables they mean
    unusable: dict[str, str] = field(default_factory=dict)  # names that exist but cannot be read or told apart, and why
    # "area" and "time" weights, for a variable's name. They raise UserError where there is no such measure.
    measures: Mapping[str, Callable[[str], Variable]] = field(default_factory=dict)
    # For a latitude and a longitude, a row for each value: the two ends of an axis's cell, or else all its corners.
    cell_bounds: Callable[[Variable, Variable], tuple[np.ndarray | None, np.ndarray | None]] = lambda *_: (None, None)
    # Those of the header, without the file's path. Finding them reads coordinates.
    doubts: Callable[[], list[Doubt]] = list

    def find(self, name: str) -> Variable | None:
        """The variable with this name or alias, or None. `cf.lookup.lookup` also finds parts of times."""
        return self.variables.get(self.aliases.get(name, name))

    def data_variables(self) -> list[str]:
        """The sorted names of the data variables that hold numbers."""
        return sorted(
            name
            for name, found in self.variables.items()
            if found.role == "data" and found.meta.kind in ("float", "integer")
        )

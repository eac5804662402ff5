"""Decoded variables, and the dataset that holds those of one file, of joined files, or of a table."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, Literal

import numpy as np

from cubetally.expressions.values import Values
from cubetally.io.source import Array, Box

ValueKind = Literal["float", "integer", "text", "time"]  # a time is an int64 stamp: see cf.stamps
HorizontalAxis = Literal["lat", "lon"]
Role = Literal["data", "coordinate", "other"]  # other: bounds, grid mappings, cell measures, further times


@dataclass(frozen=True)
class VariableMeta:
    """What it takes to compare, select and print values."""

    kind: ValueKind
    units: str | None = None
    calendar: str | None = None  # of a time
    axis: HorizontalAxis | None = None
    is_float32: bool = False  # known to float32 precision only


@dataclass(frozen=True)
class ChunkAccess:
    """The way to a field's chunks, for a scan that reads them itself."""

    array: Array
    decode: Callable[[np.ndarray], Values]  # takes any shape, 0-d too; may overwrite its argument and return it
    verbatim: bool  # `decode` changes nothing and finds no gap


@dataclass(frozen=True, eq=False)
class Variable:
    name: str
    dims: tuple[str, ...]
    shape: tuple[int, ...]
    meta: VariableMeta
    role: Role
    reader: Callable[[Box], Values]  # safe from several threads; callers never write to its result
    stored: ChunkAccess | None = None  # only for numbers, with the dimensions of the field

    def read(self, box: Box | None = None) -> Values:
        return self.reader(tuple(slice(0, size) for size in self.shape) if box is None else box)


def in_memory(
    name: str, dims: tuple[str, ...], values: Values, meta: VariableMeta, role: Role = "coordinate"
) -> Variable:
    """A field whose values are in memory."""
    return Variable(name, dims, values.data.shape, meta, role, lambda box: part_of(values, box))


def index_variable(dim: str, size: int) -> Variable:
    """The positions along a dimension that has no coordinate."""

    def reader(box: Box) -> Values:
        return Values(np.arange(box[0].start, box[0].stop, box[0].step, dtype=np.int64))

    return Variable(dim, (dim,), (size,), VariableMeta("integer"), "coordinate", reader)


def part_of(values: Values, box: Box) -> Values:
    index: Any = (*box, ...)
    return values.rearranged(lambda array: array[index])


ROW = "row"  # the one dimension of a table's cube


@dataclass(frozen=True, eq=False)
class Dataset:
    path: str  # for messages
    variables: Mapping[str, Variable]  # by the name that the config uses
    sizes: dict[str, int]
    aliases: dict[str, str] = field(default_factory=dict)  # "time", "lat" and "lon", to the fields that they find
    unusable: dict[str, str] = field(default_factory=dict)  # names that exist but cannot be read or told apart, and why
    # "area" and "time" weights, for a variable's name. They raise UserError where the cube has no such measure.
    measures: Mapping[str, Callable[[str], Variable]] = field(default_factory=dict)
    # Reasons to doubt the numbers, as sentences without the file's path. Finding them reads coordinates.
    warnings: Callable[[], list[str]] = list

    def find(self, name: str) -> Variable | None:
        return self.variables.get(self.aliases.get(name, name))

    def data_variables(self) -> list[str]:
        """The numeric data variables, by name."""
        return sorted(
            name
            for name, found in self.variables.items()
            if found.role == "data" and found.meta.kind in ("float", "integer")
        )

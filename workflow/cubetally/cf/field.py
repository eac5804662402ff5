"""A variable or coordinate whose values are ready to use."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from cubetally.expressions.values import Values
from cubetally.storage.source import Array, Box

Kind = Literal["float", "integer", "text", "time"]  # a time is an int64 stamp: see cf.stamps
Axis = Literal["lat", "lon"]
Role = Literal["data", "coordinate", "other"]  # other: bounds, grid mappings, cell measures, further times


@dataclass(frozen=True)
class Traits:
    """What it takes to compare, select and print values."""

    kind: Kind
    units: str | None = None
    calendar: str | None = None  # of a time
    axis: Axis | None = None
    narrow: bool = False  # known to float32 precision only


@dataclass(frozen=True)
class Stored:
    """The way to a field's chunks, for a scan that reads them itself."""

    array: Array
    decode: Callable[[np.ndarray], Values]  # takes any shape, 0-d too; may overwrite its argument and return it
    verbatim: bool  # `decode` changes nothing and finds no gap


@dataclass(frozen=True, eq=False)
class Field:
    name: str
    dims: tuple[str, ...]
    shape: tuple[int, ...]
    traits: Traits
    role: Role
    reader: Callable[[Box], Values]  # safe from several threads; callers never write to its result
    stored: Stored | None = None  # only for numbers, with the dimensions of the field

    def read(self, box: Box | None = None) -> Values:
        return self.reader(tuple(slice(0, size) for size in self.shape) if box is None else box)


def held(name: str, dims: tuple[str, ...], values: Values, traits: Traits, role: Role = "coordinate") -> Field:
    """A field whose values are in memory."""
    return Field(name, dims, values.data.shape, traits, role, lambda box: part_of(values, box))


def index_field(dim: str, size: int) -> Field:
    """The positions along a dimension that has no coordinate."""

    def reader(box: Box) -> Values:
        return Values(np.arange(box[0].start, box[0].stop, box[0].step, dtype=np.int64))

    return Field(dim, (dim,), (size,), Traits("integer"), "coordinate", reader)


def part_of(values: Values, box: Box) -> Values:
    index: Any = (*box, ...)
    return values.rearranged(lambda array: array[index])

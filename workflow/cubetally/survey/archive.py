"""A dataset's files, sorted into kinds. Whatever depends on the header alone is worked out once for each kind."""

import math
from collections.abc import Callable, Collection, Hashable, Sequence
from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np

from cubetally.cf import stamps
from cubetally.cf.cube import Cube
from cubetally.cf.field import Field, Traits
from cubetally.cf.labelled import has_own_file, with_path
from cubetally.cf.lookup import lookup
from cubetally.config.naming import FILE_KEY, split_part
from cubetally.config.specs import Label, Reading
from cubetally.expressions.values import Values
from cubetally.survey.facts import Coordinate, Facts, coordinate_of

FETCHED_BYTES = 200_000_000  # of coordinates that were read again, held at one time


class Surveyed(NamedTuple):
    path: str
    labels: dict[str, Label]
    facts: Facts


class Meaning(NamedTuple):
    """What a name in the config finds: a field, label or dimension, or a part of it."""

    field: Field  # as `lookup` gives it
    source: str
    traits: Traits  # of the source
    part: str | None

    def of(self, values: Values) -> Values:
        if self.part is None:
            return values
        return Values(stamps.part(values.data, self.part, self.traits.calendar), values.gaps)


@dataclass(eq=False)
class Kind:
    """Files whose headers differ in nothing but sizes."""

    cube: Cube  # of the first
    files: list[int] = field(default_factory=list)

    def meaning(self, name: str, dims: Collection[str] = ()) -> Meaning | None:
        found = lookup(self.cube, name, dims)
        if found is None:
            return None
        if found.name in self.cube.fields or found.name in self.cube.sizes:
            return Meaning(found, found.name, found.traits, None)
        whole, part = split_part(name)
        time = lookup(self.cube, whole, dims)
        assert time is not None
        return Meaning(found, time.name, time.traits, part)


class Archive:
    """`read` gives a coordinate of a file, for those that the facts only summarise."""

    def __init__(self, files: Sequence[Surveyed], reading: Reading | None, read: Callable[[str, str], Values]) -> None:
        """Without `reading`, the one file is a table, and has neither labels nor `file`."""
        self.files, self._reading, self._read = files, reading, read
        self._fetched: dict[bytes, Values] = {}
        self._made: dict[Hashable, Coordinate] = {}
        kinds: dict[Hashable, Kind] = {}
        self.kind_of: list[Kind] = []
        for at, (_, labels, facts) in enumerate(files):
            key = (facts.schema.digest, *labels, *map(type, labels.values()))
            if (kind := kinds.get(key)) is None:
                kind = kinds[key] = Kind(self.cube(at))
            kind.files.append(at)
            self.kind_of.append(kind)
        self.kinds = list(kinds.values())

    @cached_property
    def label_group(self) -> list[int]:
        """Equal for files whose labels are."""
        groups: dict[Hashable, int] = {}
        return [groups.setdefault(tuple(file.labels.values()), len(groups)) for file in self.files]

    def path(self, at: int) -> str:
        return self.files[at].path

    def sizes(self, at: int) -> dict[str, int]:
        return self.files[at].facts.layout.sizes

    def unlabelled(self, at: int) -> Cube:
        """Only its coordinates can be read."""
        return self.files[at].facts.skeleton(self.path(at), partial(self.values, at))

    def cube(self, at: int) -> Cube:
        path, labels, _ = self.files[at]
        cube = self.unlabelled(at)
        if self._reading is None:
            return cube
        return with_path(cube, path, labels, self._reading.time)

    def hides_file_key(self, kind: Kind) -> bool:
        cube = self.unlabelled(kind.files[0])
        return self._reading is not None and has_own_file(cube)

    def coordinate(self, at: int, name: str) -> Coordinate | None:
        """Also of a label, or of the positions along a dimension. None for data."""
        path, labels, facts = self.files[at]
        if (found := facts.coordinates.get(name)) is not None:
            return found
        if name in labels or name == FILE_KEY:
            label = labels.get(name, path)
            key: Any = (type(label), label)
            if key not in self._made:
                self._made[key] = _label_coordinate(label)
            return self._made[key]
        if name in self.kind_of[at].cube.fields:
            return None
        size = facts.layout.sizes[name]
        if size not in self._made:
            self._made[size] = coordinate_of(Values(np.arange(size)), Traits("integer"))
        return self._made[size]

    def values(self, at: int, name: str) -> Values:
        coordinate = self.coordinate(at, name)
        assert coordinate is not None
        if coordinate.data is not None:
            return coordinate.values()
        if coordinate.digest not in self._fetched:
            held = sum(values.data.nbytes for values in self._fetched.values())
            if held + 8 * math.prod(coordinate.shape) > FETCHED_BYTES:
                self._fetched.clear()
            self._fetched[coordinate.digest] = self._read(self.path(at), name)
        return self._fetched[coordinate.digest]


def _label_coordinate(label: Label) -> Coordinate:
    value = label if isinstance(label, str | int | float) else stamps.from_datetime(label)
    data = np.array(value, f"U{max(len(value), 1)}" if isinstance(value, str) else None)
    stored = data.tobytes()
    return Coordinate(stored, stored, data.dtype.str, (), stored, None, value, value)

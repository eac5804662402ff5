"""A dataset's files with their headers, grouped by schema so that what depends on it is worked out once."""

import math
from collections.abc import Callable, Collection, Hashable, Sequence
from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np

from cubetally.cf import stamps
from cubetally.cf.dataset import Dataset, Variable, VariableMeta
from cubetally.cf.labels import has_own_file, with_path
from cubetally.cf.lookup import lookup
from cubetally.config.naming import FILE_KEY, split_part
from cubetally.config.specs import Label, Reading
from cubetally.dataset.header import CoordinateSummary, Header, coordinate_of
from cubetally.expressions.values import Values

FETCHED_BYTES = 200_000_000  # of coordinates that were read again, held at one time


class ArchiveFile(NamedTuple):
    path: str
    labels: dict[str, Label]
    header: Header


class ResolvedName(NamedTuple):
    """What a name in the config finds: a field, label or dimension, or a part of it."""

    variable: Variable  # as `lookup` gives it
    source: str
    meta: VariableMeta  # of the source
    part: str | None

    def of(self, values: Values) -> Values:
        if self.part is None:
            return values
        return Values(stamps.part(values.data, self.part, self.meta.calendar), values.mask)


@dataclass(eq=False)
class SchemaGroup:
    """Files whose headers differ in nothing but sizes."""

    ds: Dataset  # of the first
    files: list[int] = field(default_factory=list)

    def meaning(self, name: str, dims: Collection[str] = ()) -> ResolvedName | None:
        found = lookup(self.ds, name, dims)
        if found is None:
            return None
        if found.name in self.ds.variables or found.name in self.ds.sizes:
            return ResolvedName(found, found.name, found.meta, None)
        whole, part = split_part(name)
        time = lookup(self.ds, whole, dims)
        assert time is not None
        return ResolvedName(found, time.name, time.meta, part)


class Archive:
    """`read` gives a coordinate of a file, for those that the facts only summarise."""

    def __init__(
        self, files: Sequence[ArchiveFile], reading: Reading | None, read: Callable[[str, str], Values]
    ) -> None:
        """Without `reading`, the one file is a table, and has neither labels nor `file`."""
        self.files, self._reading, self._read = files, reading, read
        self._fetched: dict[bytes, Values] = {}
        self._made: dict[Hashable, CoordinateSummary] = {}
        kinds: dict[Hashable, SchemaGroup] = {}
        self.group_of: list[SchemaGroup] = []
        for at, (_, labels, header) in enumerate(files):
            key = (header.schema.digest, *labels, *map(type, labels.values()))
            if (kind := kinds.get(key)) is None:
                kind = kinds[key] = SchemaGroup(self.ds(at))
            kind.files.append(at)
            self.group_of.append(kind)
        self.kinds = list(kinds.values())

    @cached_property
    def label_group(self) -> list[int]:
        """Equal for files whose labels are."""
        groups: dict[Hashable, int] = {}
        return [groups.setdefault(tuple(file.labels.values()), len(groups)) for file in self.files]

    def path(self, at: int) -> str:
        return self.files[at].path

    def sizes(self, at: int) -> dict[str, int]:
        return self.files[at].header.layout.sizes

    def unlabelled(self, at: int) -> Dataset:
        """Only its coordinates can be read."""
        return self.files[at].header.skeleton(self.path(at), partial(self.values, at))

    def ds(self, at: int) -> Dataset:
        path, labels, _ = self.files[at]
        ds = self.unlabelled(at)
        if self._reading is None:
            return ds
        return with_path(ds, path, labels, self._reading.time)

    def hides_file_key(self, kind: SchemaGroup) -> bool:
        ds = self.unlabelled(kind.files[0])
        return self._reading is not None and has_own_file(ds)

    def coordinate(self, at: int, name: str) -> CoordinateSummary | None:
        """Also of a label, or of the positions along a dimension. None for data."""
        path, labels, header = self.files[at]
        if (found := header.coordinates.get(name)) is not None:
            return found
        if name in labels or name == FILE_KEY:
            label = labels.get(name, path)
            key: Any = (type(label), label)
            if key not in self._made:
                self._made[key] = _label_coordinate(label)
            return self._made[key]
        if name in self.group_of[at].ds.variables:
            return None
        size = header.layout.sizes[name]
        if size not in self._made:
            self._made[size] = coordinate_of(Values(np.arange(size)), VariableMeta("integer"))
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


def _label_coordinate(label: Label) -> CoordinateSummary:
    value = label if isinstance(label, str | int | float) else stamps.from_datetime(label)
    data = np.array(value, f"U{max(len(value), 1)}" if isinstance(value, str) else None)
    stored = data.tobytes()
    return CoordinateSummary(stored, stored, data.dtype.str, (), stored, None, value, value)


# Large coordinates are read again where the files share a few of them, as on a curvilinear grid.
MOST_FETCHES = 4
MOST_FETCHED_CELLS = 30_000_000


@dataclass(frozen=True, eq=False)
class ConcatenatedCoordinate:
    coordinates: list[CoordinateSummary]  # distinct
    entry: dict[int, int]  # each file's place in `coordinates`
    values: Values  # flat; those that are known, one after another
    ends: list[int]  # where each begins in `values`, and where the last ends

    def is_known(self, entry: int) -> bool:
        return self.ends[entry + 1] - self.ends[entry] == math.prod(self.coordinates[entry].shape)


def pool_of(archive: Archive, kind: SchemaGroup, name: str) -> ConcatenatedCoordinate | None:
    """None for data, whose values the facts lack."""
    places: dict[bytes, int] = {}
    coordinates: list[CoordinateSummary] = []
    examples, entry = [], {}
    for at in kind.files:
        if (coordinate := archive.coordinate(at, name)) is None:
            return None
        entry[at] = places.setdefault(coordinate.digest, len(places))
        if len(places) > len(coordinates):
            coordinates.append(coordinate)
            examples.append(at)
    large = [math.prod(coordinate.shape) for coordinate in coordinates if coordinate.data is None]
    fetches = len(large) <= MOST_FETCHES and sum(large) <= MOST_FETCHED_CELLS
    parts = [
        coordinate.flat()
        if coordinate.data is not None
        else archive.values(at, name).rearranged(np.ravel)
        if fetches
        else Values(np.empty(0, coordinate.dtype))
        for coordinate, at in zip(coordinates, examples, strict=True)
    ]
    has_gaps = any(part.mask is not None for part in parts)
    mask = np.concatenate([part.missing() for part in parts]) if has_gaps else None
    ends = np.cumsum([0, *(len(part.data) for part in parts)]).tolist()
    return ConcatenatedCoordinate(coordinates, entry, Values(np.concatenate([part.data for part in parts]), mask), ends)

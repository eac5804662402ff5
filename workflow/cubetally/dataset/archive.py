"""A dataset's files with their headers, grouped by schema so that what depends on it is worked out once."""

import math
from collections.abc import Callable, Collection, Hashable, Iterable, Sequence
from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np

from cubetally.cf import stamps
from cubetally.cf.dataset import Dataset, Variable, VariableMeta
from cubetally.cf.labels import has_own_file, label_stamp, with_path
from cubetally.cf.lookup import lookup
from cubetally.config.naming import FILE_KEY, split_part
from cubetally.config.specs import Label, Reading
from cubetally.dataset.header import CoordinateSummary, Header, coordinate_of
from cubetally.expressions.values import Values
from cubetally.system.memory import fits, require_memory, spare_bytes

FETCHED_BYTES = 200_000_000  # of coordinates that were read again, held at one time
BYTES_PER_VALUE = 80  # of a coordinate, while planning decodes, sorts and numbers it


class ArchiveFile(NamedTuple):
    """A readable file of a dataset."""

    path: str
    labels: dict[str, Label]
    header: Header


class ResolvedName(NamedTuple):
    """What a name in the config stands for: a variable, label or dimension, or a part of a time."""

    variable: Variable  # as `lookup` gives it
    source: str  # the name in the file: "time" for "time.month"
    meta: VariableMeta  # of the source
    part: str | None  # "month"

    def of(self, values: Values) -> Values:
        """The name's values, from those of its source."""
        if self.part is None:
            return values
        return Values(stamps.part(values.data, self.part, self.meta.calendar, self.meta.year_start), values.mask)


@dataclass(eq=False)
class SchemaGroup:
    """Files whose headers differ in nothing but sizes."""

    ds: Dataset  # of the first
    files: list[int] = field(default_factory=list)  # places in `Archive.files`

    def resolve(self, name: str, dims: Collection[str] = ()) -> ResolvedName | None:
        """What the name stands for in these files, for a variable along `dims`. None if they lack it."""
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
    """A dataset's files, known by their headers. A file is referred to by its place in `files`, called `at`."""

    def __init__(
        self,
        files: Sequence[ArchiveFile],
        reading: Reading | None,
        read: Callable[[str, str], Values],
        memory_mb: int | None = None,
    ) -> None:
        """`read(path, name)` reads a coordinate that is too large for a header.

        Without `reading`, the one file is a table, and has neither labels nor `file`. With `memory_mb`, a coordinate
        that does not fit in it is refused when it is asked for.
        """
        self.files, self._reading, self._read = files, reading, read
        self.memory_mb = memory_mb
        self._most_fetched = FETCHED_BYTES if memory_mb is None else min(FETCHED_BYTES, spare_bytes(memory_mb) // 4)
        self._fetched: dict[bytes, Values] = {}
        self._made_up: dict[Hashable, CoordinateSummary] = {}
        by_schema: dict[Hashable, SchemaGroup] = {}
        self.group_of: list[SchemaGroup] = []
        for at, (_, labels, header) in enumerate(files):
            key = (header.schema.digest, *labels, *map(type, labels.values()))
            if (schema := by_schema.get(key)) is None:
                schema = by_schema[key] = SchemaGroup(self.ds(at))
            schema.files.append(at)
            self.group_of.append(schema)
        self.schema_groups = list(by_schema.values())

    @cached_property
    def label_group(self) -> list[int]:
        """For each file, a number that is equal for files with equal labels."""
        groups: dict[Hashable, int] = {}
        return [groups.setdefault(tuple(file.labels.values()), len(groups)) for file in self.files]

    def path(self, at: int) -> str:
        """The file's path."""
        return self.files[at].path

    def sizes(self, at: int) -> dict[str, int]:
        """The lengths of the file's dimensions."""
        return self.files[at].header.extents.sizes

    def unlabelled(self, at: int) -> Dataset:
        """The file as a dataset of which only the coordinates can be read."""
        return self.files[at].header.skeleton(self.path(at), partial(self.values, at))

    def ds(self, at: int) -> Dataset:
        """As `unlabelled`, with the file's labels and its path as scalar coordinates."""
        path, labels, _ = self.files[at]
        ds = self.unlabelled(at)
        if self._reading is None:
            return ds
        return with_path(ds, path, labels, self._reading)

    def hides_file_key(self, schema: SchemaGroup) -> bool:
        """Whether these files have a variable or dimension of their own that is called `file`."""
        ds = self.unlabelled(schema.files[0])
        return self._reading is not None and has_own_file(ds)

    def coordinate(self, at: int, name: str) -> CoordinateSummary | None:
        """The summary of a coordinate, a label, or the positions along a bare dimension. None for a data variable."""
        path, labels, header = self.files[at]
        if (found := header.coordinates.get(name)) is not None:
            return found
        if name in labels or name == FILE_KEY:
            label = labels.get(name, path)
            key: Any = (type(label), label)
            if key not in self._made_up:
                self._made_up[key] = _label_coordinate(label, self._reading or Reading())
            return self._made_up[key]
        if name in self.group_of[at].ds.variables:
            return None
        size = header.extents.sizes[name]
        if size not in self._made_up:
            self._require_room(at, name, size)
            self._made_up[size] = coordinate_of(Values(np.arange(size)), VariableMeta("integer"))
        return self._made_up[size]

    def read(self, at: int, name: str) -> Values:
        """Opens the file, and reads a small variable that its header lacks."""
        return self._read(self.path(at), name)

    def values(self, at: int, name: str) -> Values:
        """The values of what `coordinate` summarises. Opens the file if its header lacks them."""
        coordinate = self.coordinate(at, name)
        assert coordinate is not None
        if coordinate.data is not None:
            return coordinate.values()
        if coordinate.digest not in self._fetched:
            self._require_room(at, name, math.prod(coordinate.shape))
            held = sum(values.data.nbytes for values in self._fetched.values())
            if held + 8 * math.prod(coordinate.shape) > self._most_fetched:
                self._fetched.clear()
            self._fetched[coordinate.digest] = self._read(self.path(at), name)
        return self._fetched[coordinate.digest]

    def has_room(self, values: int) -> bool:
        """Whether planning can work on so many values of coordinates at once."""
        return fits(values * BYTES_PER_VALUE, self.memory_mb)

    def distinct_values(self, files: Iterable[int], name: str) -> int:
        """The number of values in the distinct versions of a coordinate that these files have."""
        found = filter(None, (self.coordinate(at, name) for at in files))
        return sum({each.digest: math.prod(each.shape) for each in found}.values())

    def _require_room(self, at: int, name: str, values: int) -> None:
        subject = f"'{name}' of {self.path(at)} has {values:,} values"
        require_memory(values * BYTES_PER_VALUE, self.memory_mb, subject, f"Split the file along '{name}'")


def _label_coordinate(label: Label, reading: Reading) -> CoordinateSummary:
    value = label if isinstance(label, str | int | float) else label_stamp(label, reading)
    data = np.array(value, f"U{max(len(value), 1)}" if isinstance(value, str) else None)
    stored = data.tobytes()
    return CoordinateSummary(stored, stored, data.dtype.str, (), stored, None, value, value)

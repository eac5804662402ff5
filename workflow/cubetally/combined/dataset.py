"""A dataset's files as one dataset: its axes, and where each variable's cells come from."""

import math
from collections.abc import Hashable, Sequence
from functools import cache, partial
from itertools import combinations, product
from typing import Any, NamedTuple, TypeVar

import numpy as np

from cubetally.cf.dataset import Variable, VariableMeta, part_of
from cubetally.cf.levels import KIND_WORDS, comparable_units, same_values
from cubetally.cf.rounding import Rounding, widest
from cubetally.combined.advice import cannot_combine
from cubetally.combined.arrangement import Arrangement
from cubetally.combined.axes import Axis, digest_of
from cubetally.combined.derived import DerivedVariables
from cubetally.combined.dimensions import REFERENCE_TIME, key_of, require_dimension
from cubetally.combined.file_parts import FilePart, file_parts
from cubetally.combined.inputs import DatasetInputs
from cubetally.combined.longitudes import run_eastward
from cubetally.combined.request import Names, Select, parse_request, plan_request
from cubetally.combined.virtual_array import Fragment, VirtualArray
from cubetally.config.specs import Condition
from cubetally.dataset.archive import SchemaGroup
from cubetally.errors import UserError
from cubetally.expressions.values import Values
from cubetally.io.source import Box

MOST_EXAMPLES = 32  # files that are opened to learn types and chunks
MOST_PRELOADED_CELLS = 4_000_000
MOST_FETCHED = 8  # files that are opened to preload a coordinate

T = TypeVar("T")


class FileVariable(NamedTuple):
    """A variable or coordinate of one file, and the part of the file that it goes with."""

    part: FilePart
    variable: Variable


class StoredVariable(NamedTuple):
    """How a variable is stored. Headers do not say, so a file is opened for it."""

    dtype: np.dtype  # of the decoded values
    is_verbatim: bool
    chunks: tuple[int, ...]
    attrs: dict[str, Any]
    rounding: Rounding | None


class CombinedDataset:
    """The selected variables of a dataset's files on common axes. No data is read.

    Attributes:
        parts: What each file gives.
        axes: By key, which is the name that all files share: "lat" for "latitude".
        sources: For each data variable, its occurrences in the files.
        fetch: Reads the files for `VirtualArray.read`.
    """

    def __init__(
        self,
        inputs: DatasetInputs,
        variables: Names,
        select: Select,
        along: str | None = None,
        only_along: bool = False,
    ) -> None:
        """With `along`, that name becomes an axis. `only_along` leaves out the variables that do not lie along it."""
        self.inputs, self.archive = inputs, inputs.archive
        if along is not None:
            require_dimension(self.archive, along)
        table = parse_request(inputs, variables, select)
        self._select, self._derived = table.select, DerivedVariables(inputs, table.variables or ())
        self.fetch = self._derived.read
        plan = plan_request(inputs, table, self._derived)
        self._derived.follow(plan.tasks)
        self._described: dict[tuple[SchemaGroup, str], tuple[Variable, dict[str, int]]] = {}
        for task in plan.tasks:
            for name in self._derived.expressions.keys() & set(task.variables):
                self._describe(task.members[0], name)
        self.parts = file_parts(self.archive, plan, table.select, along if only_along else None, self._find)
        if not self.parts:
            raise UserError(f"dataset '{inputs.spec.name}': no variable has a selected cell along '{along}'.")
        self.arrangement = Arrangement(self.archive, self.parts, along)
        self.axes = self.arrangement.axes
        for axis in self.axes.values():
            run_eastward(axis, self.condition_on(axis))
        self._examples: dict[Hashable, int] = {}
        self._opened, self._identity = cache(self._open), cache(partial(self._derived.identity, self.archive))
        self._spans_in_file = cache(self.arrangement.spans_in_file)
        self._key_of = {
            (part, each.dim): key for key, axis in self.axes.items() for part, each in axis.file_dims.items()
        }
        self.sources: dict[str, list[FileVariable]] = {}
        for part in self.parts:
            for name in part.variables:
                self.sources.setdefault(name, []).append(FileVariable(part, self._variable_of(part, name)))
        widest = max(self.sources.values(), key=lambda sources: len(self._own_keys(sources[0].part)))
        for name in self._derived.on_coordinates:
            self._derived.lay_on(name, self.archive, [part.file for part, _ in widest])
            self.sources[name] = [FileVariable(part, self._describe(part.file, name)) for part, _ in widest]
        if absent := [name for name in table.variables or () if name not in self.sources]:
            raise UserError(f"select: no cell of '{absent[0]}' is selected. Leave it out of `variables`.")
        self.sources = {name: self.sources[name] for name in table.variables or sorted(self.sources)}

    def variable(self, name: str, as_floats: bool = False) -> VirtualArray:
        """A data variable. Integers become floats if a cell can be missing, or with `as_floats`."""
        sources = self.sources[name]
        keys = {part: self._own_keys(part) for part, _ in sources}
        if name in self._derived.on_coordinates:
            if strays := {dim for part, variable in sources for dim in variable.dims if dim not in part.dims}:
                raise UserError(f"variables: '{name}' lies along '{min(strays)}'. Also name a variable that does.")
            keys = {part: [self._key_of[part, dim] for dim in variable.dims] for part, variable in sources}
        if len(set(map(frozenset, keys.values()))) > 1:
            difference = f"give '{name}' different dimensions or scalar coordinates"
            raise cannot_combine(self.archive, keys, difference, lambda part: frozenset(keys[part]))
        order = keys[max(keys, key=lambda part: len(part.dims))]
        if (every := self._separating_keys(order, sources)) is None:
            raise cannot_combine(self.archive, keys, f"hold '{name}' at the same cells", lambda part: part.file)
        return self._virtual_array(name, every, sources, self._data_type(sources, every, as_floats), is_data=True)

    def varies_along(self, variable: VirtualArray, axis: Axis) -> bool:
        """Whether a variable lies along an axis, and does not merely have it because each file has its own copy."""
        is_own = variable.name in self._derived.on_coordinates or self.sources[variable.name][0].part in axis.file_dims
        return is_own and axis.name in variable.dims

    def condition_on(self, axis: Axis) -> Condition:
        """What `select` asks of an axis's own coordinate, under any of its names."""
        names = {axis.key, *(index.name for _, _, index in axis.file_dims.values() if index)}
        return next((condition for name, condition in self._select.items() if name in names), ())

    def coordinate_sources(self, parts: Sequence[FilePart]) -> dict[str, list[FileVariable]]:
        """The occurrences in `parts` of each coordinate or label that is no axis, `file` included, by key."""
        sources: dict[str, list[FileVariable]] = {}
        coordinates_of = cache(self._coordinates_of)
        for part in parts:
            for key, variable in coordinates_of(part.schema, part.dims):
                sources.setdefault(key, []).append(FileVariable(part, variable))
        return sources

    def coordinate(self, key: str, sources: list[FileVariable]) -> VirtualArray | None:
        """A coordinate that is no axis. None if files disagree on a cell, as when each variable has its own height."""
        own = {tuple(self._key_of[part, dim] for dim in variable.dims) for part, variable in sources}
        first = sources[0].variable.meta
        every = {variable.meta for _, variable in sources}
        if any(KIND_WORDS[each.kind] != KIND_WORDS[first.kind] or not comparable_units(first, each) for each in every):
            return None
        keys = list(dict.fromkeys(key for each in sorted(own, key=len, reverse=True) for key in each))
        if not all(self._spans_in_file(part).keys() >= set(keys) for part, _ in sources):
            return None
        names = {variable.name for _, variable in sources}
        name, dtype = names.pop() if len(names) == 1 and key != REFERENCE_TIME else key, self._coordinate_type(sources)
        if len(self._distinct(keys, sources)) > 1:
            narrow = self._virtual_array(name, keys, sources, dtype)
            if self.can_preload(narrow) and self._agree(narrow):
                return narrow
        wider = self._separating_keys(keys, sources)
        return None if wider is None else self._virtual_array(name, wider, sources, dtype)

    def can_preload(self, coordinate: VirtualArray) -> bool:
        """Whether a coordinate is small and mostly known from the headers, so that reading it whole is cheap."""
        found = [self.archive.coordinate(fragment.file, fragment.variable) for fragment in coordinate.fragments]
        unread = [each for each in found if each is None or each.data is None]
        return None not in found and len(unread) <= MOST_FETCHED and math.prod(coordinate.shape) <= MOST_PRELOADED_CELLS

    def fetch_coordinate(self, at: int, name: str, box: Box) -> Values:
        """A box of a file's coordinate, from its header if possible. For `VirtualArray.read`."""
        return part_of(self.archive.values(at, name), box).rearranged(np.copy)

    def stored(self, source: FileVariable) -> StoredVariable | None:
        """How a variable is stored, judged by one file with a like header. None for text, times and labels."""
        part = source.part
        alike: Hashable = (part.schema, self.archive.files[part.file].header.extents.digest)
        if alike not in self._examples and len(self._examples) >= MOST_EXAMPLES:
            alike = part.schema
        return self._opened(self._examples.setdefault(alike, part.file)).get(source.variable.name)

    def rounding(self, name: str) -> Rounding | None:
        """That of a packed or converted data variable, judged by a few of its files."""
        sources = self.sources[name]
        if name in self._derived.expressions:
            found = {variable.meta.rounding for _, variable in sources}
        elif any(found := {stored.rounding for source in sources if (stored := self.stored(source))}):
            opened = (self._opened(part.file).get(name) for part, _ in evenly_spaced(sources, MOST_FETCHED))
            found |= {stored.rounding for stored in opened if stored}
        return widest([each for each in found if each]) if any(found) else None

    def _describe(self, at: int, name: str) -> Variable:
        """An attached or defined variable, as the first file with a like header gives it."""
        if (key := (self.archive.group_of[at], name)) not in self._described:
            self._described[key] = self._derived.describe(at, name)
        return self._described[key][0]

    def _find(self, schema: SchemaGroup, name: str) -> Variable | None:
        return self._described[schema, name][0] if (schema, name) in self._described else schema.ds.find(name)

    def _variable_of(self, part: FilePart, name: str) -> Variable:
        is_derived = name in self._derived.expressions
        return self._describe(part.file, name) if is_derived else part.schema.ds.variables[name]

    def _open(self, at: int) -> dict[str, StoredVariable]:
        with self.inputs.files.opened(at) as (_, ds):
            arrays = {name: variable.stored for name, variable in ds.variables.items() if variable.stored}
            return {
                name: StoredVariable(
                    found.decode(np.zeros(1, found.array.dtype)).data.dtype,
                    found.verbatim,
                    found.array.chunks,
                    found.array.attrs,
                    ds.variables[name].meta.rounding,
                )
                for name, found in arrays.items()
            }

    def _own_keys(self, part: FilePart) -> list[str]:
        """The keys of the axes that a part lies along: its promoted scalars, then its dimensions."""
        scalars = [key for key, axis in self.axes.items() if part in axis.file_dims and not axis.file_dims[part].dim]
        return scalars + [self._key_of[part, dim] for dim in part.dims]

    def _coordinates_of(self, schema: SchemaGroup, dims: tuple[str, ...]) -> list[tuple[str, Variable]]:
        taken = {key: axis.name for key, axis in self.axes.items() if axis.values is not None}
        return [
            (key, variable)
            for name, variable in schema.ds.variables.items()
            if variable.role == "coordinate" or (variable.meta.kind == "time" and len(variable.dims) < 2)
            if set(variable.dims) <= set(dims) and (key := key_of(schema.ds, name)) not in taken
            if name not in taken.values() or key == REFERENCE_TIME
        ]

    def _distinct(self, keys: Sequence[str], sources: Sequence[FileVariable]) -> dict[tuple[Any, ...], FileVariable]:
        """The sources without repeats, keyed by their content followed by their span on each axis in `keys`."""
        distinct: dict[tuple[Any, ...], FileVariable] = {}
        for source in sources:
            spans = self._spans_in_file(source.part)
            if source.variable.name in self._derived.on_coordinates:
                content = self._identity(source.part.file, source.variable)
            elif source.variable.name in self._derived.expressions:
                content = source.part.file
            else:
                content = digest_of(self.archive, source.part, source.variable.name) or source.part.file
            distinct.setdefault((content, *(spans[key] for key in keys)), source)
        return distinct

    def _separating_keys(self, keys: list[str], sources: list[FileVariable]) -> list[str] | None:
        """`keys` and the fewest further axes on which sources that differ do not collide. None if there are none.

        A mask that differs in each month's file thus gains the time axis.
        """
        unoverlapped = [source for source in sources if not source.part.is_overlapped]
        further = [
            key
            for key, axis in self.axes.items()
            if key not in keys and len(axis.spans) > 1 and all(key in self._spans_in_file(each) for each, _ in sources)
        ]
        choices = (list(more) for count in range(len(further) + 1) for more in combinations(further, count))
        more = next((more for more in choices if self._are_disjoint([*more, *keys], unoverlapped)), None)
        if more is None:
            return None
        leading = [key for key in self.arrangement.promoted if key in (*keys, *more)]
        return list(dict.fromkeys([*leading, *more, *keys]))

    def _are_disjoint(self, keys: list[str], sources: list[FileVariable]) -> bool:
        """Whether no two sources with different content cover the same cell of these axes."""
        content_at: dict[tuple[int, ...], Hashable] = {}
        for content, *spans in self._distinct(keys, sources):
            cells = product(*(self.axes[key].segments[span] for key, span in zip(keys, spans, strict=True)))
            if any(content_at.setdefault(cell, content) != content for cell in cells):
                return False
        return True

    def _agree(self, coordinate: VirtualArray) -> bool:
        """Whether a coordinate's fragments are equal where they overlap, but for rounding."""
        shown, meta = coordinate.read(self.fetch_coordinate), coordinate.meta
        for fragment in coordinate.fragments:
            box = tuple(slice(int(span.targets[0]), int(span.targets[-1]) + 1) for span in fragment.spans)
            own = coordinate.only([fragment]).read(self.fetch_coordinate, box)
            if not (same_values(own, meta, part_of(shown, box), meta) | own.missing()).all():
                return False
        return True

    def _virtual_array(
        self, name: str, keys: list[str], sources: list[FileVariable], dtype: np.dtype, is_data: bool = False
    ) -> VirtualArray:
        fragments = []
        for source in self._distinct(keys, sources).values():
            part, variable = source
            spans, stored = self._spans_in_file(part), self.stored(source) if is_data else None
            in_file = {self._key_of[part, dim]: dim for dim in variable.dims}
            dims = tuple(in_file.get(key) for key in keys)
            chunks = dict(zip(variable.dims, stored.chunks if stored else variable.shape, strict=True))
            if (part.schema, variable.name) in self._described:
                chunks |= self._described[part.schema, variable.name][1]
            masks = tuple(mask for mask in part.masks if set(mask.dims) <= set(variable.dims))
            fragments.append(
                Fragment(
                    part.file,
                    variable.name,
                    dims,
                    variable.dims,
                    tuple(self.axes[key].spans[spans[key]] for key in keys),
                    tuple(max(chunks.get(dim or "", 1), 1) for dim in dims),
                    masks if is_data else (),
                )
            )
        fragments.sort(key=lambda fragment: fragment.file, reverse=self.inputs.spec.overlap != "last")
        sizes = {self.axes[key].name: self.axes[key].size for key in keys}
        return VirtualArray(name, sizes, _meta(sources), dtype, fragments)

    def _data_type(self, sources: list[FileVariable], keys: list[str], as_floats: bool) -> np.dtype:
        """The type of a combined variable. Integers stay integers only if no cell can be missing."""
        found = {self._decoded(self.stored(source)) for source in sources}
        if not as_floats and all(is_verbatim for _, is_verbatim in found) and self._cover_all(sources, keys):
            found = {self._decoded(self._opened(part.file).get(variable.name)) for part, variable in sources}
            if all(is_verbatim for _, is_verbatim in found):
                return np.result_type(*(dtype for dtype, _ in found))
        return np.result_type(np.float32, *(dtype for dtype, _ in found))

    @staticmethod
    def _decoded(stored: StoredVariable | None) -> tuple[np.dtype, bool]:
        return (stored.dtype, stored.is_verbatim) if stored else (np.dtype(np.float64), False)

    def _cover_all(self, sources: list[FileVariable], keys: list[str]) -> bool:
        """Whether the sources give every cell of these axes."""
        cells = sum(
            math.prod(len(self.axes[key].spans[span].targets) for key, span in zip(keys, spans, strict=True))
            for _, *spans in self._distinct(keys, sources)
        )
        is_plain = not any(part.masks or part.is_overlapped for part, _ in sources)
        return is_plain and cells == math.prod(self.axes[key].size for key in keys)

    def _coordinate_type(self, sources: list[FileVariable]) -> np.dtype:
        found = (self.archive.coordinate(part.file, variable.name) for part, variable in sources)
        return np.result_type(*{each.dtype if each else "f8" for each in found})


def evenly_spaced(items: Sequence[T], most: int) -> list[T]:
    """At most so many of the items, among them the first and the last."""
    return [items[at] for at in np.linspace(0, len(items) - 1, min(most, len(items))).astype(int)]


def _meta(sources: list[FileVariable]) -> VariableMeta:
    """The metadata of the least precise source, so that comparisons allow for its rounding."""
    return max((variable.meta for _, variable in sources), key=lambda meta: (meta.kind == "float", meta.is_float32))

"""How many cells, bytes and rows a table comes to, as far as headers tell."""

import math
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass
from functools import cache

import numpy as np

from cubetally.cf.lookup import lookup
from cubetally.config.specs import TableSpec
from cubetally.dataset.archive import Archive, ResolvedName, SchemaGroup
from cubetally.dataset.concatenation import Concatenate
from cubetally.dataset.header import CoordinateSummary
from cubetally.dataset.indexing import connected, factorised
from cubetally.dataset.masks import CellSet, along, count, on
from cubetally.expressions.values import Values
from cubetally.query.groupers.registry import groupers_of
from cubetally.query.tasks import FileSet
from cubetally.query.validation.needs import FileGroup

SAMPLES = 256  # times that stand in for those of a file that were not kept


def cell_count(archive: Archive, group: FileGroup, fileset: FileSet, cells: CellSet) -> int:
    """The number of selected cells in a file set."""
    sizes = archive.sizes(fileset[0])
    return count(cells, {dim: sizes.get(dim, 1) for dim in group.dims})


def selected_bytes(archive: Archive, fileset: FileSet, names: Iterable[str], cells: CellSet) -> int:
    """The bytes that the named variables decode to, over the chunks that hold a selected cell."""
    left, total = set(names), 0
    for at in fileset:
        header = archive.files[at].header
        for found in header.schema.variables:
            if found.name in left:
                left.remove(found.name)
                size = found.item_size
                for dim, step in zip(found.dims, header.extents.chunks.get(found.name, ()), strict=False):
                    length, flags = header.extents.sizes[dim], along(cells, dim)
                    touched = length if flags is None else step * len(np.unique(np.flatnonzero(flags) // step))
                    size *= min(length, touched)
                total += size
    return total


@dataclass(frozen=True, eq=False)
class _Levels:
    """The distinct values of one key in one file."""

    count: int
    values: frozenset[Hashable] | Hashable  # if unknown, the coordinate's digest, or else the key's name


class RowCounter:
    """Estimates a table's rows, as the lesser of two bounds.

    One is the number of combinations of all the keys' levels. The other is the sum of each file's rows.
    """

    def __init__(self, table: TableSpec, archive: Archive, concatenate: Concatenate) -> None:
        self._table, self._archive, self._concatenate = table, archive, concatenate
        self._groupers = groupers_of(table)
        self._factorized = cache(self._factorize)
        self._by_file: dict[Hashable, _Levels] = {}
        self._distinct: dict[Hashable, _Levels] = {}

    def rows(self, groups: Sequence[FileGroup]) -> int:
        """The rows that the selected cells of these groups come to."""
        by = self._table.by
        if not by:
            return 1
        total = 0
        seen: list[set[_Levels]] = [set() for _ in by]
        counted: set[Hashable] = set()
        for group in groups:
            key_dims, sources = zip(*(self._key(group, name) for name in by), strict=True)
            linked = [({dim for place in places for dim in key_dims[place]}, places) for places in connected(key_dims)]
            for fileset, cells in group.selected.items():
                at = fileset[0]
                levels = tuple(
                    source if isinstance(source, _Levels) else self._levels_in(group.schema, name, at, source, cells)
                    for name, source in zip(by, sources, strict=True)
                )
                if levels in counted:
                    continue
                # Files with the same known levels fill the same rows. Those with unknown levels may each fill others.
                if all(isinstance(found.values, frozenset | bytes) for found in levels):
                    counted.add(levels)
                total += self._rows_of_file(at, cells, levels, linked)
                for found, into in zip(levels, seen, strict=True):
                    into.add(found)
        return min(total, math.prod(map(_union_count, seen)))

    def _rows_of_file(
        self, at: int, cells: CellSet, levels: Sequence[_Levels], linked: Sequence[tuple[set[str], list[int]]]
    ) -> int:
        """`linked` has the keys that share dimensions, which give no more rows than there are cells along those."""
        by, sizes, rows = self._table.by, self._archive.sizes(at), 1
        for dims, places in linked:
            combinations = math.prod([levels[place].count for place in places])
            is_exact = len(places) == 1 and isinstance(levels[places[0]].values, frozenset)
            positions = combinations if is_exact else count(cells, {dim: sizes.get(dim, 1) for dim in dims})
            copies = math.prod(self._groupers[by[place]].groups_per_cell for place in places)
            rows *= min(combinations, positions * copies)
        return rows

    def _key(self, group: FileGroup, name: str) -> tuple[set[str], ResolvedName | _Levels]:
        """The key's dimensions, and either its levels or the coordinate that gives them file by file."""
        grouper = self._groupers[name]
        key = grouper.resolve(lambda each: lookup(group.ds, each, group.dims))
        if key is None or not key.dims <= set(group.dims):  # an attachment, or the variable lacks it
            return set(), _Levels(1, frozenset([None]))
        if len(grouper.inputs) == 1 and not grouper.may_overlap:
            resolved = group.schema.resolve(grouper.inputs[0], group.dims)
            if resolved is not None and self._concatenate(group.schema, resolved.source) is not None:
                return key.dims, resolved
        grouper.check([variable.meta for variable in key.variables])
        return key.dims, _Levels(grouper.levels_over(key.variables) or 1, name)  # the values of data are not known

    def _key_values(self, values: Values, resolved: ResolvedName, name: str) -> Values:
        """What the key makes of a coordinate. Small floats are rounded, so that float32 and float64 agree."""
        values = resolved.of(values)
        if (grouper := self._groupers[name]).level_count is not None:
            codes = grouper.factorize([values], [resolved.variable.meta]).codes
            return Values(codes, codes < 0)
        if values.data.dtype.kind == "f" and np.abs(values.data).max(initial=0, where=~values.missing()) < 1e4:
            return Values(values.data.astype(np.float32))
        return values

    def _factorize(self, schema: SchemaGroup, name: str, resolved: ResolvedName) -> tuple[list[Hashable], np.ndarray]:
        """The key's levels over all the schema's files, and the code of each concatenated value."""
        whole = self._concatenate(schema, resolved.source)
        assert whole is not None
        levels, codes = factorised(self._key_values(whole.values, resolved, name))
        return [*levels.tolist(), None], codes

    def _levels_in(self, schema: SchemaGroup, name: str, at: int, resolved: ResolvedName, cells: CellSet) -> _Levels:
        """The key's levels among the selected cells of one file."""
        whole = self._concatenate(schema, resolved.source)
        assert whole is not None
        entry, dims = whole.entry[at], resolved.variable.dims
        masks = tuple(mask for mask in cells if set(mask.dims) <= set(dims)) if cells else ()
        if (key := (whole, name, entry, masks)) in self._by_file:
            return self._by_file[key]
        summary = whole.coordinates[entry]
        # Each value of an axis is a level, which takes twice as much again as a Python object in a set.
        is_axis = len(dims) == 1 and not resolved.part
        if whole.is_known(entry) and (not is_axis or self._archive.has_room(3 * whole.ends[-1])):
            levels, codes = self._factorized(schema, name, resolved)
            codes = codes[whole.ends[entry] : whole.ends[entry + 1]]
            if masks:
                flags = np.ones(summary.shape, bool)
                for mask in masks:
                    flags &= on(mask, dims)
                codes = codes[flags.ravel()]
            found = self._interned(frozenset([levels[code] for code in set(codes.tolist())]) - {None})
        else:
            found = self._estimated(summary, resolved, name)
        self._by_file[key] = found
        return found

    def _estimated(self, summary: CoordinateSummary, resolved: ResolvedName, name: str) -> _Levels:
        """The levels of a coordinate whose values are not in the header."""
        cells = math.prod(summary.shape)
        if (level_count := self._groupers[name].level_count) is not None:
            return _Levels(level_count, name)
        if resolved.part is None or summary.low is None:
            return self._distinct.setdefault(summary.digest, _Levels(cells, summary.digest))
        times = np.linspace(summary.low, summary.high, min(cells, SAMPLES)).astype(np.int64)
        return self._interned(frozenset(resolved.of(Values(times)).data.tolist()))

    def _interned(self, values: frozenset[Hashable]) -> _Levels:
        """One object for equal levels, so that files can be compared by identity."""
        return self._distinct.setdefault(values, _Levels(len(values), values))


def _union_count(levels: set[_Levels]) -> int:
    """How many levels a key has over all files."""
    known = frozenset().union(*(found.values for found in levels if isinstance(found.values, frozenset)))
    return len(known) + sum(
        {found.values: found.count for found in levels if not isinstance(found.values, frozenset)}.values()
    )

"""How many cells, bytes and rows a table comes to, as far as headers tell."""

import math
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass
from functools import cache

import numpy as np

from cubetally.cf.lookup import lookup
from cubetally.config.specs import TableSpec
from cubetally.dataset.archive import Archive, ResolvedName, SchemaGroup
from cubetally.dataset.header import CoordinateSummary
from cubetally.dataset.indexing import connected, factorised
from cubetally.dataset.masks import Cells, along, count, on
from cubetally.expressions.values import Values
from cubetally.query.groupers.registry import groupers_of
from cubetally.query.tasks import FileSet
from cubetally.query.validation.needs import FileGroup
from cubetally.query.validation.selecting import Pools

SAMPLES = 256  # times that stand in for those of a file that were not kept


def cell_count(archive: Archive, group: FileGroup, fileset: FileSet, cells: Cells) -> int:
    sizes = archive.sizes(fileset[0])
    return count(cells, {dim: sizes.get(dim, 1) for dim in group.dims})


def decoded_bytes(archive: Archive, fileset: FileSet, names: Iterable[str], cells: Cells) -> int:
    """Of the chunks that hold a selected cell."""
    left, total = set(names), 0
    for at in fileset:
        header = archive.files[at].header
        for found in header.schema.variables:
            if found.name in left:
                left.remove(found.name)
                size = found.item_size
                for dim, step in zip(found.dims, header.layout.chunks.get(found.name, ()), strict=False):
                    length, flags = header.layout.sizes[dim], along(cells, dim)
                    touched = length if flags is None else step * len(np.unique(np.flatnonzero(flags) // step))
                    size *= min(length, touched)
                total += size
    return total


@dataclass(frozen=True, eq=False)
class Levels:
    """A key's values in one file."""

    count: int
    values: frozenset[Hashable] | Hashable  # or something that stands for them all, if they are not known


class RowCounter:
    """Takes the lesser of two bounds: all combinations of the keys, and the sum over files with different keys."""

    def __init__(self, table: TableSpec, archive: Archive, pools: Pools) -> None:
        self._table, self._archive, self._pools = table, archive, pools
        self._groupers = groupers_of(table)
        self._pooled = cache(self._pooled_values)
        self._levels: dict[Hashable, Levels] = {}
        self._distinct: dict[Hashable, Levels] = {}

    def rows(self, groups: Sequence[FileGroup]) -> int:
        by = self._table.by
        seen: list[set[Levels]] = [set() for _ in by]
        total = 0
        counted: set[Hashable] = set()
        for group in groups if by else ():
            keys = [self._key(group, name) for name in by]
            spans = [dims for dims, _ in keys]
            linked = [({dim for place in places for dim in spans[place]}, places) for places in connected(spans)]
            for fileset, cells in group.selected.items():
                at = fileset[0]
                levels = tuple(
                    self._of(group.schema, name, at, key[1], cells) if isinstance(key[1], ResolvedName) else key[1]
                    for name, key in zip(by, keys, strict=True)
                )
                if levels in counted:
                    continue
                if all(isinstance(found.values, frozenset | bytes) for found in levels):
                    counted.add(levels)  # groups that a file may lack give each file other rows
                sizes, rows = self._archive.sizes(at), 1
                for dims, places in linked:
                    combinations = math.prod([levels[place].count for place in places])
                    is_free = len(places) == 1 and isinstance(levels[places[0]].values, frozenset)
                    positions = combinations if is_free else count(cells, {dim: sizes.get(dim, 1) for dim in dims})
                    copies = math.prod(self._groupers[by[place]].groups_per_cell for place in places)
                    rows *= min(combinations, positions * copies)
                total += rows
                for found, into in zip(levels, seen, strict=True):
                    into.add(found)
        return min(total, math.prod(map(_union_count, seen))) if by else 1

    def _key(self, group: FileGroup, name: str) -> tuple[set[str], ResolvedName | Levels]:
        grouper = self._groupers[name]
        key = grouper.resolve(lambda each: lookup(group.ds, each, group.dims))
        if key is None or not key.dims <= set(group.dims):  # an attachment, or the variable lacks it
            return set(), Levels(1, frozenset([None]))
        if len(grouper.inputs) == 1 and not grouper.may_overlap:
            meaning = group.schema.meaning(grouper.inputs[0], group.dims)
            if meaning is not None and self._pools(group.schema, meaning.source) is not None:
                return key.dims, meaning
        grouper.check([variable.meta for variable in key.variables])
        return key.dims, Levels(grouper.level_count or 1, name)  # the values of data are not known

    def _keyed(self, values: Values, meaning: ResolvedName, name: str) -> Values:
        values = meaning.of(values)
        if (grouper := self._groupers[name]).level_count is not None:
            codes = grouper.factorize([values], [meaning.variable.meta]).codes
            return Values(codes, codes < 0)
        if values.data.dtype.kind == "f" and np.abs(values.data).max(initial=0, where=~values.missing()) < 1e4:
            return Values(values.data.astype(np.float32))
        return values

    def _pooled_values(self, kind: SchemaGroup, name: str, meaning: ResolvedName) -> tuple[list[Hashable], np.ndarray]:
        pool = self._pools(kind, meaning.source)
        assert pool is not None
        levels, codes = factorised(self._keyed(pool.values, meaning, name))
        return [*levels.tolist(), None], codes

    def _of(self, kind: SchemaGroup, name: str, at: int, meaning: ResolvedName, cells: Cells) -> Levels:
        pool = self._pools(kind, meaning.source)
        assert pool is not None
        entry, dims = pool.entry[at], meaning.variable.dims
        masks = tuple(mask for mask in cells if set(mask.dims) <= set(dims)) if cells else ()
        if (key := (pool, name, entry, masks)) in self._levels:
            return self._levels[key]
        coordinate = pool.coordinates[entry]
        if pool.is_known(entry):
            levels, codes = self._pooled(kind, name, meaning)
            codes = codes[pool.ends[entry] : pool.ends[entry + 1]]
            if masks:
                flags = np.ones(coordinate.shape, bool)
                for mask in masks:
                    flags &= on(mask, dims)
                codes = codes[flags.ravel()]
            found = self._shared(frozenset([levels[code] for code in set(codes.tolist())]) - {None})
        else:
            found = self._guessed(coordinate, meaning, name)
        self._levels[key] = found
        return found

    def _guessed(self, coordinate: CoordinateSummary, meaning: ResolvedName, name: str) -> Levels:
        cells = math.prod(coordinate.shape)
        if (level_count := self._groupers[name].level_count) is not None:
            return Levels(level_count, name)
        if meaning.part is None or coordinate.low is None:
            return self._distinct.setdefault(coordinate.digest, Levels(cells, coordinate.digest))
        times = np.linspace(coordinate.low, coordinate.high, min(cells, SAMPLES)).astype(np.int64)
        return self._shared(frozenset(meaning.of(Values(times)).data.tolist()))

    def _shared(self, values: frozenset[Hashable]) -> Levels:
        return self._distinct.setdefault(values, Levels(len(values), values))


def _union_count(levels: set[Levels]) -> int:
    known = frozenset().union(*(found.values for found in levels if isinstance(found.values, frozenset)))
    return len(known) + sum(
        {found.values: found.count for found in levels if not isinstance(found.values, frozenset)}.values()
    )

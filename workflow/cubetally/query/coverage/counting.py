"""Counts the steps that each row of a table has and should have, and warns of those that it lacks."""

from collections.abc import Hashable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cache, partial

import numpy as np

from cubetally.cf import stamps
from cubetally.cf.categorical import Categorical
from cubetally.cf.dataset import ROW, Variable, VariableMeta, in_memory
from cubetally.cf.levels import unify
from cubetally.cf.lookup import time_part
from cubetally.cf.snapshots import name_in_file
from cubetally.cf.steps import regular_steps
from cubetally.config.naming import FILE_KEY, mentions
from cubetally.config.specs import Bins, Condition, TableSpec
from cubetally.dataset.archive import BYTES_PER_VALUE, Archive, ResolvedName
from cubetally.dataset.indexing import spread
from cubetally.errors import UserError
from cubetally.expressions.durations import Duration
from cubetally.expressions.tree import names
from cubetally.expressions.values import Values
from cubetally.query.accumulators import coverage_of
from cubetally.query.coverage.expected import Limits, Parts, Stretches, limits_of, margin, steps_of, stretches
from cubetally.query.coverage.series import Series, SeriesFinder, across_schemas, chained, time_keys, united
from cubetally.query.groupers.base import EncodedGroups, Grouper
from cubetally.query.groupers.registry import groupers_of
from cubetally.query.groupers.shares import ShareGrouper
from cubetally.query.predicates import select_predicates, where_predicates
from cubetally.query.rows import number_rows
from cubetally.query.tasks import StepCounts
from cubetally.query.validation.needs import FileGroup, Need
from cubetally.system.memory import memory_for

TOLERATED = 0.1  # the share of its steps that a row may lack without a warning
STEP = "step"


@dataclass(frozen=True, eq=False)
class _Rows:
    """Some keys of some rows, and numbers that add up for each row."""

    keys: tuple[Categorical, ...]
    counts: np.ndarray  # (numbers, rows)


def count_steps(table: TableSpec, archive: Archive, needs: Sequence[Need]) -> tuple[tuple[StepCounts, ...], list[str]]:
    """The counts for each need that lacks steps, if a column depends on them; and the table's warning, if any."""
    is_exact = any(coverage_of(each, table.min_coverage) for need in needs for each in need.aggregates)
    if table.min_coverage is not None and not is_exact:
        return (), []
    finder, counts, problem = SeriesFinder(archive, is_exact), [], None
    for need in needs:
        if not need.reads_data or (problem and not is_exact):
            continue
        counter = _StepCounter(table, archive, finder, need)
        if table.min_coverage is None:
            problem = problem or counter.lacking_range() or counter.lacking_rows()
        if is_exact and (rows := counter.rows()):
            present, expected = rows.counts
            counts.append(StepCounts(tuple(need.aggregates), tuple(need.row_variables), rows.keys, present, expected))
    if finder.unchecked and not problem:
        return tuple(counts), [
            f"tables.{table.name}: its {finder.unchecked:,} steps of time were not checked for gaps, which takes "
            f"`memory_mb: {memory_for(finder.unchecked * BYTES_PER_VALUE)}`. Set `min_coverage: 0` to do without."
        ]
    remedy = "Set `min_coverage`: 0.8 leaves out values with less `coverage` than that, and 0 keeps them all."
    warnings = [f"tables.{table.name}: {problem} {remedy}"] if problem else []
    return tuple(counts), [*warnings, *_hidden_gaps(table, needs)]


def _hidden_gaps(table: TableSpec, needs: Sequence[Need]) -> Iterator[str]:
    """Warns of a `where` that drops the very cells which a coverage should find missing."""
    tested = set(names(table.where)) if table.where else set()
    for need in needs:
        covered = [each for each in need.aggregates if coverage_of(each, table.min_coverage)]
        for name in sorted(tested.intersection([*names(*covered), *need.row_variables])) if covered else ():
            if any((found := group.ds.find(name)) and found.role == "data" for group in need.groups):
                yield (
                    f"tables.{table.name}.where leaves out the cells in which '{name}' is missing, so the coverage "
                    f"does not see those gaps. Put the condition in the column: sum(if(CONDITION, {name}, 0)) / "
                    "sum(CONDITION) is the mean where it holds."
                )


class _StepCounter:
    """Counts the steps of one need's series."""

    def __init__(self, table: TableSpec, archive: Archive, finder: SeriesFinder, need: Need) -> None:
        self._table, self._archive, self._finder = table, archive, finder
        self._parts: dict[str, str | None] = {}
        self._known: dict[Hashable, _Rows | None] = {}
        self._lone_step = cache(self._find_lone_step)
        self._series: list[Series] = []
        timed = [(group, found) for group in need.selected_groups if (found := self._time_of(group))]
        groupers = groupers_of(table).values()
        self._by_time = [each for each in groupers if each.inputs and set(each.inputs) <= self._parts.keys()]
        others = [each for each in groupers if all(self._is_steady(each, group, time) for group, time in timed)]
        others = [each for each in others if each.inputs and self._parts.keys().isdisjoint(each.inputs)]
        for group, time in timed:
            sources = [_resolved(group, name).source for each in others for name in each.inputs]
            if isinstance(time, ResolvedName):
                self._series += finder.of_files(group, time, sources)
            else:
                self._series += finder.of_table(group, time, sources)
        if len(timed) > 1:
            self._series = across_schemas(self._series)
        self._by_series = self._separating_keys(others, [group for group, _ in timed])
        self._chains = list(chained(self._series, by_keys=True))

    def lacking_range(self) -> str | None:
        """Says which steps of the selected range of time a series lacks, if one does."""
        if not self._series or self._selected(self._series[0].meta)[0] == (None, None):
            return None
        for series in {id(each.times): each for each in chained(self._series, by_keys=False)}.values():
            found = self._stretches(series, (None, None), 0)
            if found and found.present.any() and (is_short := found.present < found.expected).any():
                first, last = (_shown(found.times[is_short][end]) for end in (0, -1))
                return (
                    f"the files cover the selected time only in part. {self._described(series)} lacks "
                    f"{(found.expected - found.present).sum():,} of {found.expected.sum():,} steps, "
                    f"{f'on {first}' if first == last else f'from {first} to {last}'}."
                )
        return None

    def lacking_rows(self) -> str | None:
        """Says which row lacks most steps, if it lacks too many."""
        apart: dict[Hashable, list[Series]] = {}
        for series in self._chains:
            apart.setdefault(series.keyed, []).append(series)
        for own in {tuple(id(each.times) for each in own): own for own in apart.values()}.values():
            counted = [(rows, each.cells) for each in own if (rows := self._by_period(each))]
            if not any((rows.counts[0] < rows.counts[1]).any() for rows, _ in counted):
                continue
            total = _summed([_Rows(rows.keys, rows.counts * cells) for rows, cells in counted])
            present, expected = total.counts
            shares = np.where(present > 0, present / np.maximum(expected, 1), 1)
            if shares[row := int(shares.argmin())] < 1 - TOLERATED - 1e-12:
                levels = [f"{key.name} {_level(key, row)}" for key in total.keys]
                subject = f"the row for {', '.join(levels)}" if levels else "a row"
                which = f" {self._described(own[0])} is one that falls short." if len(apart) > 1 else ""
                return f"{subject} has only {shares[row]:.1%} of its period's steps.{which}"
        return None

    def rows(self) -> _Rows | None:
        """The cells that each row has and should have, by the keys on which that depends. None if none lacks any."""
        counted = [(rows, series) for series in self._chains if (rows := self._by_period(series))]
        if not any((rows.counts[0] < rows.counts[1]).any() for rows in {rows for rows, _ in counted}):
            return None
        return _summed([_crossed(rows, self._by_position(series)) for rows, series in counted])

    def _time_of(self, group: FileGroup) -> ResolvedName | dict[str, str | None] | None:
        """The time of a group's cells, or the keys that give it in a table. Notes the names that stand for it."""
        time: ResolvedName | dict[str, str | None] | None = None
        with suppress(UserError):  # a table needs no usable time
            found = _resolve(group, "time")
            if self._is_table(group):
                time = sources = time_keys(group)
            elif found and found.meta.kind == "time" and set(found.variable.dims) <= set(group.dims):
                time, sources = found, {found.source: None}
        for _, name in mentions(self._table) if time else ():
            with suppress(UserError):
                if (resolved := _resolve(group, name)) and resolved.source in sources:
                    self._parts[name] = resolved.part or sources[resolved.source]
        return time

    def _is_table(self, group: FileGroup) -> bool:
        """Whether the cells are the rows of a table, which has no label `file`, though it may have such a key."""
        file = group.ds.variables.get(FILE_KEY)
        return group.dims == (ROW,) and (file is None or bool(file.dims))

    def _is_steady(self, grouper: Grouper, group: FileGroup, time: object) -> bool:
        """Whether headers give the grouper's inputs, and these do not change along a series."""
        dims = set(time.variable.dims) if isinstance(time, ResolvedName) else set()
        found = [_resolve(group, name) for name in grouper.inputs]
        at = group.filesets[0][0]
        return all(
            each and dims.isdisjoint(each.variable.dims) and self._archive.coordinate(at, each.source) for each in found
        )

    def _separating_keys(self, groupers: Sequence[Grouper], groups: Sequence[FileGroup]) -> list[Grouper]:
        """The keys that tell series apart. The grid does not, if it is the same for all that labels put in one row."""
        values: dict[Grouper, list[tuple[Hashable, ...]]] = {}
        start = 0
        for grouper in groupers:
            stop = start + len(grouper.inputs)
            values[grouper] = [series.keyed[start:stop] for series in self._series]
            start = stop

        def distinct(keys: Sequence[Grouper]) -> int:
            return len(set(zip(*(values[key] for key in keys), strict=True))) or 1

        labels = [
            each
            for each in groupers
            if each.name not in self._table.groupings
            and not any(_resolved(group, each.name).variable.dims for group in groups)
        ]
        if len({id(series.times) for series in self._series}) == 1:  # then shares pool series that lack the same steps
            groupers = [each for each in groupers if not isinstance(each, ShareGrouper)]
        by_labels = distinct(labels)
        return [
            each
            for each in groupers
            if (distinct([each]) > 1 if each in labels else distinct([*labels, each]) > by_labels)
        ]

    def _selected(self, meta: VariableMeta) -> tuple[Limits, list[int]]:
        select = self._table.select
        return limits_of(((self._parts[name], select[name]) for name in select if name in self._parts), meta)

    def _grouped(self) -> Iterator[tuple[str | None, Condition]]:
        """The edges of bins and the conditions of subsets that are on the time."""
        for grouper in self._by_time:
            if isinstance(grouping := self._table.groupings.get(grouper.name), Bins):
                yield self._parts[grouping.of], grouping.edges
            for selection in grouper.selections.values():
                yield from ((self._parts[name], condition) for name, condition in selection.items())

    def _find_lone_step(self) -> Duration | None:
        """The step of a series of one time: that of all series together, or the length of its bounds."""
        times, first = united([each.times for each in self._series]), self._series[0]
        if len(times) == 1:
            return self._finder.step_of_bounds(first)
        steps = regular_steps(times, first.meta.calendar) if len(times) > 2 else steps_of(times, first.meta, Duration)
        return steps.step if steps else None

    def _stretches(self, series: Series, limits: Limits, beyond: int) -> Stretches | None:
        """The selected steps, which run to the selected range, or else to `limits` or `beyond` the series' ends."""
        table, times = self._table, series.times
        if (steps := steps_of(times, series.meta, self._lone_step)) is None:
            return None
        (start, end), cuts = self._selected(series.meta)
        first, last = int(times[0]), int(max(times[-1], steps.stamps(steps.numbers(times[-1:]))[0])) + 1
        start = min(first - beyond, first if limits[0] is None else limits[0]) if start is None else start
        end = max(last + beyond, last if limits[1] is None else limits[1]) if end is None else end
        if FILE_KEY in table.by and beyond:
            start, end = max(start, first), min(end, last)
        cuts += limits_of(self._grouped(), series.meta)[1]
        by_hour = not {"hour", "hourly"}.isdisjoint(self._parts.values())
        if (found := stretches(times, steps, start, end, [*cuts, first, last], by_hour)) is None:
            return None
        find = partial(_time_variable, self._parts, found.times, series.meta)
        kept = np.ones(len(found.times), bool)
        for each in (*select_predicates(table.select, find, (STEP,), "select"), *where_predicates(table.where, find)):
            kept &= each.evaluate_whole((STEP,))
        return Stretches(found.times[kept], found.present[kept], found.expected[kept])

    def _by_period(self, series: Series) -> _Rows | None:
        """The steps that the series has and should have, by the keys that come from its time."""
        if (identity := (id(series.times), series.meta)) not in self._known:
            self._known[identity] = self._count_by_period(series)
        return self._known[identity]

    def _count_by_period(self, series: Series) -> _Rows | None:
        keyed = [self._parts[each.name] for each in self._by_time if each.name in self._parts]
        if None in keyed:  # each row is a single step
            return None
        cuts = limits_of(self._grouped(), series.meta)[1]
        limits = min(cuts, default=None), max(cuts, default=None)
        beyond = 1 if FILE_KEY in self._table.by else margin(series.times, keyed)
        if (found := self._stretches(series, limits, beyond)) is None:
            ones = np.ones(len(series.times), np.int64)
            found = Stretches(series.times, ones, ones)
        groups = []
        for grouper in self._by_time:
            key = grouper.resolve(partial(_time_variable, self._parts, found.times, series.meta))
            assert key is not None
            groups.append(key.factorize(*(variable.read() for variable in key.variables)))
        is_within = (found.times >= series.times[0]) & (found.times <= series.times[-1])
        rows = _tallied(groups, np.stack([found.present, found.expected, found.expected * is_within]))
        # Beyond its ends, a series is expected only in the rows in which it has begun or has not yet ended.
        present, expected, within = rows.counts
        return _Rows(rows.keys, np.stack([present, np.where(present > 0, expected, within)]))

    def _by_position(self, series: Series) -> _Rows:
        """The cells that the series has at each step, by the keys that tell it from others."""
        group, groups = series.group, []
        is_table = self._is_table(group)
        found = {name: _resolved(group, name) for each in self._by_series for name in each.inputs}
        dims = tuple(dict.fromkeys(dim for each in found.values() for dim in each.variable.dims))

        def values_of(name: ResolvedName) -> Values:
            values = self._archive.values(0 if is_table else series.at, name.source)
            values = values.rearranged(lambda array: array[series.at : series.at + 1]) if is_table else values
            return spread(name.of(values), name.variable.dims, dims)

        for grouper in self._by_series:
            if isinstance(grouper, ShareGrouper):
                raise UserError(
                    f"tables.{self._table.name}: the coverage by '{grouper.name}' cannot be told, for a row may pool "
                    "grids that lack different steps. Put a label that tells the grids apart in `by`."
                )
            inputs = [found[name] for name in grouper.inputs]
            groups.append(grouper.factorize(list(map(values_of, inputs)), [each.variable.meta for each in inputs]))
        shape = np.broadcast_shapes(*(each.codes.shape for each in groups))
        positions = int(np.prod(shape))
        return _tallied(groups, np.full((1, positions), max(series.cells // positions, 1)), shape)

    def _described(self, series: Series) -> str:
        is_table = self._is_table(series.group)
        return f"The series {'in' if is_table else 'of'} {self._archive.path(0 if is_table else series.at)}"


def _resolve(group: FileGroup, name: str) -> ResolvedName | None:
    return group.schema.resolve(name_in_file(name, group.ds), group.dims)


def _resolved(group: FileGroup, name: str) -> ResolvedName:
    found = _resolve(group, name)
    assert found is not None
    return found


def _time_variable(parts: Parts, times: np.ndarray, meta: VariableMeta, name: str) -> Variable | None:
    """What a name stands for at these times; None unless it is the time or a part of it."""
    if name not in parts:
        return None
    time, part = in_memory(name, (STEP,), Values(times), meta), parts[name]
    return time if part is None else time_part(name, time, part)


def _tallied(groups: Sequence[EncodedGroups], counts: np.ndarray, shape: tuple[int, ...] | None = None) -> _Rows:
    """Adds up the counts of positions, which lie in `shape`, for each combination of the groups that they are in."""
    positions = np.arange(counts.shape[1])
    codes: list[np.ndarray] = []
    for each in groups:
        own = np.broadcast_to(each.codes, shape or counts.shape[1:]).ravel()[positions]
        kept = np.flatnonzero(own >= 0)
        own = own[kept]
        if each.members is not None:
            copies, own = np.nonzero(each.members[own])
            kept = kept[copies]
        positions, codes = positions[kept], [*(earlier[kept] for earlier in codes), own]
    keys = tuple(Categorical(each.name, each.levels, own, each.meta) for each, own in zip(groups, codes, strict=True))
    return _summed([_Rows(keys, counts[:, positions])])


def _crossed(periods: _Rows, positions: _Rows) -> _Rows:
    """A row for each period at each position."""
    first, second = np.divmod(np.arange(periods.counts.shape[1] * positions.counts.shape[1]), positions.counts.shape[1])
    keys = [key.with_codes(key.codes[at]) for rows, at in ((periods, first), (positions, second)) for key in rows.keys]
    return _Rows(tuple(keys), periods.counts[:, first] * positions.counts[0, second])


def _summed(parts: Sequence[_Rows]) -> _Rows:
    """Distinct rows, with the sums of the counts of those that have equal keys."""
    counts = np.concatenate([part.counts for part in parts], axis=1)
    if not parts[0].keys:
        return _Rows((), counts.sum(axis=1, keepdims=True))
    keys = []
    for column in zip(*(part.keys for part in parts), strict=True):
        levels, meta, moved = unify([(key.levels, key.meta) for key in column], column[0].name)
        codes = np.concatenate([places[key.codes] for key, places in zip(column, moved, strict=True)])
        keys.append(Categorical(column[0].name, levels, codes, meta))
    rows, size, united_codes = number_rows([key.codes for key in keys], [len(key.levels) for key in keys])
    sums = np.zeros((len(counts), size), np.int64)
    for total, own in zip(sums, counts, strict=True):
        np.add.at(total, rows, own)
    return _Rows(tuple(key.with_codes(own) for key, own in zip(keys, united_codes, strict=True)), sums)


def _level(key: Categorical, row: int) -> str:
    level = key.levels[key.codes[row]]
    return _shown(level) if key.meta.kind == "time" else str(level)


def _shown(time: np.ndarray) -> str:
    return str(stamps.formatted(np.array([time]))[0]).removesuffix("T00:00:00")

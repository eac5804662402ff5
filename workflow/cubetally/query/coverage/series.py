"""The series of times that a need's files hold."""

import math
from collections.abc import Hashable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import datetime
from itertools import pairwise

import numpy as np

from cubetally.cf import stamps
from cubetally.cf.calendars import DAY, MONTH, YEAR, to_elapsed
from cubetally.cf.dataset import ROW, VariableMeta
from cubetally.cf.steps import Steps, regular_steps
from cubetally.config.naming import TIME_PARTS
from cubetally.dataset.archive import BYTES_PER_VALUE, Archive, ResolvedName
from cubetally.dataset.header import CoordinateSummary
from cubetally.dataset.indexing import factorised
from cubetally.dataset.masks import along, count
from cubetally.errors import UserError
from cubetally.expressions.durations import Duration
from cubetally.expressions.values import Values
from cubetally.query.rows import number_rows
from cubetally.query.validation.needs import FileGroup
from cubetally.system.memory import require_memory

MOST_READS = 50  # files that are opened again for the sake of the warning alone
MOST_TIMES = 20_000_000  # of one file


@dataclass(frozen=True, eq=False)
class Series:
    """The times of the cells that have equal labels and positions, and where the rest of those cells is found."""

    times: np.ndarray  # ascending and distinct
    meta: VariableMeta
    labels: frozenset[Hashable]
    positions: frozenset[Hashable]  # the digests of the coordinates that place its cells
    cells: int  # that are selected at each step
    keyed: tuple[Hashable, ...]  # equal for series that `by` puts in the same rows
    group: FileGroup
    at: int  # one of its files; in a table, one of its rows


class SeriesFinder:
    """Sorts files into series. Unless `is_exact`, long time axes that look regular are not read."""

    def __init__(self, archive: Archive, is_exact: bool) -> None:
        self._archive, self._is_exact = archive, is_exact
        self._times: dict[bytes, np.ndarray] = {}
        self._reads = 0
        self.unchecked = 0  # the most steps of a series that were passed over for lack of memory

    def of_files(self, group: FileGroup, time: ResolvedName, keyed: Sequence[str]) -> list[Series]:
        """The series that have a selected cell. `keyed` names the coordinates by which rows tell them apart."""
        archive, variables = self._archive, group.schema.ds.variables.values()
        steps = archive.distinct_values((fileset[0] for fileset in group.filesets), time.source)
        if self._is_exact:
            subject = (
                f"coverage is counted over the {steps:,} steps of {archive.path(group.filesets[0][0])} and its like"
            )
            require_memory(steps * BYTES_PER_VALUE, archive.memory_mb, subject, "Read fewer files")
        elif not archive.has_room(steps):
            self.unchecked = max(self.unchecked, steps)
            return []
        across = [dim for dim in group.dims if dim not in time.variable.dims]
        positions = [
            each.name
            for each in variables
            if each.role == "coordinate" and set(each.dims) <= set(across) and (each.dims or each.meta.axis)
        ]
        members: dict[tuple[frozenset, tuple, frozenset], list[tuple[int, ...]]] = {}
        for fileset in group.filesets:
            at = fileset[0]
            labels = archive.files[at].labels.items()
            identity = (
                frozenset(item for item in labels if item[0] != time.source and not isinstance(item[1], datetime)),
                tuple(self._digest(at, name) for name in keyed),
                frozenset(self._digest(at, name) for name in positions),
            )
            members.setdefault(identity, []).append(fileset)
        found = []
        for (labels_, keys, places), filesets in members.items():
            if (chosen := next((each for each in filesets if each in group.selected), None)) is not None:
                times = united([self._times_of(fileset[0], time) for fileset in filesets])
                sizes = archive.sizes(chosen[0])
                cells = count(group.selected[chosen], {dim: sizes.get(dim, 1) for dim in across})
                found.append(Series(times, time.meta, labels_, places, max(cells, 1), keys, group, chosen[0]))
        return [series for series in found if len(series.times)]

    def of_table(self, group: FileGroup, parts: dict[str, str | None], keyed: Sequence[str]) -> list[Series]:
        """The series among the rows of a table. `parts` has the part of the time that each of its keys of time is."""
        archive, variables = self._archive, group.ds.variables
        named = {part: archive.values(0, name) for name, part in parts.items()}
        meta = variables[next(name for name, part in parts.items() if part in (None, "year"))].meta
        times = named.get(None)
        if times is None:
            times, meta = _from_years(named["year"], named.get("month"), meta)
        levels, steps = factorised(times)
        if not self._is_exact and np.ptp(np.bincount(steps)) == 0:  # the usual case, in which all series are alike
            return [Series(levels, meta, frozenset(), frozenset(), 1, (), group, 0)] if len(levels) else []
        others = [name for name, each in variables.items() if each.role == "coordinate" and name not in parts]
        codes = {name: factorised(archive.values(0, name))[1] for name in others}
        arrays = [np.where(steps < len(levels), 0, -1), *codes.values()]
        rows, size, _ = number_rows(arrays, [int(each.max()) + 1 for each in arrays])
        order = np.lexsort((steps, rows))
        ends = np.searchsorted(rows[order], np.arange(size + 1)).tolist()
        selected = along(group.selected[(0,)], ROW)
        found = []
        shared: dict[bytes, np.ndarray] = {}  # so that series with equal times hold one array
        for start, stop in pairwise(ends):
            own = order[start:stop]
            if selected is None or selected[own].any():
                if (identity := steps[own].tobytes()) not in shared:
                    shared[identity] = levels[np.unique(steps[own])]
                values = {name: int(each[own[0]]) for name, each in codes.items()}
                keys = tuple(values.get(name) for name in keyed)
                labels = frozenset(values.items())
                found.append(Series(shared[identity], meta, labels, frozenset(), 1, keys, group, int(own[0])))
        return found

    def step_of_bounds(self, series: Series) -> Duration | None:
        """The length of the time bounds of a file that has one step, which its times cannot tell."""
        for each in series.group.schema.ds.variables.values():
            if each.meta.kind == "time" and each.role == "other" and math.prod(each.shape) == 2:
                with suppress(UserError):
                    bounds = self._archive.read(series.at, each.name)
                    if steps := regular_steps(bounds.data[~bounds.missing()], series.meta.calendar):
                        return steps.step
        return None

    def _digest(self, at: int, name: str) -> bytes | None:
        summary = self._archive.coordinate(at, name)
        return summary and summary.rough

    def _times_of(self, at: int, time: ResolvedName) -> np.ndarray:
        summary = self._archive.coordinate(at, time.source)
        if summary is None or summary.low is None or math.prod(summary.shape) > MOST_TIMES:
            return np.empty(0, np.int64)
        if summary.digest not in self._times:
            times = None if self._is_exact or summary.data else self._unread(summary, time.meta.calendar)
            if times is None:
                values = self._archive.values(at, time.source)
                times = values.data.ravel() if values.mask is None else values.data[~values.mask]
            self._times[summary.digest] = times
        return self._times[summary.digest]

    def _unread(self, summary: CoordinateSummary, calendar: str | None) -> np.ndarray | None:
        """Evenly spaced times between the ends of a long axis, if that gives a round step or many were read already."""
        intervals = math.prod(summary.shape) - 1
        span = int(np.diff(to_elapsed(np.array([summary.low, summary.high]), calendar))[0])
        step = Duration(max(span // intervals, 1))
        if summary.high // MONTH - summary.low // MONTH == intervals:
            step = Duration(months=1)
        elif (span % intervals or DAY % step.microseconds) and self._reads < MOST_READS:
            self._reads += 1
            return None
        return Steps(step, summary.low, calendar).stamps(np.arange(intervals + 1))


def time_keys(group: FileGroup) -> dict[str, str | None]:
    """The keys of a table that give its rows' time, each with its part of it. Empty if they give none."""
    ds = group.ds
    parts = {key: part for part in TIME_PARTS if (key := ds.aliases.get(f"time.{part}"))}
    if (time := ds.find("time")) is not None and time.meta.kind == "time" and time.role == "coordinate":
        return {time.name: None} | {key: part for key, part in parts.items() if part != "hour"}
    return dict(parts) if set(parts.values()) in ({"year"}, {"year", "month"}) else {}


def _from_years(years: Values, months: Values | None, meta: VariableMeta) -> tuple[Values, VariableMeta]:
    """The starts of the periods that are given as years, or as years and months."""
    starts = years.data * YEAR - stamps.year_lead(meta.year_start)
    if months is not None:
        starts = starts + (months.data - meta.year_start) % 12 * MONTH
    period = "yearly" if months is None else "monthly"
    return Values(starts, years.mask), VariableMeta("time", year_start=meta.year_start, period=period)


def united(parts: Sequence[np.ndarray]) -> np.ndarray:
    """The times of all the parts, ascending and distinct."""
    times = parts[0] if len(parts) == 1 else np.concatenate(list({id(part): part for part in parts}.values()))
    return times if (times[1:] > times[:-1]).all() else np.unique(times)


def across_schemas(series: Sequence[Series]) -> list[Series]:
    """Unites the parts of each series whose files differ in their schemas: in an attribute, say."""
    parts: dict[Hashable, list[Series]] = {}
    for each in series:
        parts.setdefault((each.labels, each.positions, each.cells, each.keyed, each.meta.calendar), []).append(each)
    return [
        replace(own[0], times=united([each.times for each in own])) if len(own) > 1 else own[0]
        for own in parts.values()
    ]


def chained(series: Sequence[Series], by_keys: bool) -> Iterator[Series]:
    """Joins the series that continue each other, as where a label names each file's year or a run's experiment.

    With `by_keys`, those that `by` puts in different rows stay apart.
    """
    alike: dict[Hashable, list[Series]] = {}
    for each in series:
        alike.setdefault((each.meta.calendar, each.keyed if by_keys else ()), []).append(each)
    for own in alike.values():
        if len(own) == 1 or len({id(each.times) for each in own}) == 1:
            yield from own
            continue
        times = united([each.times for each in own])
        if len(times) == sum(len(each.times) for each in own) and regular_steps(times, own[0].meta.calendar):
            yield replace(own[0], times=times)
            continue
        chains: list[list[Series]] = []
        ends = np.empty(len(own), np.int64)  # of the chains
        for each in sorted(own, key=lambda each: int(each.times[0])):
            ended = np.flatnonzero(ends[: len(chains)] < each.times[0]).tolist()
            at = max(ended, key=lambda at: len(chains[at][-1].labels & each.labels), default=len(chains))
            if at == len(chains):
                chains.append([])
            chains[at].append(each)
            ends[at] = each.times[-1]
        yield from (replace(chain[0], times=united([each.times for each in chain])) for chain in chains)

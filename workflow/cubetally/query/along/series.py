"""Sorts files into series: those that continue each other along a coordinate."""

from collections.abc import Hashable, Iterator, Sequence, Set
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from cubetally.cf.dataset import Variable
from cubetally.cf.steps import regular_steps
from cubetally.config.naming import FILE_KEY, split_part
from cubetally.config.specs import Label, TableSpec
from cubetally.dataset.archive import Archive
from cubetally.dataset.coordinates import shared_name
from cubetally.dataset.header import CoordinateSummary
from cubetally.errors import UserError
from cubetally.expressions.tree import Along
from cubetally.expressions.values import Values
from cubetally.query.along.positions import axis_of, identifying, shared_dim
from cubetally.query.tasks import FileSet
from cubetally.query.validation.needs import FileGroup, Need
from cubetally.system.memory import require_memory

DURATION_UNITS = ("s", "second", "seconds", "minute", "minutes", "h", "hour", "hours", "day", "days")
NUMBERING_BYTES, KEPT_BYTES = 120, 24  # for each step

_Identity = tuple[str, str]  # of a series: its labels and single coordinates, and its grid


@dataclass(eq=False)
class Member:
    """One file set of a series."""

    fileset: FileSet
    labels: tuple[tuple[str, Label], ...]  # those that tell series apart
    axis: Variable  # as the first file of its schema has it
    values: Values  # of the axis, flat
    positions: dict[str, CoordinateSummary]  # the coordinates that tell its series apart, by dimension
    runs: tuple[bytes, ...]  # its other single times, such as the start of a forecast
    is_selected: bool
    steps: np.ndarray = field(init=False)  # ascending
    places: np.ndarray = field(init=False)  # of those steps in the file

    def has_positions_of(self, other: "Member") -> bool:
        return all(own.rough == other.positions[dim].rough for dim, own in self.positions.items())

    def may_meet(self, other: "Member") -> bool:
        """Whether the two may have a position in common."""
        pairs = ((own, other.positions[dim]) for dim, own in self.positions.items() if dim != "lon")
        known = [pair for pair in pairs if type(pair[0].low) is type(pair[1].low) and pair[0].low is not None]
        return all(own.low <= theirs.high and theirs.low <= own.high for own, theirs in known)


class SeriesSorter:
    """Sorts the files of one need into series, and collects `warnings` of series that seem to be cut by mistake."""

    def __init__(self, table: TableSpec, archive: Archive, need: Need, functions: Sequence[Along]) -> None:
        self._table, self._archive, self._need, self._functions = table, archive, need, functions
        self.warnings: list[str] = []

    def series(self, along: str) -> dict[Hashable, list[Member]]:
        """The files that continue each other, under all that they have in common."""
        series: dict[_Identity, list[Member]] = {}
        for group in self._need.groups:
            for key, member in self._members(along, group):
                series.setdefault(key, []).append(member)
        self._warn_of_changed_grids(series)
        self._warn_of_changed_labels(along, series)
        apart: dict[Hashable, list[Member]] = {}
        for key, members in series.items():
            # Forecasts are series of their own where they overlap, or where their lead time is followed.
            is_split = len({member.runs for member in members}) > 1 and (
                members[0].axis.meta.kind != "time" or _repeat_times(members)
            )
            for member in sorted(members, key=lambda member: member.fileset):
                apart.setdefault((key, member.runs if is_split else ()), []).append(member)
        return apart

    def _members(self, along: str, group: FileGroup) -> Iterator[tuple[_Identity, Member]]:
        archive, ds = self._archive, group.schema.ds
        axis = axis_of(ds, along, group.dims)
        if split_part(along)[1] and axis.name not in ds.variables:
            raise UserError(f"`along` takes a dimension or a coordinate, and not a part of a time such as '{along}'.")
        if axis.dims and self._need.lead is None:
            raise UserError(
                f"{self._need.title} reads only attachments, which cannot be followed along '{along}' by themselves. "
                "Make the attached file a dataset, and the table `from` that."
            )
        if axis.dims and axis.dims[0] not in group.dims:
            raise UserError(
                f"{self._need.title} does not lie along '{along}' in {ds.path}. Name its own with `along=`."
            )
        if archive.coordinate(group.filesets[0][0], axis.name) is None:
            raise UserError(f"'{along}' is a data variable of {ds.path}. `along` takes a dimension or a coordinate.")
        self._require_room(axis.name, group)
        dims = {dim: identifying(ds, dim) for dim in group.dims if dim in ds.sizes and dim not in axis.dims}
        bare = {dim for dim, coordinate in dims.items() if coordinate is None}
        named = {shared_dim(ds, dim): coordinate.name for dim, coordinate in dims.items() if coordinate}
        headers = archive.files[group.schema.files[0]].header.coordinates
        others = [
            each
            for each in ds.variables.values()
            if each.role == "coordinate" and each is not axis and each.name in headers
            if set(each.dims) <= dims.keys()
        ]
        times = [each for each in others if not each.dims and each.meta.kind == "time"]
        if axis.meta.kind != "time" and not axis.dims:  # the time at which a forecast holds moves with its lead time
            times = sorted(times, key=lambda each: headers[each.name].low or 0)[:1] if len(times) > 1 else times
        fixed = [each for each in others if each.meta.kind != "time" and each.meta.units not in DURATION_UNITS]
        scalars = sorted((shared_name(ds, each.name), each.name) for each in fixed if not each.dims)
        grids = sorted((shared_name(ds, each.name), each.name) for each in fixed if bare.intersection(each.dims))
        for fileset in group.filesets:
            _, labels, header = archive.files[fileset[0]]
            found = header.coordinates
            values = archive.values(fileset[0], axis.name).rearranged(np.ravel)
            positions = {dim: found[name] for dim, name in named.items()}
            own_labels = tuple(item for item in labels.items() if item[0] not in (axis.name, FILE_KEY))
            key = (
                list(own_labels),
                sorted(shared_dim(ds, dim) for dim in dims),
                # Along a lead time, say, the next day's files are another series.
                [] if axis.meta.kind == "time" else sorted((dim, each.rough) for dim, each in positions.items()),
                [(name, found[own].rough) for name, own in scalars],
            )
            grid = [(name, found[own].rough) for name, own in grids], sorted(header.extents.sizes[dim] for dim in bare)
            runs = tuple(found[each.name].rough for each in times)
            member = Member(fileset, own_labels, axis, values, positions, runs, fileset in group.selected)
            yield (ascii(key), ascii((grid, sorted(named)))), member

    def _require_room(self, name: str, group: FileGroup) -> None:
        """A series is numbered all at once, and each file keeps the numbers of its steps."""
        archive, leads = self._archive, [fileset[0] for fileset in group.filesets]
        steps = sum(archive.distinct_values([at], name) for at in leads)
        needed = NUMBERING_BYTES * archive.distinct_values(leads, name) + KEPT_BYTES * steps
        require_memory(needed, archive.memory_mb, f"it follows '{name}' over {steps:,} steps", "Read fewer files")

    def _warn_of_changed_grids(self, series: dict[_Identity, list[Member]]) -> None:
        """Files with equal labels that follow each other in time are meant to be one series."""
        spans: dict[Hashable, list[tuple[int, int, int]]] = {}
        for key, members in series.items():
            times = np.concatenate([member.values.data[~member.values.missing()] for member in members])
            if members[0].axis.meta.kind == "time" and len(times):
                spans.setdefault(key[0], []).append((times.min(), times.max(), members[0].fileset[0]))
        for found in spans.values():
            found.sort()
            if found[-1][0] > max((last for _, last, _ in found[:-1]), default=found[-1][0]):
                earlier, later = (self._archive.path(at) for _, _, at in found[-2:])
                self.warnings.append(
                    f"tables.{self._table.name}: {later} lies on another grid than {earlier}, so windows and spells "
                    "do not run from one into the other. If that is meant, tell them apart with `labels`."
                )

    def _warn_of_changed_labels(self, along: str, series: dict[_Identity, list[Member]]) -> None:
        """A label such as a year cuts what is meant to be one series."""
        members = [member for own in series.values() for member in own if member.axis.meta.kind == "time"]
        if len({member.labels for member in members}) < 2:
            return
        spans = [
            _Span(dict(own[0].labels), times, own[0].fileset[0], any(member.is_selected for member in own))
            for own in series.values()
            if own[0].axis.meta.kind == "time"
            if len(times := np.concatenate([member.values.data[~member.values.missing()] for member in own]))
        ]
        # A spell ends where its row does anyway.
        is_followed = any(node.dim == along for node in self._functions)
        harmless = set() if is_followed else {split_part(name)[0] for name in (*self._table.by, *self._table.select)}
        if cut := _cut_by_labels(spans, members[0].axis.meta.calendar, harmless):
            earlier, later, name = cut
            self.warnings.append(
                f"tables.{self._table.name}: {self._archive.path(later.at)} continues {self._archive.path(earlier.at)} "
                f"in time but has another '{name}', so windows and spells do not run from one into the other. If they "
                "should, drop that label: `*` matches its part of the path."
            )


def _repeat_times(members: list[Member]) -> bool:
    """Whether two files with the same positions share a time."""
    seen = [
        (time, *(each.rough for each in member.positions.values()))
        for member in members
        for time in set(member.values.data.tolist())
    ]
    return len(set(seen)) < len(seen)


class _Span(NamedTuple):
    """The labels and times of one series."""

    labels: dict[str, Label]
    times: np.ndarray
    at: int  # one of its files
    is_selected: bool


def _cut_by_labels(spans: Sequence[_Span], calendar: str | None, harmless: Set[str]) -> tuple[_Span, _Span, str] | None:
    """A series, a selected one that begins at its next step, and a label in which they differ; or None.

    Two that differ in a `harmless` label do not count. Nor do two whose meeting a third spans, as among forecasts.
    """
    if len(spans) < 2 or (steps := regular_steps(np.concatenate([span.times for span in spans]), calendar)) is None:
        return None
    firsts, lasts = steps.numbers(np.array([(span.times.min(), span.times.max()) for span in spans])).T
    for later, first in zip(spans, firsts, strict=True):
        ended = [spans[at] for at in np.flatnonzero(lasts == first - 1).tolist()]
        if not (ended and later.is_selected):
            continue
        earlier = min(ended, key=lambda span: len(_differing(span, later)))
        names = _differing(earlier, later)
        spanning = (spans[at] for at in np.flatnonzero((firsts < first) & (lasts >= first)).tolist())
        if names and names.isdisjoint(harmless) and not any(_differing(each, later) <= names for each in spanning):
            return earlier, later, min(names)
    return None


def _differing(one: _Span, other: _Span) -> set[str]:
    return {name for name, _ in one.labels.items() ^ other.labels.items()}

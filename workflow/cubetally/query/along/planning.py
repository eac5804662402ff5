"""Numbers the steps of each series, and finds the neighbouring files that hold each file's halo."""

from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from cubetally.cf import stamps
from cubetally.cf.calendars import family
from cubetally.cf.dataset import ROW, Dataset, Variable
from cubetally.cf.steps import regular_steps
from cubetally.config.naming import split_part
from cubetally.config.specs import DatasetSpec, TableSpec
from cubetally.dataset.archive import Archive
from cubetally.dataset.indexing import factorised
from cubetally.dataset.masks import CellSet
from cubetally.errors import UserError
from cubetally.expressions.durations import parse_duration
from cubetally.expressions.tree import Along, Node, walk
from cubetally.limits import WINDOW_STEPS
from cubetally.query.accumulators import spell_axis
from cubetally.query.along.positions import hashed
from cubetally.query.along.series import Member, SeriesSorter
from cubetally.query.along.tracks import FileSteps, Track, all_steps_read, places_in
from cubetally.query.rows import number_rows
from cubetally.query.tasks import FileSet
from cubetally.query.validation.needs import Need

COUNTED = ("year", "season_year", "month", "day", "dayofyear")  # coordinates whose values number their own steps
SERIES_APART = 2**36  # in a table, whose series are laid end to end: the steps from one's first to the next one's


class TrackPlanner:
    """Makes the tracks of one need's files, and collects `warnings`."""

    def __init__(self, table: TableSpec, dataset: DatasetSpec, archive: Archive, need: Need) -> None:
        self._table, self._dataset, self._archive = table, dataset, archive
        self._expressions: list[Node] = [*need.aggregates, *filter(None, [table.where])]
        self._expressions += table.definitions_for(need.row_variables).values()
        self._functions = [part for node in self._expressions for part in walk(node) if isinstance(part, Along)]
        self._spell_axes = list(filter(None, map(spell_axis, need.aggregates)))
        self._sorter = SeriesSorter(table, archive, need, self._functions)
        self.warnings = self._sorter.warnings

    def tracks(self, excluded: Mapping[int, Sequence[CellSet]]) -> dict[FileSet, tuple[Track, ...]]:
        """For each selected file set, a track along each coordinate that is followed. Empty if none is.

        `excluded` has the cells of each lead file that overlapping files supply.
        """
        found: dict[FileSet, tuple[Track, ...]] = {}
        try:
            for along in dict.fromkeys([*(node.dim for node in self._functions), *self._spell_axes]):
                series = self._sorter.series(along)
                are_alike = _hold_same_values([member for members in series.values() for member in members])
                for key, members in series.items():
                    if along in self._spell_axes:
                        self._check_exclusions(members, excluded)
                    if any(member.is_selected for member in members):
                        for fileset, track in self._tracks(along, hashed(key), members, are_alike):
                            found[fileset] = (*found.get(fileset, ()), track)
            self._check_nesting(found)
        except UserError as error:
            if type(error) is not UserError:
                raise
            raise UserError(f"tables.{self._table.name}: {error}") from None
        return found

    def _tracks(
        self, along: str, series: int, members: list[Member], are_alike: bool
    ) -> Iterator[tuple[FileSet, Track]]:
        """The track of each selected member of one series. Stored order counts only if all series `are_alike` in it."""
        axis = members[0].axis
        is_inside_files = axis.meta.kind != "time" and axis.dims not in ((), (ROW,)) and _hold_same_values(members)
        if is_inside_files and len(members) > 1:
            for member in filter(lambda member: member.is_selected, members):
                own_series = hashed((series, self._archive.path(member.fileset[0])))
                yield from self._tracks(along, own_series, [member], are_alike)
            return
        lengths = self._number(along, members, by_place=is_inside_files and are_alike)
        ordered = sorted((member for member in members if len(member.steps)), key=lambda member: member.steps[0])
        starts = np.array([member.steps[0] for member in ordered], np.int64)
        reach = np.maximum.accumulate(np.array([member.steps[-1] for member in ordered], np.int64))
        for member in filter(lambda member: member.is_selected, members):
            own = FileSteps.of((), {}, member.steps, member.places)
            sources: tuple[FileSteps, ...] = ()
            if len(member.steps):
                read = (all_steps_read(node, along, member.steps, lengths) for node in self._expressions)
                wanted = np.unique(np.concatenate([member.steps, *(steps for each in read for steps in each)]))
                near = ordered[reach.searchsorted(wanted[0]) : starts.searchsorted(wanted[-1], "right")]
                sources = self._sources(along, member, wanted, near)
            yield member.fileset, Track(along, series, own, sources, lengths)

    def _number(self, along: str, members: list[Member], by_place: bool) -> dict[str, int]:
        """Gives each member its steps. Returns the number of steps in each duration."""
        axis, path = members[0].axis, self._archive.path(members[0].fileset[0])
        valid = [np.flatnonzero(~member.values.missing()) for member in members]
        values = np.concatenate([member.values.data[own] for member, own in zip(members, valid, strict=True)])
        durations = {node.length for node in self._functions if node.dim == along and isinstance(node.length, str)}
        regular = regular_steps(values, self._calendar(members)) if axis.meta.kind == "time" else None
        distinct, numbers = np.unique(values, return_inverse=True)
        lengths = dict.fromkeys(sorted(durations), 2)  # which suits a series of one step
        if regular:
            # Counted from a fixed date, the steps keep their numbers when earlier files are added.
            numbers = regular.numbers(values) - regular.numbers(np.array(stamps.period(2000)[0]))
            lengths = {text: regular.count(parse_duration(text)) for text in lengths}
            if max(map(abs, lengths.values()), default=0) > WINDOW_STEPS:
                raise UserError(f"a duration may span {WINDOW_STEPS:,} steps, and those of {path} are {regular.step}.")
        elif durations and (len(distinct) > 1 or axis.meta.kind != "time"):
            raise UserError(
                f"'{min(durations)}' needs times at regular steps, which '{along}' of {path} and the files that "
                "continue it does not hold. Give a number of steps instead."
            )
        elif axis.name in COUNTED and values.dtype.kind in "iu":
            numbers = values.astype(np.int64)
        elif by_place:
            numbers = valid[0]
        elif axis.meta.kind == "time" and len(distinct) > 1:
            self.warnings.append(
                f"tables.{self._table.name}: the times of {path} and the files that continue it are irregular, so "
                "windows and spells take the times that are present for consecutive steps, and see no gap."
            )
        if axis.dims == (ROW,):
            numbers = numbers + SERIES_APART * _series_of_rows(self._archive.ds(0), axis)[valid[0]]
        for member, places, steps in zip(
            members, valid, np.split(numbers, np.cumsum(list(map(len, valid)))[:-1]), strict=True
        ):
            sign = -1 if self._dataset.overlap == "last" else 1
            member.steps, chosen = np.unique(steps[::sign], return_index=True)
            member.places = places[::sign][chosen]
            if len(chosen) < len(steps) and self._dataset.overlap not in ("first", "last"):
                raise UserError(
                    f"{self._archive.path(member.fileset[0])} holds a step of '{along}' more than once for one series, "
                    "so it has no one order to follow. "
                    + ("Make that table by `time.hourly`, or the like." if axis.dims == (ROW,) else self._remedy())
                )
        return lengths

    def _calendar(self, members: list[Member]) -> str | None:
        calendars = {family(member.axis.meta.calendar): member for member in members[::-1]}
        if len(calendars) > 1:
            one, other, *_ = (self._archive.path(member.fileset[0]) for member in calendars.values())
            raise UserError(
                f"{one} and {other} have equal labels but different calendars, so they form no one series. Tell them "
                "apart with `labels`."
            )
        return members[0].axis.meta.calendar

    def _sources(self, along: str, member: Member, wanted: np.ndarray, near: list[Member]) -> tuple[FileSteps, ...]:
        """The files from which a member reads the steps that it wants, in the order in which `overlap` prefers them."""
        policy = self._dataset.overlap
        near = sorted(filter(member.may_meet, near), key=lambda other: other.fileset, reverse=policy == "last")
        if policy not in ("first", "last"):
            near.sort(key=lambda other: (other is not member, not member.has_positions_of(other)))
        sources, suppliers = [], np.full(len(wanted), -1)  # of the steps that a file has at all the positions
        for number, other in enumerate(near):
            known, found = places_in(other.steps, wanted)
            is_open, is_alike = suppliers[found] < 0, member.has_positions_of(other)
            if is_alike and not is_open.all() and policy not in ("first", "last"):
                rival = near[suppliers[found][~is_open][0]]
                paths = " and ".join(self._archive.path(each.fileset[0]) for each in (rival, other))
                raise UserError(f"{paths} hold the same steps of one series along '{along}'. {self._remedy()}")
            known, found = known[is_open], found[is_open]
            if is_alike:
                suppliers[found] = number
            if len(found) and any(node.dim == along for node in self._functions):
                paths_read = () if other is member else tuple(map(self._archive.path, other.fileset))
                labels = {} if other is member else self._archive.files[other.fileset[0]].labels
                sources.append(FileSteps.of(paths_read, labels, wanted[found], other.places[known]))
        return tuple(sources)

    def _remedy(self) -> str:
        return (
            "Tell forecasts, members or stations apart with `labels`, or set "
            f"datasets.{self._dataset.name}.overlap to first or last."
        )

    def _check_exclusions(self, members: list[Member], excluded: Mapping[int, Sequence[CellSet]]) -> None:
        """A spell ends at a cell that is left out, unless its whole step is."""
        for member in members:
            for cells in excluded.get(member.fileset[0], ()):
                dims = {dim for mask in cells for dim in mask.dims}
                if dims > set(member.axis.dims) > set():
                    raise UserError(
                        f"{self._archive.path(member.fileset[0])} overlaps another file in some of its times and "
                        "places only, and spells cannot be followed through that. Make a table of the series by time "
                        "and place, and count the spells in a table `from` that."
                    )

    def _check_nesting(self, found: dict[FileSet, tuple[Track, ...]]) -> None:
        """A neighbour has no tracks of its own, so it takes ours for the functions along other dimensions."""
        crossing = {track.along for tracks in found.values() for track in tracks if track.neighbours}
        for outer in (node for node in self._functions if node.dim in crossing):
            for inner in (part for part in walk(outer) if isinstance(part, Along) and part.dim != outer.dim):
                own = {
                    each.own.runs.tobytes() for tracks in found.values() for each in tracks if each.along == inner.dim
                }
                if inner.dim in crossing or len(own) > 1:
                    raise UserError(
                        f"{outer.name} follows both '{outer.dim}' and '{inner.dim}' from file to file. Make a table "
                        "of the inner function, and apply the outer one in a table `from` that."
                    )


def _hold_same_values(members: Sequence[Member]) -> bool:
    return all(np.array_equal(member.values.data, members[0].values.data) for member in members)


def _series_of_rows(ds: Dataset, axis: Variable) -> np.ndarray:
    """For each row of a table, the number of its series: rows of one series have equal keys, but for the axis."""
    parts = {name for origin, name in ds.aliases.items() if split_part(origin)[1] and axis.meta.kind == "time"}
    keys = [
        each for each in ds.variables.values() if each.role == "coordinate" and each.name not in {axis.name, *parts}
    ]
    found = [factorised(key.read()) for key in keys]
    if not found:
        return np.zeros(axis.shape, np.int64)
    return number_rows([codes for _, codes in found], [len(levels) + 1 for levels, _ in found])[0].astype(np.int64)

"""Where in a series samples can lie: where all their steps exist, without a change of label between them."""

from collections.abc import Hashable, Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np

from cubetally.cf.calendars import to_elapsed
from cubetally.cf.steps import Steps, regular_steps, shifted, usual_distance
from cubetally.combined.axes import Axis
from cubetally.combined.dataset import CombinedDataset
from cubetally.errors import UserError
from cubetally.expressions.durations import Duration
from cubetally.expressions.values import Values
from cubetally.ml.coordinates import Coordinates, Indexers
from cubetally.ml.options import Offset
from cubetally.ml.series import Series

GAP = 1.5  # times the usual step, which lets months of 28 and of 31 days pass


class Anchors(NamedTuple):
    """Where the samples of a series lie, as indices into its positions."""

    places: np.ndarray  # where offset 0 lies
    shifts: np.ndarray  # from there to each step: a row for each anchor, or one for all


class Windows:
    """Finds the positions of a series that have the steps of a sample around them."""

    def __init__(self, combined: CombinedDataset, along: Axis, coordinates: Coordinates) -> None:
        self._archive, self._along = combined.archive, along
        self._coordinates = coordinates
        self._index_of = {file_dim.part.file: file_dim.coordinate for file_dim in along.file_dims.values()}
        # Files that agree on these labels would belong to one series, were they all selected.
        chosen = [self._archive.files[at].labels for at in self._index_of]
        self._labels = [
            name
            for name in combined.arrangement.labels
            if name != along.key and (name in combined.axes or len({labels.get(name) for labels in chosen}) == 1)
        ]

    def consecutive(self, series: Series, length: int) -> Anchors:
        """Where `length` positions follow each other without a gap in the selection or in time."""
        count, shifts = len(series.positions) - length + 1, np.arange(length)[None]
        if length == 1 or count < 1:
            return Anchors(np.arange(max(count, 0)), shifts)
        stretches = _stretches(self._breaks(series))
        return Anchors(np.flatnonzero(stretches[length - 1 :] == stretches[:count]), shifts)

    def at_offsets(self, series: Series, offsets: Sequence[Offset]) -> Anchors:
        """Where there is a step at each offset. On an axis of times, those between them need not exist."""
        own, steps = np.arange(len(series.positions)), None
        unbroken = labelled = _stretches(self._breaks(series))
        if self._along.is_time:
            labelled = _stretches(self._changes(series, self._label_groups))
            steps = regular_steps(self._available_values(series), self._calendar(series))
        found = []
        for offset in offsets:
            if not offset:
                found.append(own)
            elif steps is None and isinstance(offset, int):
                found.append(_lookup(unbroken, own, own + offset))
            else:
                found.append(_lookup(labelled, *self._times_at(series, offset, steps)))
        rows = np.column_stack(found)
        anchors = np.flatnonzero((rows >= 0).all(axis=1))
        return Anchors(anchors, rows[anchors] - anchors[:, None])

    def times(self, series: Series, argument: str) -> tuple[Values, str | None]:
        """The stamp of each position, and their calendar. `argument` is the one that needs them."""
        along = self._along
        if along.is_time and along.values is not None:
            return Values(along.values[series.positions]), self._calendar(series)
        indexers: Indexers = {**series.outer_position, along.name: series.positions}
        for name in (along.key, "time"):
            dims = self._coordinates.dims(name)
            if dims is not None and along.name in dims and indexers.keys() >= set(dims):
                found = self._coordinates.read(name, indexers)
                if found is not None and found.meta.kind == "time":
                    return found.read().rearranged(np.ravel), found.meta.calendar
        raise UserError(f"{argument} needs one time for each position along '{along.name}', and the files give none.")

    def _times_at(self, series: Series, offset: Offset, steps: Steps | None) -> tuple[np.ndarray, np.ndarray]:
        """A number for each position's time, and the number of the time that lies `offset` later."""
        times, calendar = self.times(series, "steps: a duration, unlike a number of steps,")
        if isinstance(offset, Duration) and (steps is None or (offset.months and not steps.step.months)):
            later = shifted(np.where(times.missing(), 0, times.data), offset, calendar)
            return np.where(times.missing(), -1, times.data), np.where(times.missing(), -2, later)
        assert steps is not None
        try:
            count = offset if isinstance(offset, int) else steps.count(offset)
        except UserError as error:
            raise UserError(f"steps: {error}") from None
        numbers = steps.numbers(times.data)
        return numbers, numbers + count

    def _calendar(self, series: Series) -> str | None:
        index = self._index_of[series.variables[0].fragments[0].file]
        return index.meta.calendar if index else None

    def _breaks(self, series: Series) -> np.ndarray:
        """For each position but the last, whether a window may not go on from it to the next."""
        along, positions = self._along, series.positions
        breaks = self._changes(series, self._label_groups)
        apart = np.diff(along.ranks[positions]) != 1
        if along.values is None or along.meta is None or along.meta.kind == "text":
            return breaks | apart | self._record_breaks(series)
        values, available = along.values[positions], self._available_values(series)
        low, high = np.minimum(values[:-1], values[1:]), np.maximum(values[:-1], values[1:])
        if values.dtype.kind == "f":  # files may round a value differently
            low, high, available = (each.astype(np.float32) for each in (low, high, available))
        is_sorted = abs(np.sign(np.diff(along.values.astype(np.float64))).sum()) == along.size - 1 or along.is_time
        if is_sorted:
            breaks |= available.searchsorted(high) > available.searchsorted(low, "right")
        if along.is_time:
            values, available = (to_elapsed(each, self._calendar(series)) for each in (values, available))
        elif along.key != "time" or not is_sorted:
            return breaks | apart
        return breaks | (np.abs(np.diff(values.astype(available.dtype))) > GAP * usual_distance(np.diff(available)))

    def _record_breaks(self, series: Series) -> np.ndarray:
        """The breaks along an axis without coordinate values. A file continues another only if their times say so."""
        joints = self._changes(series, np.arange(len(self._archive.files))) & self._along.is_stacked
        found = self._coordinates.read("time", {**series.outer_position, self._along.name: series.positions})
        if (
            found is None
            or found.meta.kind != "time"
            or set(found.dims) - series.outer_position.keys() != {self._along.name}
        ):
            return joints
        times = found.read().rearranged(np.ravel)
        steps, mask = np.diff(to_elapsed(times.data, found.meta.calendar)), times.missing()
        unknown = mask[:-1] | mask[1:]
        return unknown | (steps < 0) | (joints & (steps == 0)) | (steps > GAP * usual_distance(steps[~unknown]))

    @cached_property
    def _label_groups(self) -> np.ndarray:
        """A number for each file, equal where labels are. The label that the samples run along does not count."""
        own = {index.name for index in self._index_of.values() if index}
        numbers: dict[Hashable, int] = {}
        labels = (
            tuple(value for name, value in file.labels.items() if name not in own) for file in self._archive.files
        )
        return np.array([numbers.setdefault(each, len(numbers)) for each in labels])

    def _changes(self, series: Series, marks: np.ndarray) -> np.ndarray:
        """Where the files that supply one position have other `marks` than those of the next."""
        positions = series.positions
        changes = np.zeros(len(positions) - 1, bool)
        for variable in series.variables:
            axis = variable.dims.index(self._along.name)
            least, most = np.full(len(positions), len(marks)), np.full(len(positions), -1)
            for fragment in variable.fragments:
                targets = fragment.spans[axis].targets
                places = positions.searchsorted(targets)
                places = places[positions.take(places, mode="clip") == targets]
                least[places] = np.minimum(least[places], marks[fragment.file])
                most[places] = np.maximum(most[places], marks[fragment.file])
            changes |= (np.diff(least) != 0) | (np.diff(most) != 0)
        return changes

    def _available_values(self, series: Series) -> np.ndarray:
        """The series' coordinate values before the selection, sorted."""
        archive, files = self._archive, {fragment.file for fragment in series.variables[0].fragments}
        # Otherwise labels do not tell which files would belong to the series.
        if series.outer_position.keys() <= set(self._labels):
            name = series.variables[0].name
            files.update(
                at
                for at in self._files_by_labels[self._label_values(min(files))]
                if name in archive.group_of[at].ds.variables
            )
        parts = {}
        for at in files:
            index = self._index_of.get(at) or archive.group_of[at].ds.find(self._along.key)
            if index is None or index.meta.kind == "text" or (index.meta.kind == "time") != self._along.is_time:
                continue
            if (coordinate := archive.coordinate(at, index.name)) and coordinate.digest not in parts:
                values = archive.values(at, index.name)
                parts[coordinate.digest] = values.data[~values.missing()]
        return np.unique(np.concatenate(list(parts.values())))

    @cached_property
    def _files_by_labels(self) -> dict[Hashable, list[int]]:
        """The files, grouped by the labels that define a series."""
        groups: dict[Hashable, list[int]] = {}
        for at in range(len(self._archive.files)):
            groups.setdefault(self._label_values(at), []).append(at)
        return groups

    def _label_values(self, at: int) -> Hashable:
        return tuple(self._archive.files[at].labels.get(name) for name in self._labels)


def _stretches(breaks: np.ndarray) -> np.ndarray:
    """A number for each position, which rises after each break."""
    return np.append(0, np.cumsum(breaks))


def _lookup(stretches: np.ndarray, held: np.ndarray, wanted: np.ndarray) -> np.ndarray:
    """For each position, the first of its stretch that holds the value which it wants, or -1."""
    levels, codes = np.unique([held, wanted], return_inverse=True)
    held, wanted = codes.reshape(2, -1) + stretches * len(levels)
    order = np.argsort(held, kind="stable")
    found = order.take(held[order].searchsorted(wanted), mode="clip")
    return np.where(held[found] == wanted, found, -1)

"""Where a window may lie: never across a gap in the selection or in time, or a change of label."""

from collections.abc import Hashable
from functools import cached_property

import numpy as np

from cubetally.cf import stamps
from cubetally.cf.steps import usual_distance
from cubetally.combined.axes import Axis
from cubetally.combined.dataset import CombinedDataset
from cubetally.ml.coordinates import Coordinates
from cubetally.ml.series import Series

GAP = 1.5  # times the usual step, which lets months of 28 and of 31 days pass


class Windows:
    """Finds where `length` consecutive positions of a series follow each other without a break."""

    def __init__(self, combined: CombinedDataset, along: Axis, coordinates: Coordinates, length: int) -> None:
        self._archive, self._along = combined.archive, along
        self._coordinates, self._length = coordinates, length
        self._index_of = {file_dim.part.file: file_dim.coordinate for file_dim in along.file_dims.values()}
        # Files that agree on these labels would belong to one series, were they all selected.
        chosen = [self._archive.files[at].labels for at in self._index_of]
        self._labels = [
            name
            for name in combined.arrangement.labels
            if name != along.key and (name in combined.axes or len({labels.get(name) for labels in chosen}) == 1)
        ]

    def starts(self, series: Series) -> np.ndarray:
        """The indices into the series' positions at which a window may begin."""
        count = len(series.positions) - self._length + 1
        if self._length == 1 or count < 1:
            return np.arange(max(count, 0))
        broken = np.concatenate(([0], np.cumsum(self._breaks(series))))
        return np.flatnonzero(broken[self._length - 1 :] == broken[:count])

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
            index = self._index_of[series.variables[0].fragments[0].file]
            calendar = index.meta.calendar if index else None
            values, available = (stamps.elapsed(each, calendar) for each in (values, available))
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
        steps, mask = np.diff(stamps.elapsed(times.data, found.meta.calendar)), times.missing()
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
        if series.outer_position.keys() <= set(
            self._labels
        ):  # otherwise labels do not tell which files would belong to it
            name = series.variables[0].name
            files.update(
                at for at in self._alike[self._label_values(min(files))] if name in archive.group_of[at].ds.variables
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
    def _alike(self) -> dict[Hashable, list[int]]:
        """The files, grouped by the labels that define a series."""
        groups: dict[Hashable, list[int]] = {}
        for at in range(len(self._archive.files)):
            groups.setdefault(self._label_values(at), []).append(at)
        return groups

    def _label_values(self, at: int) -> Hashable:
        return tuple(self._archive.files[at].labels.get(name) for name in self._labels)

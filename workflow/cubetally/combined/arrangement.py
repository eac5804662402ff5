"""Chooses the axes of a combined dataset, so that no two files' cells fall on the same position."""

import math
from collections.abc import Hashable, Iterator, Mapping, Sequence
from itertools import combinations, product

import numpy as np

from cubetally.combined.advice import cannot_combine
from cubetally.combined.axes import Axis, FileDimension, by_position, length_of, segments_of, signature, stacked
from cubetally.combined.dimensions import Dimensions
from cubetally.combined.file_parts import FilePart
from cubetally.config.naming import FILE_KEY
from cubetally.dataset.archive import Archive

MOST_PROMOTED = 4  # sets of scalars up to this size are searched for the most compact
MOST_SEARCHED = 16  # scalars that take part in that search

Segments = Mapping[str, list[list[int]]]  # for each axis, what `Axis.segments` gives


class Arrangement:
    """The axes of a combined dataset.

    The files' own dimensions are axes. A label or scalar coordinate is promoted to one only where files would otherwise
    collide, that is, give the same cells of a variable.

    Attributes:
        axes: By key, the promoted ones first.
        along: The key of the axis that `wanted` names.
        labels: The names of the files' labels.
        promoted: The keys of the labels and scalar coordinates that became axes.
    """

    def __init__(self, archive: Archive, parts: Sequence[FilePart], wanted: str | None) -> None:
        self.archive, self.parts = archive, parts
        found = Dimensions(archive, parts, wanted)
        self.axes, self.along, self._scalars = found.axes, found.along, found.scalars
        self.labels = list(dict.fromkeys(name for part in parts for name in archive.files[part.file].labels))
        self._siblings: dict[int, list[FilePart]] = {}
        for part in parts:
            self._siblings.setdefault(part.file, []).append(part)
        self.promoted: list[str] = []
        self._promote(self._needed_scalars())
        self._use_forecast_steps()
        self._use_station_positions()
        self._separate_duplicates()
        self._require_whole_grids()

    def spans_in_file(self, part: FilePart) -> dict[str, int]:
        """The number of the part's span on each axis. For an axis that it lacks, that of another part of its file."""
        parts = (*self._siblings[part.file], part)
        return {key: axis.span_of[each] for each in parts for key, axis in self.axes.items() if each in axis.span_of}

    def is_label(self, key: str) -> bool:
        """Whether an axis is made of the files' labels or paths. A label that gives the time does not count."""
        return key in (*self.labels, FILE_KEY) and key != "time"

    def _promote(self, keys: Sequence[str]) -> None:
        self.promoted = sorted([*self.promoted, *keys], key=self._axis_order)
        self.axes = {key: self._scalars[key] for key in self.promoted} | self.axes

    def _axis_order(self, key: str) -> tuple[int, ...]:
        """Sorts promoted axes: labels in their pattern's order, then `file`, then times, then other scalars."""
        if key in self.labels:
            return 0, self.labels.index(key)
        return (1,) if key == FILE_KEY else (2, not self._scalars[key].is_time, key == "time")

    def _needed_scalars(self) -> list[str]:
        """The labels and scalar coordinates that resolve as many collisions as all would, in the fewest cells."""
        forced = [self.along] if self.along in self._scalars else []
        varying = [key for key, axis in self._scalars.items() if axis.size > 1 and key not in (FILE_KEY, *forced)]
        if not varying:
            return forced
        codes = {key: self._codes(key) for key in (*forced, *varying)}
        labels = [key for key in varying if key in self.labels]
        # Files with other labels are other series, even where their grids differ or their times interleave.
        loose = {key: _range_segments(axis) if axis.is_time else axis.segments for key, axis in self.axes.items()}
        loose = {key: segments for key, segments in loose.items() if not self.axes[key].is_horizontal}
        tests = [(*self._collisions(self._segments()), varying), (*self._collisions(loose), labels)]

        def suffice(keys: Sequence[str]) -> bool:
            return all(
                _count_distinct(cells, [codes[key][owners] for key in (*forced, *keys)])
                == _count_distinct(cells, [codes[key][owners] for key in (*forced, *keys, *separating)])
                for cells, owners, separating in tests
            )

        searched = sorted(varying, key=self._preference)[:MOST_SEARCHED]
        choices = [keys for count in range(MOST_PROMOTED + 1) for keys in combinations(searched, count)]
        choices.sort(key=lambda keys: math.prod(self._scalars[key].size for key in keys))
        return [*forced, *next(filter(suffice, choices), varying)]

    def _preference(self, key: str) -> tuple[bool, ...]:
        """Sorts the candidates for promotion: times first, then labels, then text."""
        axis = self._scalars[key]
        is_text = axis.meta is not None and axis.meta.kind == "text"
        return key != "time", not axis.is_time or key in self.labels, key not in self.labels, not is_text

    def _codes(self, key: str) -> np.ndarray:
        """Each part's position on a scalar's axis, counted from 1. Parts that lack the scalar have 0."""
        axis = self._scalars[key]
        places = [int(span.targets[0]) for span in axis.spans]
        return np.array([places[axis.span_of[each]] + 1 if each in axis.span_of else 0 for each in self.parts])

    def _segments(self) -> Segments:
        return {key: axis.segments for key, axis in self.axes.items()}

    def _collisions(self, segments: Segments) -> tuple[np.ndarray, np.ndarray]:
        """The regions of a variable that several parts give, as pairs: the region's number, and a part's."""
        claims: dict[Hashable, list[int]] = {}
        variable_sets = _variable_sets(self.parts)
        for number, part in enumerate(self.parts):
            if part.is_overlapped:
                continue
            spans = {key: span for key, span in self.spans_in_file(part).items() if key in segments}
            keys = sorted(spans)
            for cell in product(variable_sets[part.variables], *(segments[key][spans[key]] for key in keys)):
                claims.setdefault((*keys, *cell), []).append(number)
        collisions = [numbers for numbers in claims.values() if len(numbers) > 1]
        owners = np.array([number for numbers in collisions for number in numbers], np.int64)
        return np.repeat(np.arange(len(collisions)), [len(numbers) for numbers in collisions]), owners

    def _use_forecast_steps(self) -> None:
        """Joins forecasts of one length by step. On an axis of valid times they would fill only a thin band."""
        time = self.axes.get("time")
        if time is None or self.along == "time" or len(time.spans) < 2:
            return
        file_dims = list(time.file_dims.values())
        lengths = {length_of(self.archive, file_dim) for file_dim in file_dims}
        if len(lengths) > 1 or not all(each.dim for each in file_dims):
            return
        for start in [axis for axis in self.axes.values() if axis.is_time and axis is not time]:
            pairs = {(start.span_of.get(part), span) for part, span in time.span_of.items()}
            if len(pairs) == len(start.spans) == start.size and None not in dict(pairs):
                taken = {name for part in time.file_dims for name in (*part.schema.ds.variables, *part.dims)}
                self._join_by_position(time, "time_index" if "step" in taken else "step")
                return

    def _use_station_positions(self) -> None:
        """Joins files of one cell each by position: they are stations, and not tiles of a grid."""
        horizontal = [axis for key, axis in self.axes.items() if axis.is_horizontal and key not in self.promoted]
        are_points = all(length_of(self.archive, each) == 1 for axis in horizontal for each in axis.file_dims.values())
        if are_points and any(key == self.along or self.is_label(key) for key in self.promoted):
            for axis in (axis for axis in horizontal if len(axis.spans) > 1 and axis.key != self.along):
                self._join_by_position(axis, f"{axis.name}_index")

    def _join_by_position(self, old: Axis, key: str) -> None:
        """Replaces an axis by one of positions. Its coordinate gains the dimensions along which it differs."""
        new = by_position(self.archive, key, key, list(old.file_dims.values()))
        self.axes = dict((key, new) if axis is old else (own, axis) for own, axis in self.axes.items())

    def _separate_duplicates(self) -> None:
        """Concatenates files that still collide, along one of their dimensions or else along `file`."""
        if not len(self._collisions(self._segments())[0]):
            return
        for key in sorted(self.axes.keys() - self.promoted, key=lambda key: (key != self.along, key != "time", key)):
            axis = self.axes[key]
            file_dims = list(axis.file_dims.values())
            is_list = axis.values is None or _holds_ids(axis)
            differs = is_list and len({signature(self.archive, file_dim) for file_dim in file_dims}) > 1
            if (
                axis.is_time
                or (key == self.along and is_list)
                or (differs and all(map(_is_record_dimension, file_dims)))
            ):
                self.axes[key] = stacked(self.archive, key, axis.name, file_dims)
                if not len(self._collisions(self._segments())[0]):
                    return
                self.axes[key] = axis
        if FILE_KEY not in self._scalars or FILE_KEY in self.axes:
            owners = [self.parts[number] for number in self._collisions(self._segments())[1]]
            raise cannot_combine(self.archive, owners, "hold the same cells", lambda part: part.file)
        self._promote([FILE_KEY])

    def _require_whole_grids(self) -> None:
        """Refuses files on different grids, whose union would be mostly missing. Stations and members may differ."""
        grids = [
            axis
            for key, axis in self.axes.items()
            if len(axis.spans) > 1 and key not in self.promoted and axis.meta
            if axis.is_horizontal or (axis.meta.kind == "float" and key != self.along)
        ]
        for axis in grids:
            interleaves = axis.is_horizontal and any(map(_interleaves, self._value_flags(axis)))
            if interleaves or not self._is_whole(grids, axis):
                raise cannot_combine(
                    self.archive,
                    axis.file_dims,
                    f"have different values of '{axis.name}'",
                    lambda part: tuple(grid.span_of.get(part) for grid in grids),
                )

    def _value_flags(self, axis: Axis) -> Iterator[np.ndarray]:
        """For each span, which of the axis's sorted values it has."""
        assert axis.values is not None
        order = np.argsort(axis.values)
        return (np.isin(order, span.targets) for span in axis.spans)

    def _is_whole(self, grids: list[Axis], axis: Axis) -> bool:
        """Whether each variable that lies along `axis` fills its grid wherever it has any cell."""
        variable_sets = _variable_sets(self.parts)
        filled: dict[Hashable, set[tuple[int, ...]]] = {}
        extents: dict[Hashable, dict[Axis, set[int]]] = {}
        for part in axis.file_dims:
            own = {each: each.segments[each.span_of[part]] for each in self.axes.values() if part in each.span_of}
            inner = {each: segments for each, segments in own.items() if each in grids}
            for variables in variable_sets[part.variables]:
                group = (variables, *own)
                for each, segments in inner.items():
                    extents.setdefault(group, {}).setdefault(each, set()).update(segments)
                for cell in product(*(segments for each, segments in own.items() if each not in inner)):
                    filled.setdefault((group, cell), set()).update(product(*inner.values()))
        counts = {
            each: len({segment for segments in each.segments for segment in segments})
            for each in grids
            if each.is_horizontal
        }
        needed = {
            group: math.prod(counts.get(each, len(segments)) for each, segments in extent.items())
            for group, extent in extents.items()
        }
        return all(len(cells) == needed[key[0]] for key, cells in filled.items())  # type: ignore[index]


def _variable_sets(parts: Sequence[FilePart]) -> dict[tuple[str, ...], list[int]]:
    """Numbers the sets of variables that always come together, and lists the sets in each part's variables."""
    groups = dict.fromkeys(part.variables for part in parts)
    numbers: dict[Hashable, int] = {}
    set_of = {
        name: numbers.setdefault(tuple(name in group for group in groups), len(numbers))
        for name in dict.fromkeys(name for group in groups for name in group)
    }
    return {group: sorted({set_of[name] for name in group}) for group in groups}


def _range_segments(axis: Axis) -> list[list[int]]:
    """As `Axis.segments`, if each span held everything from its first position to its last."""
    return segments_of([np.arange(span.targets[0], span.targets[-1] + 1) for span in axis.spans], axis.size)


def _count_distinct(cells: np.ndarray, columns: Sequence[np.ndarray]) -> int:
    """The number of distinct rows in `cells` and `columns`, taken side by side."""
    for column in columns if len(cells) else ():
        cells = np.unique(cells * (column.max() + 1) + column, return_inverse=True)[1]
    return int(cells.max(initial=-1)) + 1


def _interleaves(flags: np.ndarray) -> bool:
    """Whether the flags are set in more than one range. A tile has one, which may wrap around."""
    return int(np.count_nonzero(flags != np.roll(flags, 1))) > 2


def _holds_ids(axis: Axis) -> bool:
    return axis.meta is not None and axis.meta.kind == "integer" and not axis.is_horizontal


def _is_record_dimension(file_dim: FileDimension) -> bool:
    """Whether a dimension counts records or stations, and is not one of a curvilinear grid."""
    lat = file_dim.part.schema.ds.find("lat")
    return lat is None or len(lat.dims) < 2 or file_dim.dim not in lat.dims

"""Where and when a file holds a variable, and which of those cells another file holds too."""

import math
from collections.abc import Collection, Hashable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from cubetally.cf.dataset import Dataset, Variable
from cubetally.cf.levels import KIND_WORDS, locate
from cubetally.cf.lookup import own_axis
from cubetally.dataset.archive import Archive
from cubetally.dataset.coordinates import index_cells, is_counter, is_reference_time, shared_name
from cubetally.dataset.header import CoordinateSummary
from cubetally.dataset.indexing import ABSENT, connected, spread
from cubetally.dataset.masks import CellSet, Mask
from cubetally.expressions.values import Values

_MOST_REMEMBERED = 4096  # masks


class Frame(NamedTuple):
    """The coordinates that place a variable's cells, by the names that files share."""

    dims: tuple[str, ...]
    variables: dict[str, Variable]
    time: str  # which of them is the time


class Footprint(NamedTuple):
    """Where and when one file holds a variable: the summaries of its frame's coordinates."""

    file: int
    frame: Frame
    coordinates: dict[str, CoordinateSummary]


class _Coordinate(NamedTuple):
    """A coordinate of one file, without the dimensions along which it says nothing."""

    file: int
    variable: Variable
    dims: tuple[str, ...]
    digest: bytes


def frame_of(ds: Dataset, dims: tuple[str, ...], keys: Collection[str]) -> Frame | None:
    """The frame of a variable along `dims`, or None if it has no time. `keys` name further scalars to include."""
    time = own_axis(ds, "time", dims)
    variables = {
        "time" if variable is time else shared_name(ds, name): variable
        for name, variable in ds.variables.items()
        if (variable.role == "coordinate" and set(variable.dims) <= set(dims))
        or (not variable.dims and name in keys)
        or is_reference_time(variable)
    }
    times = [name for name, variable in variables.items() if variable.meta.kind == "time"]
    times = [name for name in times if (name == "time" if "time" in ds.aliases else variables[name].dims)]
    return Frame(dims, variables, times[0]) if times else None


def footprint_of(archive: Archive, at: int, frame: Frame) -> Footprint | None:
    """The footprint of one file, whose time may come from a label. None if it has no valid time."""
    known = archive.files[at].header.coordinates
    found = {name: known[variable.name] for name, variable in frame.variables.items() if variable.name in known}
    time = found.get(frame.time) or archive.coordinate(at, frame.variables[frame.time].name)
    if time is None or time.low is None:
        return None
    found[frame.time] = time
    return Footprint(at, frame, found)


class Comparer:
    """Finds the cells that two files have in common. Remembers answers, since many files share a grid."""

    def __init__(self, archive: Archive) -> None:
        self._archive = archive
        self._masks: dict[Hashable, Mask] = {}
        self._is_constant_in_time: dict[Hashable, bool] = {}

    def shared(self, own: Footprint, other: Footprint) -> CellSet | None:
        """The cells of `own` that `other` holds too. None if there are none."""
        if own.frame.time not in other.coordinates:
            return None
        names = [name for name in own.coordinates if name in other.coordinates]
        for name in [name for name in names if _has_counter(own, name) and _has_counter(other, name)]:
            # Records are numbered afresh in each file, so another coordinate along them has the say.
            if any(name in own.frame.variables[each].dims for each in names if each != name):
                names.remove(name)
        pairs = [(self._coordinate(own, name), self._coordinate(other, name)) for name in names]
        ours, theirs = [pair[0] for pair in pairs], [pair[1] for pair in pairs]
        if self._bare_lengths(own, ours) != self._bare_lengths(other, theirs):
            return None
        masks = []
        groups = connected([[(side, dim) for side in (0, 1) for dim in pair[side].dims] for pair in pairs])
        for places in sorted(groups, key=lambda places: max(len(pairs[at][0].dims) for at in places)):  # cheap first
            mask = self._mask([pairs[at] for at in places])
            if not mask.flags.any():
                return None
            if not mask.flags.all():
                masks.append(mask)
        return tuple(masks)

    def _coordinate(self, footprint: Footprint, name: str) -> _Coordinate:
        frame, at = footprint.frame, footprint.file
        variable, digest = frame.variables[name], footprint.coordinates[name].digest
        dims = tuple(dim for dim in variable.dims if dim in frame.dims)
        in_time = [dim for dim in dims if dim in frame.variables[frame.time].dims]
        if in_time and len(dims) > len(in_time) and variable.meta.kind != "time":
            # WRF repeats its grid at every step.
            if (key := (digest, variable.dims, *in_time)) not in self._is_constant_in_time:
                data = self._archive.values(at, variable.name).data
                first = data[tuple(slice(1 if dim in in_time else None) for dim in variable.dims)]
                self._is_constant_in_time[key] = bool(((data == first) | ((data != data) & (first != first))).all())
            dims = tuple(dim for dim in dims if dim not in in_time or not self._is_constant_in_time[key])
        return _Coordinate(at, variable, dims, digest)

    def _bare_lengths(self, footprint: Footprint, axes: Sequence[_Coordinate]) -> list[int]:
        """The lengths of dimensions that have no coordinate to compare."""
        sizes, placed = self._archive.sizes(footprint.file), {dim for axis in axes for dim in axis.dims}
        return sorted(sizes[dim] for dim in footprint.frame.dims if dim not in placed and sizes[dim] > 1)

    def _mask(self, pairs: list[tuple[_Coordinate, _Coordinate]]) -> Mask:
        key = tuple((axis.digest, axis.dims, axis.variable.meta) for pair in pairs for axis in pair)
        if key not in self._masks:
            if len(self._masks) > _MOST_REMEMBERED:
                self._masks.clear()
            self._masks[key] = self._compared(pairs)
        return self._masks[key]

    def _compared(self, pairs: list[tuple[_Coordinate, _Coordinate]]) -> Mask:
        """Flags the cells of the first file whose values of all these coordinates some cell of the second has."""
        if all(a.digest == b.digest and a.dims == b.dims and a.variable.meta.kind != "time" for a, b in pairs):
            return Mask((), np.ones((), bool))
        own_dims, their_dims = (tuple(dict.fromkeys(d for pair in pairs for d in pair[side].dims)) for side in (0, 1))
        shape = [self._archive.sizes(pairs[0][1].file)[dim] for dim in their_dims]
        levels, index = index_cells([self._values(other, their_dims) for _, other in pairs], shape)
        codes = []
        for (own, other), distinct in zip(pairs, levels, strict=True):
            values, meta = self._values(own, own_dims), own.variable.meta
            # Two missing values are the same place, but never the same time.
            missing = ABSENT if meta.kind == "time" else len(distinct)
            codes.append(np.where(values.missing(), missing, locate(values, meta, distinct, other.variable.meta)))
        return Mask(own_dims, np.asarray(index.find(codes) != ABSENT))

    def _values(self, axis: _Coordinate, dims: tuple[str, ...]) -> Values:
        index = (*(slice(None) if dim in axis.dims else 0 for dim in axis.variable.dims), ...)
        values = self._archive.values(axis.file, axis.variable.name).rearranged(lambda array: array[index])
        return spread(values, axis.dims, dims)


def _has_counter(footprint: Footprint, name: str) -> bool:
    variable = footprint.frame.variables[name]
    is_integer_axis = variable.dims == (name,) and variable.meta.kind == "integer"
    return is_integer_axis and is_counter(variable, footprint.coordinates[name])


def neighbourhoods(footprints: list[Footprint]) -> Iterator[list[Footprint]]:
    """Splits the files into groups that share no cell with each other, by the ranges of their coordinates.

    Only files within a group need to be compared, so groups of one are left out.
    """
    pending = [footprints]
    while pending:
        group = pending.pop()
        if len(group) < 2:
            continue
        names = sorted(group[0].coordinates, key=lambda name: name != group[0].frame.time)
        parts = next((found for name in names if len(found := _split(group, name)) > 1), None)
        if parts is None:
            yield group
        else:
            pending += reversed(parts)


def _split(group: list[Footprint], name: str) -> list[list[Footprint]]:
    """Splits the files wherever no file's range of the coordinate spans a value."""
    found = [footprint.coordinates.get(name) for footprint in group]
    spans = [(each.low, each.high, at) for at, each in enumerate(found) if each is not None and each.low is not None]
    if len(spans) < len(group):
        return [group]
    meta = {frame.variables[name].meta for frame in {id(each.frame): each.frame for each in group}.values()}
    if len({KIND_WORDS[each.kind] for each in meta}) > 1:
        return [group]
    spans.sort()
    if any(each.axis == "lon" for each in meta) and max(span[1] for span in spans) - spans[0][0] > 359.999:
        return [group]
    is_rounded = any(each.kind == "float" for each in meta)
    parts: list[list[Footprint]] = []
    reach = spans[0][0]
    for low, high, at in spans:
        if not parts or (low > reach and not (is_rounded and math.isclose(low, reach, rel_tol=2e-7, abs_tol=1e-9))):
            parts.append([])
        parts[-1].append(group[at])
        reach = max(reach, high)
    return parts

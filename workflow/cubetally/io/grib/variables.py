"""Lays a GRIB file's fields out as variables along the axes of members, times, steps and levels.

A file that cfgrib opens whole gets the same layout. Where cfgrib would refuse the file or drop variables, each axis
holds the values of all variables, and a field that the file lacks is missing.
"""

from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np

from cubetally.io.arrays import ChunkedArray
from cubetally.io.bytestores.base import ByteFile
from cubetally.io.bytestores.prefetching import Prefetch, Range
from cubetally.io.faults import OTHER_NAME, blaming
from cubetally.io.grib import simple_packing
from cubetally.io.grib.framing import message_of
from cubetally.io.grib.grids import SPECTRAL, Grid, grid_of
from cubetally.io.grib.index import FILE_KEYS, Field, Index, Kind, Position, index_of
from cubetally.io.grib.messages import opened
from cubetally.io.source import Array, Box, Shape, Source, flat_chunks

_SECONDS = {"units": "seconds since 1970-01-01T00:00:00", "calendar": "proleptic_gregorian"}
_PRESSURE = {"long_name": "pressure", "standard_name": "air_pressure", "positive": "down"}
_DEPTH = {"long_name": "soil depth", "standard_name": "depth", "units": "m", "positive": "down"}
ATTRIBUTES: dict[str, dict[str, Any]] = {
    "latitude": {"long_name": "latitude", "standard_name": "latitude", "units": "degrees_north"},
    "longitude": {"long_name": "longitude", "standard_name": "longitude", "units": "degrees_east"},
    "cell_area": {"standard_name": "cell_area", "units": "sr"},
    "number": {"long_name": "ensemble member", "standard_name": "realization", "units": "1"},
    "time": {"long_name": "start of the forecast", "standard_name": "forecast_reference_time", **_SECONDS},
    "step": {"standard_name": "forecast_period", "units": "hours", "dtype": "timedelta64[ns]"},
    "valid_time": {"long_name": "time", "standard_name": "time", **_SECONDS},
    "isobaricInhPa": {**_PRESSURE, "units": "hPa"},
    "isobaricInPa": {**_PRESSURE, "units": "Pa"},
    "heightAboveGround": {"standard_name": "height", "units": "m", "positive": "up"},
    "hybrid": {"long_name": "hybrid level", "units": "1", "positive": "down"},
    "depthBelowLand": _DEPTH,
    "depthBelowLandLayer": _DEPTH,
}
DECREASING = ("isobaricInhPa", "isobaricInPa")
CF_NAMES = {"name": "long_name", "units": "units", "cfName": "standard_name"}
Ranges = tuple[Range, ...]


class GribArray(ChunkedArray):
    """A variable with a field in each chunk."""

    from_netcdf = False
    direct = True  # or else ecCodes decodes all values

    def __init__(self, file: ByteFile, path: str, outer: Shape, grid: Grid, fields: dict[Shape, Ranges]) -> None:
        """`outer` is the shape before the grid's, and `fields` has the ranges of each field by its index in that."""
        chunks = (1,) * len(outer) + grid.shape
        super().__init__(file.name, path, outer + grid.shape, chunks, np.array(np.nan, np.float32))
        self._file, self._grid, self.is_remote = file, grid, file.is_remote
        self._fields = {index + (0,) * len(grid.shape): ranges for index, ranges in fields.items()}

    def _fetch(self, index: Shape) -> bytes | None:
        ranges = self._fields.get(index)
        return message_of(self._file, ranges) if ranges else None

    def _prefetch(self, indexes: list[Shape]) -> Prefetch:
        return self._file.prefetch(span for index in indexes for span in self._fields.get(index, ()))

    def _decode(self, index: Shape, payload: bytes, out: np.ndarray, wanted: slice | None) -> None:
        values = simple_packing.unpacked(payload, self._grid.size) if self.direct else None
        if values is None:
            with opened(payload) as message:
                values = message.values(self.file)
        out[...] = self._grid.arranged(values)


class ComputedArray(Array):
    """A coordinate, or the areas. `values` gives all of it."""

    from_netcdf = False

    def __init__(self, shape: Shape, dtype: np.dtype, values: Callable[[], np.ndarray]) -> None:
        self.shape, self.chunks, self.dtype, self._values = shape, flat_chunks(shape), dtype, values

    def read(self, box: Box | None = None) -> np.ndarray:
        return np.array(self._values()[box or ...], order="C")


@dataclass(eq=False)
class _Variable:
    """The fields that become one array."""

    kind: Kind
    keys: dict[str, Any]
    fields: list[Field]
    data_type: str = ""  # where only that tells it from another
    name: str = ""
    axes: dict[str, str] = field(default_factory=dict)  # the name of its axis for each part of a Position

    def values(self, part: str) -> set[Any]:
        return {getattr(each.position, part) for each in self.fields}


def open_grib(path: str, file: ByteFile, direct: bool) -> Source:
    """Index a GRIB file. The Source takes over `file`, and closes it. Unless `direct`, ecCodes reads all values."""
    source = _Layout(path, file, index_of(file)).source
    for array in source.arrays.values():
        if isinstance(array, GribArray):
            array.direct = direct
    return source


class _Layout:
    """Builds `source` from a file's index."""

    def __init__(self, path: str, file: ByteFile, index: Index) -> None:
        self._file, self._index = file, index
        first = index.kinds[0][1]
        attrs = _attributes({key: first[key] for key in FILE_KEYS if key in first}) | {"Conventions": "CF-1.7"}
        self.source = Source(path, "grib", {}, {"": attrs}, release=file.close)
        variables = list(_variables(index))
        self._name(variables)
        for each in variables:
            keys = index.grids[each.kind.grid]
            if keys.get("gridType") in SPECTRAL or not keys.get("numberOfPoints"):
                reason = "it holds spectral coefficients, or has no grid; put it on one first, as with `cdo sp2gp`"
                self.source.unreadable[each.name] = reason
        if variables := [each for each in variables if each.name not in self.source.unreadable]:
            self._add_variables(variables)

    def _add_variables(self, variables: list[_Variable]) -> None:
        self._axes = _axes(variables)
        for name, values in self._axes.items():
            numbers = np.array(values) / 3600 if name == "step" else np.array(values)
            self._add_coordinate(name, self._dims(name), numbers if len(values) > 1 else numbers[0])
        valid = np.add.outer(self._axes["time"], self._axes["step"])
        self._add_coordinate("valid_time", self._dims("time", "step"), valid.squeeze())
        # The grid of most variables gets the plain names.
        for rank, (at, _) in enumerate(Counter(each.kind.grid for each in variables).most_common()):
            self._add_grid(at, f"_{rank}" if rank else "", [each for each in variables if each.kind.grid == at])

    def _dims(self, *axes: str) -> tuple[str, ...]:
        """Those of the axes that are dimensions. One with a single value is a scalar."""
        return tuple(name for name in axes if len(self._axes[name]) > 1)

    def _name(self, variables: list[_Variable]) -> None:
        """Gives each its cfgrib name. Those that would share one get suffixes that tell them apart."""
        by_name: dict[str, list[_Variable]] = {}
        for each in variables:
            name = each.keys.get("cfVarName") or each.keys.get("shortName") or "unknown"
            by_name.setdefault(name.replace("/", "_"), []).append(each)
        for name, namesakes in by_name.items():
            for each in namesakes:
                each.name = name
            for suffix in (
                lambda each: each.kind.level_type,
                lambda each: each.kind.step_type,
                lambda each: each.kind.parameter,
                lambda each: f"grid{each.kind.grid + 1}",
                lambda each: each.data_type,
            ):
                alike = [(each.name, suffix(each)) for each in namesakes]
                choices = Counter(so_far for so_far, _ in set(alike))
                for each, (so_far, own) in zip(namesakes, alike, strict=True):
                    each.name = f"{so_far}_{own}" if choices[so_far] > 1 else so_far
        # A file that holds more or fewer namesakes names them otherwise, and must not drop out of a table unnoticed.
        meanings: dict[str, list[str]] = {}
        for name, namesakes in by_name.items():
            for each in namesakes:
                _, level_type, step_type, _ = each.kind
                for ending in ("", f"_{level_type}", f"_{step_type}", f"_{level_type}_{step_type}"):
                    meanings.setdefault(name + ending, []).append(each.name)
        for other in sorted(meanings.keys() - {each.name for each in variables}):
            names = sorted(meanings[other])
            self.source.unreadable[other] = (
                f"{OTHER_NAME}: {' or '.join(names)}. Use that, or set `rename: {{{names[0]}: {other}}}`."
            )

    def _add_coordinate(self, name: str, dims: tuple[str, ...], values: np.ndarray, suffix: str = "") -> None:
        values = np.asarray(values)
        self._add(name + suffix, dims, ComputedArray(values.shape, values.dtype, lambda: values), ATTRIBUTES.get(name))

    def _add(self, name: str, dims: tuple[str, ...], array: Array, attrs: dict[str, Any] | None) -> None:
        array.path, array.dims, array.attrs = name, dims, dict(attrs or {"units": "1"})
        self.source.arrays[name] = array

    def _add_grid(self, at: int, suffix: str, variables: list[_Variable]) -> None:
        """Adds a grid's coordinates, with `suffix` after their names, and the variables on it."""
        keys = self._index.grids[at]
        with blaming(self.source.path, "its grid"):
            grid = grid_of(keys, partial(message_of, self._file, variables[0].fields[0].ranges))
        dims, horizontal = tuple(dim + suffix for dim in grid.dims), []
        for axis, name in enumerate(("latitude", "longitude")):
            if grid.positions:
                self._add_coordinate(name, (dims[axis],) if grid.is_regular else dims, grid.positions[axis], suffix)
                horizontal.append(name + suffix)
            else:
                reason = f"ecCodes does not give the right positions for this {grid.type} grid; `attach` them"
                self.source.unreadable[name + suffix] = reason
        attrs = _attributes({key: value for key, value in keys.items() if key != "md5GridSection"})
        if grid.has_areas:
            areas = ComputedArray(grid.shape, np.dtype(float), lambda: grid.areas)
            self._add(f"cell_area{suffix}", dims, areas, ATTRIBUTES["cell_area"])
            attrs["cell_measures"] = f"area: cell_area{suffix}"
        for each in variables:
            coordinates = " ".join([*each.axes.values(), *horizontal, "valid_time"])
            self._add_variable(each, grid, dims, attrs | {"coordinates": coordinates})

    def _add_variable(self, variable: _Variable, grid: Grid, grid_dims: tuple[str, ...], attrs: dict[str, Any]) -> None:
        dims = self._dims(*variable.axes.values())
        places = [
            (Position._fields.index(part), {value: at for at, value in enumerate(self._axes[name])})
            for part, name in variable.axes.items()
            if name in dims
        ]
        fields: dict[Shape, Ranges] = {}
        for each in variable.fields:
            earlier = fields.setdefault(tuple([order[each.position[at] or 0] for at, order in places]), each.ranges)
            if earlier != each.ranges and message_of(self._file, earlier) != message_of(self._file, each.ranges):
                self.source.unreadable[variable.name] = (
                    f"the messages at bytes {earlier[0][0]:,} and {each.ranges[0][0]:,} differ, but have the same "
                    "member, time, step and level; put them in separate files, as with `grib_copy`"
                )
                return
        own = {key: value for key, value in variable.keys.items() if key not in FILE_KEYS}
        if "level" not in variable.axes and (level := variable.fields[0].position.level) is not None:
            own["level"] = level
        if len(types := {each.data_type for each in variable.fields}) > 1 or variable.data_type:
            own["dataType"] = " ".join(sorted(types))
        named = {cf: own[key] for key, cf in CF_NAMES.items() if key in own}
        array = GribArray(self._file, variable.name, tuple(len(self._axes[dim]) for dim in dims), grid, fields)
        self._add(variable.name, dims + grid_dims, array, named | _attributes(own) | attrs)


def _attributes(keys: dict[str, Any]) -> dict[str, Any]:
    return {f"GRIB_{key}": value if isinstance(value, str) else np.array(value)[()] for key, value in keys.items()}


def _variables(index: Index) -> Iterator[_Variable]:
    """A variable for each kind of field. Where an analysis and a forecast have one position, each type gets its own."""
    fields: list[list[Field]] = [[] for _ in index.kinds]
    for each in index.fields:
        fields[each.kind].append(each)
    for (kind, keys), own in zip(index.kinds, fields, strict=True):
        if len({(each.position, each.data_type) for each in own}) == len({each.position for each in own}):
            yield _Variable(kind, keys, own)
        else:
            for data_type in sorted({each.data_type for each in own}):
                yield _Variable(kind, keys, [each for each in own if each.data_type == data_type], data_type)


def _axes(variables: list[_Variable]) -> dict[str, list[Any]]:
    """The values along each axis, in order. Tells each variable which axes it has."""
    levels: dict[str, set[float]] = {}
    for each in variables:
        levels.setdefault(each.kind.level_type, set()).update(each.values("level"))
    axes: dict[str, set[Any]] = {}
    for part in Position._fields:
        for each in variables:
            name, values = each.kind.level_type if part == "level" else part, each.values(part)
            if values != {None} and not (part == "level" and len(levels[name]) > 1 and _is_named_for_level(each)):
                each.axes[part] = name
                axes.setdefault(name, set()).update(value or 0 for value in values)
    return {
        name: sorted(map(float, values) if name in levels else values, reverse=name in DECREASING)
        for name, values in axes.items()
    }


def _is_named_for_level(variable: _Variable) -> bool:
    """Whether its name fixes its height or depth, as with t2m, u10 and stl1. On one axis, those would never meet."""
    has_digit = any(map(str.isdigit, variable.keys.get("shortName", "")))
    is_near_ground = variable.kind.level_type.startswith(("height", "depth", "soil"))
    return has_digit and is_near_ground and len(variable.values("level")) == 1

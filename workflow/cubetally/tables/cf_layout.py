"""A table laid out as a CF dataset, with a dimension for each key. The netCDF and Zarr writers store it."""

import math
import re
import unicodedata
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from cubetally.cf import calendars, stamps
from cubetally.cf.levels import locate
from cubetally.cf.stamps import calendar_holding, date_stamps
from cubetally.errors import UserError
from cubetally.expressions.values import Values
from cubetally.io.source import Box, lengths, whole
from cubetally.tables.cube import Cube, CubeArray
from cubetally.tables.display import (
    TABLE_FORMAT,
    column_notes,
    is_float32,
    key_notes,
    metadata,
    printable,
    shown_levels,
    written_values,
)
from cubetally.tables.table import Column, GridMetadata, Key, Table, period_bounds
from cubetally.tables.time_axis import YearsAndMonths

AXIS_ATTRIBUTES = {
    "lat": {"standard_name": "latitude", "units": "degrees_north", "axis": "Y"},
    "lon": {"standard_name": "longitude", "units": "degrees_east", "axis": "X"},
}
CHUNK_CELLS = 2**18
# A grid is refused when it passes both.
SPARSE_CELLS = 20_000_000
SPARSE_CELLS_PER_ROW = 100
NAME_BYTES = 200
MOST_FILLS = 256  # values that are tried as a fill value
UNFIT_IN_NAME = re.compile(r"[/\\\x00-\x1f\x7f]|^[^\w\x80-\U0010ffff]| $|^$")


@dataclass(frozen=True, eq=False)
class OutputAxis:
    """The dimension and coordinate that one key becomes."""

    key: Key
    values: np.ndarray
    positions: np.ndarray  # of each of the key's levels among `values`
    bounds: np.ndarray | None
    attributes: dict[str, str]


def axes_of(table: Table | Cube) -> list[OutputAxis]:
    """The axes in their order. A key that is always empty has none."""
    keys = [key for key in table.keys if len(key.levels) or not len(table)]
    return [_axis(keys[at], keys[at] is _main_time(keys), table.name) for at in axis_order(keys)]


def _main_time(keys: Sequence[Key]) -> Key | None:
    return min(filter(_is_time, keys), key=lambda key: key.name != "time", default=None)


def axis_order(keys: Sequence[Key]) -> tuple[int, ...]:
    """The keys' positions in the order that CDO needs: time, others, latitude, longitude."""
    time = _main_time(keys)

    def rank(key: Key) -> int:
        if key is time or key.name == "time":  # CDO takes that name for time, whatever it holds
            return 0
        return {"lat": 3, "lon": 4}.get(key.meta.axis or "", 1 if key.meta.kind == "text" else 2)

    return tuple(sorted(range(len(keys)), key=lambda at: rank(keys[at])))


def _is_time(key: Key) -> bool:
    return key.meta.kind == "time" or key.time_part == "date"


def _axis(key: Key, is_main_time: bool, table_name: str) -> OutputAxis:
    attributes = metadata(long_name=key.name, **key_notes(key)) | AXIS_ATTRIBUTES.get(key.meta.axis or "", {})
    if is_main_time:
        attributes |= {"standard_name": "time", "axis": "T"}
    values = key.levels if key.edges is None else key.edges
    if _is_time(key):
        times = values if key.meta.kind == "time" else date_stamps(values)
        calendar = calendar_holding(times, key.meta.calendar)
        if calendar is None:
            raise UserError(
                f"tables.{table_name}.formats: '{key.name}' has dates from several calendars, and no one calendar "
                "holds them all. Use the formats csv and parquet, or group by time.year and time.month."
            )
        periods = period_bounds(key)
        values, units = stamps.to_numbers(times if periods is None else periods, calendar)
        attributes |= {"units": units, "calendar": calendar}
        if periods is not None:
            return OutputAxis(key, values[:, 0], np.arange(len(values)), values, attributes)
    elif key.edges is None:
        values = _plain_values(key)
    if key.edges is None:
        return OutputAxis(key, values, np.arange(len(values)), key.bounds, attributes)
    # Empty bins stay on the axis, which would otherwise have holes.
    bounds = np.stack([values[:-1], values[1:]], axis=1)
    return OutputAxis(key, values[:-1], np.searchsorted(key.edges, key.levels), bounds, attributes)


def _plain_values(key: Key) -> np.ndarray:
    if key.levels.dtype.kind == "U":
        return np.array([printable(text) for text in key.levels.tolist()], str)
    if is_float32(key) and np.array_equal(single := key.levels.astype(np.float32), key.levels):
        return single  # as in the source, so that xarray aligns the two
    levels = shown_levels(key)
    return levels.astype(np.float64) if levels.dtype.kind == "O" else levels


@dataclass(frozen=True)
class OutputVariable:
    """A variable for a writer to store, with its values chunk by chunk."""

    name: str
    dims: tuple[str, ...]
    shape: tuple[int, ...]
    dtype: np.dtype
    attributes: dict[str, Any]
    pieces: Iterable[tuple[Box, np.ndarray]]  # whole chunks; those left out hold `fill`
    fill: int | float | None = None
    array: CubeArray | None = None  # the same values, for a column of a cube

    @property
    def chunks(self) -> tuple[int, ...]:
        """The shape of its chunks."""
        return self.array.chunks if self.array else _chunk_shape(self.shape)


class UniqueNames:
    """Gives out distinct names that both netCDF and Zarr can hold, on a disk that ignores case too."""

    def __init__(self) -> None:
        self.taken = {"zarr.json"}

    def new(self, wanted: str) -> str:
        """`wanted`, or the closest name that is valid and not yet taken."""
        short = unicodedata.normalize("NFC", printable(wanted)).encode()[:NAME_BYTES].decode(errors="ignore")
        name = UNFIT_IN_NAME.sub("_", short)
        while name.casefold() in self.taken:
            name += "_"
        self.taken.add(name.casefold())
        return name


def global_attributes(table: Table | Cube) -> dict[str, str | int]:
    """The attributes of the file or store as a whole."""
    return {"Conventions": "CF-1.9", "title": table.name, "source": "cubetally", "cubetally_format": TABLE_FORMAT}


def variables(table: Table | Cube, with_series: bool = False) -> Iterator[OutputVariable]:
    """The coordinates, then the columns.

    CF allows no missing coordinate, so rows with an empty key go into further variables that lack its dimension.
    `with_series` gives a table by year and month each column once more, along one axis of time.
    """
    axes, names = axes_of(table), UniqueNames()
    if isinstance(table, Table):
        _refuse_sparse(table, axes)
    dims = {axis: names.new(axis.key.name) for axis in axes}
    column_names = [names.new(column.name) for column in table.columns]
    coordinates = _Coordinates(dims, names)
    for axis, dim in dims.items():
        coordinates.add(axis.key.name, dim, (dim,), axis.values, axis.attributes, axis.bounds)
    for each in table.grid_metadata:
        coordinates.add_grid_metadata(each)
    months = YearsAndMonths.of(table, [axis.key for axis in axes])
    if months and months.is_first_axis:
        coordinates.add_time(months, dims[axes[0]])
    series = coordinates.add_time(months) if months and with_series and not months.is_first_axis else None
    yield from coordinates.variables

    if isinstance(table, Cube):
        for name, column in zip(column_names, table.columns, strict=True):
            make = partial(_cube_variable, name, tuple(dims.values()), column, table)
            yield from _described(make, coordinates, months, series)
        return
    for kept, rows in _rows_by_known_keys(axes):
        lacking = "_".join(dim for axis, dim in dims.items() if axis not in kept)
        placement = Placement(kept, rows, len(table))
        for name, column in zip(column_names, table.columns, strict=True):
            full_name = names.new(f"{name}_without_{lacking}") if lacking else name
            make = partial(_column_variable, full_name, tuple(dims[axis] for axis in kept), column, placement)
            yield from _described(make, coordinates, months, None if lacking else series)


class _Coordinates:
    """Collects the variables that describe a table's axes."""

    def __init__(self, dims: dict[OutputAxis, str], names: UniqueNames) -> None:
        self._axes = {axis.key.name: (axis, dim) for axis, dim in dims.items()}
        self.names, self._vertices = names, {2: names.new("bnds")}
        self._by_origin: dict[str, OutputVariable] = {}
        self._references: list[tuple[str, str, set[str]]] = []  # an attribute, what it names, and for which dimensions
        self.variables: list[OutputVariable] = []

    def add(
        self,
        origin: str,
        name: str,
        dims: tuple[str, ...],
        values: np.ndarray,
        attributes: dict[str, Any],
        bounds: np.ndarray | None = None,
    ) -> None:
        """Adds a coordinate. `origin` is its name in the table."""
        self._by_origin[origin] = variable = _in_one_piece(name, dims, values, dict(attributes))
        self.variables.append(variable)
        if bounds is not None:
            self._add_bounds(variable, bounds)

    def _add_bounds(self, owner: OutputVariable, bounds: np.ndarray) -> None:
        if (count := bounds.shape[-1]) not in self._vertices:
            self._vertices[count] = self.names.new("vertices")
        owner.attributes["bounds"] = name = self.names.new(f"{owner.name}_bnds")
        self.variables.append(_in_one_piece(name, (*owner.dims, self._vertices[count]), bounds, {}))

    def add_grid_metadata(self, item: GridMetadata) -> None:
        """Adds the metadata on the table's levels. It is left out unless it has them all."""
        values, dims = item.values, []
        for at, (name, offered) in enumerate(item.keys.items()):
            if name not in self._axes:
                return
            axis, dim = self._axes[name]
            places = locate(Values(axis.key.levels), axis.key.meta, offered, axis.key.meta)
            if axis.key.edges is not None or (places < 0).any():
                return
            values = None if values is None else values.take(places, at)
            if item.role == "bounds" and values is not None and axis.key.meta.axis == "lon":
                values = values + 360 * np.round((axis.key.levels - offered[places]) / 360)[:, None]
            dims.append(dim)
        if values is not None:  # on the axes in their order, which CDO needs
            order = np.argsort([[dim for _, dim in self._axes.values()].index(dim) for dim in dims]).tolist()
            values, dims = values.transpose(*order, *range(len(order), values.ndim)), [dims[at] for at in order]
        owner = self._by_origin.get(item.name)
        if item.role == "axis" and owner:
            described = {name: text for name, text in item.attributes.items() if name == "long_name"}
            owner.attributes.update(item.attributes | owner.attributes | described)
        elif item.role == "bounds" and owner and values is not None:
            if "bounds" not in owner.attributes:
                self._add_bounds(owner, values)
        elif item.role in ("coordinate", "grid_mapping") and not owner:
            name = self.names.new(item.name)
            if values is None:
                self.add(item.name, name, (), np.zeros((), np.int32), item.attributes)
            else:
                self.add(item.name, name, tuple(dims), values, item.attributes)
            self._references.append(("grid_mapping" if values is None else "coordinates", name, set(dims)))

    def add_time(self, months: YearsAndMonths, dim: str | None = None) -> str:
        """Adds the times of the years or months: along `dim`, or else as an axis of their own. Returns their name."""
        name = self.names.new("time")
        bounds, units = stamps.to_numbers(months.bounds, calendars.ISO)
        attributes = {"standard_name": "time", "axis": "T", "units": units, "calendar": calendars.ISO}
        self.add("`time", name, (dim or name,), bounds[:, 0], attributes, bounds)
        if dim:
            self._references.append(("coordinates", name, {dim}))
        return name

    def references(self, dims: Sequence[str]) -> dict[str, str]:
        """The attributes by which a variable along these dimensions names its coordinates and grid mapping."""
        found: dict[str, list[str]] = {}
        for attribute, name, needed in self._references:
            if needed <= set(dims) and " " not in name:
                found.setdefault(attribute, []).append(name)
        return {
            attribute: " ".join(named if attribute == "coordinates" else named[:1])
            for attribute, named in found.items()
        }


def _described(
    make: Callable[[], OutputVariable], coordinates: _Coordinates, months: YearsAndMonths | None, series: str | None
) -> Iterator[OutputVariable]:
    """A column with its coordinates named, and once more along the axis `series`, if there is one."""
    variable = make()
    variable.attributes.update(coordinates.references(variable.dims))
    yield variable
    if months and series:
        others = [axis for axis in range(len(variable.dims)) if axis not in months.axes]
        dims, shape = tuple(variable.dims[at] for at in others), tuple(variable.shape[at] for at in others)
        name, pieces = coordinates.names.new(f"{variable.name}_series"), months.along_time(make().pieces)
        shape = (len(months.bounds), *shape)
        yield OutputVariable(name, (series, *dims), shape, variable.dtype, variable.attributes, pieces, variable.fill)


def _cube_variable(name: str, dims: tuple[str, ...], column: Column, cube: Cube) -> OutputVariable:
    array, grid = cube.array(column.name), cube.grid
    pieces = ((grid.box(at), np.broadcast_to(array.chunk(at), lengths(grid.box(at)))) for at in grid.indexes())
    notes, fill = metadata(long_name=column.name) | column_notes(column), array.fill
    fill_value = math.nan if array.dtype.kind == "f" else fill
    return OutputVariable(name, dims, grid.shape, array.dtype, notes, pieces, fill_value, array)


class Placement:
    """The grid cell that each of a table's rows goes into."""

    def __init__(self, axes: Sequence[OutputAxis], rows: np.ndarray | None, table_rows: int) -> None:
        self.shape = tuple(len(axis.values) for axis in axes)
        self.cells = np.zeros(table_rows if rows is None else len(rows), np.int64)  # flat, ascending
        for start in range(0, len(self.cells), CHUNK_CELLS):
            part = slice(start, start + CHUNK_CELLS)
            for axis in axes:
                self.cells[part] *= len(axis.values)
                self.cells[part] += axis.positions[axis.key.codes[part if rows is None else rows[part]]]
        self.rows = rows
        if (self.cells[1:] < self.cells[:-1]).any():
            order = np.argsort(self.cells)
            self.cells.sort()
            self.rows = order if rows is None else rows[order]

    def chunks(self) -> Iterator[tuple[Box, np.ndarray | slice, np.ndarray]]:
        """Each chunk that holds rows, with those rows and their flat positions in it."""
        steps, first = _chunk_shape(self.shape), 0
        while first < len(self.cells):
            corner = [at - at % step for at, step in zip(self._index(first), steps, strict=True)]
            box = tuple(slice(at, min(at + step, n)) for at, step, n in zip(corner, steps, self.shape, strict=True))
            start = int(np.ravel_multi_index(corner, self.shape)) if corner else 0
            last = int(np.searchsorted(self.cells, start + math.prod(lengths(box))))
            yield (
                box,
                slice(first, last) if self.rows is None else self.rows[first:last],
                self.cells[first:last] - start,
            )
            first = last

    def _index(self, row: int) -> list[int]:
        return [int(at) for at in np.unravel_index(self.cells[row], self.shape)]


def _chunk_shape(shape: tuple[int, ...]) -> tuple[int, ...]:
    """A chunk shape filled from the last dimension, so that each chunk is one run of cells in C order."""
    steps, room = [], CHUNK_CELLS
    for size in reversed(shape):
        steps.append(max(1, min(size, room)))
        room //= max(1, size)
    return tuple(reversed(steps))


def _in_one_piece(name: str, dims: tuple[str, ...], data: np.ndarray, attributes: dict[str, Any]) -> OutputVariable:
    return OutputVariable(name, dims, data.shape, data.dtype, attributes, [(whole(data.shape), data)])


def _column_variable(name: str, dims: tuple[str, ...], column: Column, placement: Placement) -> OutputVariable:
    values = written_values(column)
    notes = metadata(long_name=column.name) | column_notes(column)
    dtype = values.data.dtype
    fill: int | float | None = None  # xarray turns integers into floats if they have one
    if dtype.kind == "O":
        notes["comment"] = "Rounded to float64. The CSV and Parquet formats hold these integers exactly."
    if dtype.kind in "fO":
        dtype, fill = np.dtype(column.dtype or np.float64), math.nan
    elif values.missing().any() or len(placement.cells) < math.prod(placement.shape):
        fill = unused_integer(column.name, dtype, lambda number: bool((values.data == number).any()))

    def pieces() -> Iterator[tuple[Box, np.ndarray]]:
        for box, rows, positions in placement.chunks():
            chunk = np.full(lengths(box), fill or 0, dtype)
            chunk.reshape(-1)[positions] = values.data[rows]
            if values.mask is not None and fill is not None:
                chunk.reshape(-1)[positions[values.mask[rows]]] = fill
            yield box, chunk

    return OutputVariable(name, dims, placement.shape, dtype, notes, pieces(), fill)


def unused_integer(column: str, dtype: np.dtype, is_used: Callable[[int], bool]) -> int:
    """netCDF's default fill, or the nearest value to it that is not data."""
    least, greatest = int(np.iinfo(dtype).min), int(np.iinfo(dtype).max)
    margin = dtype.itemsize == 8
    nearest = range(greatest - margin, -1, -1) if dtype.kind == "u" else range(least + 1 + margin, greatest + 1)
    if (fill := next((number for number in nearest[:MOST_FILLS] if not is_used(number)), None)) is None:
        raise UserError(
            f"columns.{column}: {dtype} has no value left to mark the missing cells. Choose a wider `dtype`."
        )
    return fill


def _rows_by_known_keys(axes: list[OutputAxis]) -> Iterator[tuple[list[OutputAxis], np.ndarray | None]]:
    """Rows that have the same keys empty, with the axes of their other keys. None stands for all rows."""
    incomplete = [axis for axis in axes if axis.key.codes.max(initial=-1) == len(axis.key.levels)]
    if not incomplete:
        yield axes, None
        return
    patterns = np.zeros(len(incomplete[0].key.codes), np.min_scalar_type(2 ** len(incomplete)))
    for bit, axis in enumerate(incomplete):
        patterns[axis.key.codes == len(axis.key.levels)] |= 1 << bit
    for pattern in np.unique(patterns).tolist():
        empty = [axis for bit, axis in enumerate(incomplete) if pattern >> bit & 1]
        yield [axis for axis in axes if axis not in empty], np.flatnonzero(patterns == pattern)


def _refuse_sparse(table: Table, axes: Sequence[OutputAxis]) -> None:
    cells = math.prod(len(axis.values) for axis in axes)
    if cells > max(SPARSE_CELLS, SPARSE_CELLS_PER_ROW * len(table)):
        sizes = " x ".join(f"{len(axis.values):,} {axis.key.name}" for axis in axes)
        raise UserError(
            f"tables.{table.name}.formats: the table has {len(table):,} rows, but a grid of its keys would have "
            f"{cells:,} cells ({sizes}), nearly all empty. Use the formats csv and parquet, or choose keys that vary "
            "independently: on a curvilinear grid, put its dimensions in `by` in place of latitude and longitude."
        )

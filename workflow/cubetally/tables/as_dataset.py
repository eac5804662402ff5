"""A table as the source of another table: each row is a cell."""

from dataclasses import replace
from functools import partial
from math import prod

import numpy as np

from cubetally.cf.calendars import DAY, to_elapsed
from cubetally.cf.dataset import ROW, Dataset, Variable, VariableMeta, in_memory
from cubetally.cf.geometry import band_heights
from cubetally.cf.levels import locate
from cubetally.cf.stamps import calendar_holding, date_stamps
from cubetally.config.naming import AXES
from cubetally.errors import UserError
from cubetally.expressions.values import Values
from cubetally.io.source import Box
from cubetally.tables.cube import PRESENT, Cube
from cubetally.tables.table import Column, Key, Table, period_bounds


def as_dataset(table: Table) -> Dataset:
    """The table as a dataset: columns are data variables, and keys are coordinates, also found by their `by` name."""
    variables = {key.name: _coordinate(key) for key in table.keys}
    aliases = _aliases(table)
    for key in table.keys:
        time = key.origin.removesuffix(".date")
        if key.time_part == "date" and time not in {*variables, *aliases}:
            variables[time] = _coordinate(_as_time(key, time))
    for column in table.columns:
        meta = VariableMeta("float" if column.values.data.dtype.kind == "f" else "integer", column.units)
        variables[column.name] = in_memory(column.name, (ROW,), column.values, meta, "data")
    measures = {"area": partial(_area, table), "time": partial(_duration, table)}
    columns = {column.name for column in table.columns}  # in `weights`, the name of one means the column
    return Dataset(
        f"table '{table.name}'",
        variables,
        {ROW: len(table)},
        {alias: name for alias, name in aliases.items() if alias not in variables},
        measures={name: measure for name, measure in measures.items() if name not in columns},
        cell_bounds=partial(_cell_bounds, table),
    )


def cube_as_dataset(cube: Cube) -> Dataset:
    """As `as_dataset`, with a dimension for each key. PRESENT flags the cells that are rows."""
    rows = as_dataset(cube.outline)  # in which each key lists its levels, along a dimension of its own
    dims = {key.name: key.name for key in cube.keys}
    dims |= {key.origin.removesuffix(".date"): key.name for key in cube.keys if key.time_part == "date"} | dims
    variables = {
        name: replace(found, dims=(dims[name],)) if found.role == "coordinate" else cube.variable(name)
        for name, found in rows.variables.items()
    }
    measures = {name: partial(_cube_measure, cube, name) for name in rows.measures}
    sizes = {key.name: len(key.levels) for key in cube.grid.axes}
    return replace(rows, variables={**variables, PRESENT: cube.variable(PRESENT)}, sizes=sizes, measures=measures)


def _cube_measure(cube: Cube, measure: str, variable: str) -> Variable:
    """The areas or durations of a cube's cells: those of the rows of a table on just the axes that decide them."""
    grid = cube.grid
    if measure == "area" and cube.area is not None:
        dims = tuple(key.name for axis, key in enumerate(grid.axes) if axis not in grid.time_axes)
        return in_memory("area", dims, Values(cube.area.squeeze(grid.time_axes)), VariableMeta("float", "m2"), "other")
    keys = [key for at, key in enumerate(grid.axes) if (key.meta.axis if measure == "area" else at in grid.time_axes)]
    shape = tuple(len(key.levels) for key in keys)
    codes = np.indices(shape).reshape(len(shape), prod(shape))
    spread = tuple(replace(key, codes=own) for key, own in zip(keys, codes, strict=True))
    table = Table(cube.name, spread, (Column("", "", Values(np.zeros(prod(shape)))),))
    found = (_area if measure == "area" else _duration)(table, variable)
    values = found.read().rearranged(lambda array: array.reshape(shape))
    return in_memory(found.name, tuple(key.name for key in keys), values, found.meta, "other")


def _coordinate(key: Key) -> Variable:
    def reader(box: Box) -> Values:
        return replace(key, codes=key.codes[box]).values()

    return Variable(key.name, (ROW,), key.codes.shape, key.meta, "coordinate", reader)


def _as_time(dates: Key, name: str) -> Key:
    """The start of each date, so that daily rows can be selected by period and grouped by month."""
    return replace(
        dates, name=name, levels=date_stamps(dates.levels), meta=replace(dates.meta, kind="time", period="daily")
    )


def _aliases(table: Table) -> dict[str, str]:
    aliases = {key.origin: key.name for key in table.keys}
    for alias in AXES:
        found = [key.name for key in table.keys if alias in (key.meta.kind, key.meta.axis)]
        if len(found) == 1:
            aliases.setdefault(alias, found[0])
    return aliases


def _area(table: Table, variable: str) -> Variable:
    area = _area_from_bounds(table) if table.area is None else table.area
    if area is None:
        raise UserError(
            f"table '{table.name}' has no cell areas to weigh '{variable}' by. Put the grid's latitude and longitude "
            "in its `by`, or give it a column of weights and name that column in `weights`."
        )
    return in_memory("area", (ROW,), Values(area), VariableMeta("float", "m2"), "other")


def _level_bounds(key: Key) -> np.ndarray | None:
    """Where each level's cell or bin starts and ends, and then NaN for the rows that have no level."""
    bounds = key.bounds
    if key.edges is not None:
        bounds = np.column_stack([key.edges[:-1], key.edges[1:]])[np.searchsorted(key.edges, key.levels)]
    return None if bounds is None else np.vstack([bounds, [np.nan, np.nan]])


def _cell_bounds(table: Table, lat: Variable, lon: Variable) -> tuple[np.ndarray | None, np.ndarray | None]:
    found = {}
    for key in table.keys:
        if key.name in (lat.name, lon.name):
            bounds = _level_bounds(replace(key, bounds=_source_bounds(table, key)) if key.bounds is None else key)
            found[key.name] = None if bounds is None else np.sort(bounds, axis=1)[key.codes]
    return found.get(lat.name), found.get(lon.name)


def _source_bounds(table: Table, key: Key) -> np.ndarray | None:
    """The bounds that the files gave each level of an axis."""
    for each in table.grid_metadata:
        if each.role == "bounds" and [each.name] == [key.name] == list(each.keys) and each.values is not None:
            places = locate(Values(key.levels), key.meta, each.keys[key.name], key.meta)
            return each.values[places] if each.values.shape[1] == 2 and (places >= 0).all() else None
    return None


def _area_from_bounds(table: Table) -> np.ndarray | None:
    """Cells or bins of latitude are bands around the globe, and with those of longitude they are a grid."""
    placing = [key for key in table.keys if key.meta.axis in ("lat", "lon")]
    if sorted(str(key.meta.axis) for key in placing) not in (["lat"], ["lat", "lon"]):
        return None
    area = np.full(len(table), 360.0 if len(placing) == 1 else 1.0)
    for key in placing:
        if (bounds := _level_bounds(key)) is None:
            return None
        sizes = band_heights(bounds[:, 0], bounds) if key.meta.axis == "lat" else bounds[:, 1] - bounds[:, 0]
        area *= sizes[key.codes]
    return area


def _duration(table: Table, variable: str) -> Variable:
    """The days in each row's period. Of several periods, the shortest counts."""
    keys = (_as_time(key, "time") if key.time_part == "date" else key for key in table.keys)
    days = [
        np.append(np.diff(to_elapsed(bounds, calendar_holding(key.levels, key.meta.calendar))) / DAY, np.nan)[key.codes]
        for key in keys
        if (bounds := period_bounds(key)) is not None
    ]
    if days:
        return in_memory("time", (ROW,), Values(np.min(days, axis=0)), VariableMeta("float", "days"), "other")
    raise UserError(
        f"the rows of table '{table.name}' have no time bounds to weigh '{variable}' by. "
        "Key that table on a period such as time.monthly, or give it a column of weights and name that in `weights`."
    )

"""The keys of a table as CF coordinates."""

from dataclasses import dataclass

import numpy as np

from cubetally.cf import stamps
from cubetally.errors import UserError
from cubetally.tables.display import is_float32, key_notes, metadata, printable, shown_levels
from cubetally.tables.table import Key, Table
from cubetally.tables.times import calendar_holding, date_stamps, part_of

MARKS = {
    "lat": {"standard_name": "latitude", "units": "degrees_north", "axis": "Y"},
    "lon": {"standard_name": "longitude", "units": "degrees_east", "axis": "X"},
}


@dataclass(frozen=True, eq=False)
class Axis:
    key: Key
    values: np.ndarray
    positions: np.ndarray  # of each of the key's levels among `values`
    bounds: np.ndarray | None
    attributes: dict[str, str]


def axes_of(table: Table) -> list[Axis]:
    """In the order that CDO needs: time, the others, latitude, longitude. A key that is always empty has no axis."""
    keys = [key for key in table.keys if len(key.levels) or not len(table)]
    time = min(filter(_is_time, keys), key=lambda key: key.name != "time", default=None)

    def rank(key: Key) -> int:
        if key is time or key.name == "time":  # CDO takes that name for time, whatever it holds
            return 0
        return {"lat": 3, "lon": 4}.get(key.traits.axis or "", 1 if key.traits.kind == "text" else 2)

    return [_axis(key, key is time, table.name) for key in sorted(keys, key=rank)]


def _is_time(key: Key) -> bool:
    return key.traits.kind == "time" or part_of(key) == "date"


def _axis(key: Key, is_main_time: bool, table_name: str) -> Axis:
    attributes = metadata(long_name=key.name, **key_notes(key)) | MARKS.get(key.traits.axis or "", {})
    if is_main_time:
        attributes |= {"standard_name": "time", "axis": "T"}
    values = key.levels if key.edges is None else key.edges
    if _is_time(key):
        times = values if key.traits.kind == "time" else date_stamps(values)
        calendar = calendar_holding(times, key.traits.calendar)
        if calendar is None:
            raise UserError(
                f"tables.{table_name}.formats: '{key.name}' has dates from several calendars, and no one calendar "
                "holds them all. Use the formats csv and parquet, or group by time.year and time.month."
            )
        values, units = stamps.to_numbers(times, calendar)
        attributes |= {"units": units, "calendar": calendar}
    elif key.edges is None:
        values = _plain_values(key)
    if key.edges is None:
        return Axis(key, values, np.arange(len(values)), None, attributes)
    # Empty bins stay on the axis, which would otherwise have holes.
    bounds = np.stack([values[:-1], values[1:]], axis=1)
    return Axis(key, values[:-1], np.searchsorted(key.edges, key.levels), bounds, attributes)


def _plain_values(key: Key) -> np.ndarray:
    if key.levels.dtype.kind == "U":
        return np.array([printable(text) for text in key.levels.tolist()], str)
    if is_float32(key) and np.array_equal(single := key.levels.astype(np.float32), key.levels):
        return single  # as in the source, so that xarray aligns the two
    levels = shown_levels(key)
    return levels.astype(np.float64) if levels.dtype.kind == "O" else levels

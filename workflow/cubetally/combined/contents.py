"""The variables, coordinates and attributes that a combined dataset shows, be it through xarray or as one store."""

import json
import re
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from cubetally.cf.calendars import YEAR, family
from cubetally.cf.dataset import VariableMeta
from cubetally.cf.stamps import calendar_holding
from cubetally.combined.advice import cannot_combine
from cubetally.combined.cells import Cells
from cubetally.combined.dataset import CombinedDataset, FileVariable
from cubetally.combined.numpy_types import time_type, to_numpy
from cubetally.combined.virtual_array import VirtualArray
from cubetally.config.naming import FILE_KEY
from cubetally.errors import warn
from cubetally.expressions.values import Values
from cubetally.io.source import ROUNDING

# These describe the stored numbers, or name variables that are left behind.
STORAGE_ATTRIBUTES = {
    *("_FillValue", "missing_value", "valid_range", "valid_min", "valid_max", "actual_range", "_Unsigned"),
    *("scale_factor", "add_offset", "units", "calendar", "coordinates", "bounds", "climatology", "_ChunkSizes"),
    ROUNDING,
}


@dataclass(frozen=True, eq=False)
class CombinedVariable:
    """A data variable or coordinate of a combined dataset."""

    dims: tuple[str, ...]
    values: Values | VirtualArray  # held, if they are cheap to read
    meta: VariableMeta
    attrs: dict[str, Any]
    dtype: np.dtype | None = None  # in which to show a VirtualArray
    encoding: dict[str, str] = field(default_factory=dict)  # what holds only as long as the values are unchanged


@dataclass(frozen=True, eq=False)
class Contents:
    """A combined dataset's data variables, its coordinates, and its global attributes."""

    variables: dict[str, CombinedVariable]
    coordinates: dict[str, CombinedVariable]
    attrs: dict[str, Any]


def contents_of(combined: CombinedDataset) -> Contents:
    """What the dataset shows. Only coordinates, bounds and areas are read."""
    variables = {name: _variable(combined, name) for name in combined.sources}
    return Contents(variables, _coordinates(combined, variables), _global_attributes(combined))


def _variable(combined: CombinedDataset, name: str) -> CombinedVariable:
    found = combined.variable(name)
    attrs, rounding = _attributes(combined, combined.sources[name][0]), combined.rounding(name)
    encoding = {ROUNDING: json.dumps(rounding)} if rounding else {}
    return CombinedVariable(found.dims, found, found.meta, attrs, found.dtype, encoding)


def _coordinates(combined: CombinedDataset, variables: dict[str, CombinedVariable]) -> dict[str, CombinedVariable]:
    coordinates, axis_names = {}, {axis.name for axis in combined.axes.values()}
    sources_of: dict[str, list[FileVariable]] = {}
    for axis in combined.axes.values():
        if axis.values is not None and axis.meta is not None:
            sources = [FileVariable(part, index) for part, _, index in axis.file_dims.values() if index]
            values = Values(axis.values)
            meta = _in_one_calendar(combined, sources, axis.meta, values)
            coordinates[axis.name] = CombinedVariable((axis.name,), values, meta, _attributes(combined, sources[0]))
            sources_of[axis.name] = sources
    for key, sources in combined.coordinate_sources(combined.parts).items():
        if key == FILE_KEY or sources[0].variable.name in variables:
            continue
        found = combined.coordinate(key, sources)
        if found is None or (found.name in axis_names and found.dims != (found.name,)):
            _as_attributes(combined, sources, variables)
        else:
            coordinates[found.name] = _coordinate(combined, found, sources)
            sources_of[found.name] = sources
    cells = Cells(combined)
    for name, sources in sources_of.items():
        bounds = cells.bounds(name, coordinates[name].dims, sources)
        if bounds and bounds.name not in (*variables, *coordinates):
            coordinates[bounds.name] = _bounds(combined, bounds, coordinates[name], sources)
            if bounds.meta.kind != "time":  # xarray would warn as it writes a time with `bounds`, and its name suffices
                coordinates[name].attrs["bounds"] = bounds.name
    return _areas(combined, cells, variables) | coordinates


def _bounds(
    combined: CombinedDataset, bounds: VirtualArray, coordinate: CombinedVariable, sources: list[FileVariable]
) -> CombinedVariable:
    """The bounds of a coordinate. Those of a latitude or longitude axis are read at once."""
    if bounds.meta.kind == "time":
        first, last = _time_range(combined, [(part.file, each.name) for part, each in sources])
        dtype = time_type(first - YEAR, last + YEAR, bounds.meta.calendar)
        return CombinedVariable(bounds.dims, bounds, bounds.meta, {}, dtype)
    if len(coordinate.dims) != 1 or not isinstance(coordinate.values, Values):
        return CombinedVariable(bounds.dims, bounds, bounds.meta, {}, bounds.dtype)
    ends = bounds.read(combined.fetch).data
    if coordinate.meta.axis == "lon":  # which may have been moved by a turn
        turns = np.round((coordinate.values.floats()[:, None] - ends) / 360)
        ends = ends + 360 * np.where(np.ptp(turns, axis=1, keepdims=True) == 0, turns, 0)
    return CombinedVariable(bounds.dims, Values(ends), bounds.meta, {})


def _areas(
    combined: CombinedDataset, cells: Cells, variables: dict[str, CombinedVariable]
) -> dict[str, CombinedVariable]:
    """The variables of areas, as coordinates. Each one's name, which `rename` may have changed, goes to its users."""
    coordinates = {}
    for name, (areas, source, users) in cells.areas().items():
        if areas is None:
            continue
        coordinates[name] = CombinedVariable(areas.dims, areas, areas.meta, _attributes(combined, source), areas.dtype)
        for attrs in (variables[user].attrs for user in users if "cell_measures" in variables[user].attrs):
            attrs["cell_measures"] = re.sub(r"\barea\s*:\s*\S+", f"area: {name}", str(attrs["cell_measures"]))
    return coordinates


def _time_range(combined: CombinedDataset, times: list[tuple[int, str]]) -> tuple[int, int]:
    """The first and the last stamp of some times, each given by its file's number and its name."""
    known = (combined.archive.coordinate(*each) for each in times)
    ends = [end for each in known if each for end in (each.low, each.high) if end is not None] or [0]
    return min(ends), max(ends)


def _coordinate(combined: CombinedDataset, found: VirtualArray, sources: list[FileVariable]) -> CombinedVariable:
    """A coordinate that is no axis."""
    attrs = _attributes(combined, sources[0])
    if combined.can_preload(found) or not found.fragments[0].stored_dims:  # a label is in no file
        values = found.read(combined.fetch_coordinate)
        return CombinedVariable(found.dims, values, _in_one_calendar(combined, sources, found.meta, values), attrs)
    if found.meta.kind != "time":
        dtype = np.dtype(np.float64) if found.meta.kind == "integer" else found.dtype
        return CombinedVariable(found.dims, found, found.meta, attrs, dtype)
    first, last = _time_range(combined, [(fragment.file, fragment.variable) for fragment in found.fragments])
    meta = _in_one_calendar(combined, sources, found.meta, None)
    return CombinedVariable(found.dims, found, meta, attrs, time_type(first, last, meta.calendar))


def _in_one_calendar(
    combined: CombinedDataset, sources: list[FileVariable], meta: VariableMeta, values: Values | None
) -> VariableMeta:
    """`meta` with a calendar that has every file's dates. As in tables, dates are matched as they are written."""
    if meta.kind != "time":
        return meta
    calendars = {part: family(variable.meta.calendar) for part, variable in sources}
    if len(names := sorted(set(calendars.values()))) == 1:
        return meta
    times = None if values is None else values.data[~values.missing()]
    if times is None or not (calendar := calendar_holding(times, "standard" if "standard" in names else meta.calendar)):
        difference = f"have different calendars ({', '.join(names)}), and none has the dates of all"
        raise cannot_combine(combined.archive, calendars, difference, calendars.get)
    warn(f"The files have the calendars {', '.join(names)}. Their dates are given in the calendar {calendar}.")
    return replace(meta, calendar=calendar)


def _as_attributes(
    combined: CombinedDataset, sources: list[FileVariable], variables: dict[str, CombinedVariable]
) -> None:
    """Turns a scalar coordinate that differs between variables, such as their height, into an attribute of each."""
    name = sources[0].variable.name
    found: dict[str, set[Any]] = {}
    for part, coordinate in sources:
        value = None
        if not coordinate.dims:
            value = to_numpy(combined.archive.values(part.file, coordinate.name), coordinate.meta)[()]
        for variable in part.variables:
            found.setdefault(variable, set()).add(value)
    for variable, values in found.items():
        if len(values) == 1 and (value := values.pop()) is not None:
            variables[variable].attrs[name] = value.item() if isinstance(value, np.number) else str(value)
        else:
            warn(f"The coordinate '{name}' is left out, because files give it different values at the same cells.")


def _attributes(combined: CombinedDataset, source: FileVariable) -> dict[str, Any]:
    """The attributes that still describe a variable once it is decoded."""
    stored, meta = combined.stored(source), source.variable.meta
    attrs = {name: value for name, value in (stored.attrs if stored else {}).items() if name not in STORAGE_ATTRIBUTES}
    return attrs | ({"units": meta.units} if meta.units and meta.kind != "time" else {})


def _global_attributes(combined: CombinedDataset) -> dict[str, Any]:
    """The global attributes on which the first and the last file agree."""
    found = []
    for part in (combined.parts[0], combined.parts[-1]):
        with combined.inputs.files.opened(part.file) as (source, _):
            found.append(
                source.group_attrs.get("", {}) | source.group_attrs.get(combined.inputs.spec.reading.group, {})
            )
    first, last = found
    shared = (name for name in first if name in last and name != "coordinates")
    return {name: first[name] for name in shared if np.array_equal(first[name], last[name])}

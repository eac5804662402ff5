"""The variables, coordinates and attributes that a combined dataset shows, be it through xarray or as one store."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from cubetally.cf.calendars import family
from cubetally.cf.dataset import VariableMeta
from cubetally.cf.stamps import calendar_holding
from cubetally.combined.advice import cannot_combine
from cubetally.combined.dataset import CombinedDataset, FileVariable
from cubetally.combined.numpy_types import time_type, to_numpy
from cubetally.combined.virtual_array import VirtualArray
from cubetally.config.naming import FILE_KEY
from cubetally.errors import warn
from cubetally.expressions.values import Values

# These describe the stored numbers, or name variables that are left behind.
STORAGE_ATTRIBUTES = {
    *("_FillValue", "missing_value", "valid_range", "valid_min", "valid_max", "actual_range", "_Unsigned"),
    *("scale_factor", "add_offset", "units", "calendar", "coordinates", "bounds", "climatology", "_ChunkSizes"),
}


@dataclass(frozen=True, eq=False)
class CombinedVariable:
    """A data variable or coordinate of a combined dataset."""

    dims: tuple[str, ...]
    values: Values | VirtualArray  # held, if they are cheap to read
    meta: VariableMeta
    attrs: dict[str, Any]
    dtype: np.dtype | None = None  # in which to show a VirtualArray


@dataclass(frozen=True, eq=False)
class Contents:
    """A combined dataset's data variables, its coordinates, and its global attributes."""

    variables: dict[str, CombinedVariable]
    coordinates: dict[str, CombinedVariable]
    attrs: dict[str, Any]


def contents_of(combined: CombinedDataset) -> Contents:
    """What the dataset shows. Only coordinates are read."""
    variables = {name: _variable(combined, name) for name in combined.sources}
    return Contents(variables, _coordinates(combined, variables), _global_attributes(combined))


def _variable(combined: CombinedDataset, name: str) -> CombinedVariable:
    found = combined.variable(name)
    return CombinedVariable(
        found.dims, found, found.meta, _attributes(combined, combined.sources[name][0]), found.dtype
    )


def _coordinates(combined: CombinedDataset, variables: dict[str, CombinedVariable]) -> dict[str, CombinedVariable]:
    coordinates, axis_names = {}, {axis.name for axis in combined.axes.values()}
    for axis in combined.axes.values():
        if axis.values is not None and axis.meta is not None:
            sources = [FileVariable(part, index) for part, _, index in axis.file_dims.values() if index]
            values = Values(axis.values)
            meta = _in_one_calendar(combined, sources, axis.meta, values)
            coordinates[axis.name] = CombinedVariable((axis.name,), values, meta, _attributes(combined, sources[0]))
    for key, sources in combined.coordinate_sources(combined.parts).items():
        if key == FILE_KEY or sources[0].variable.name in variables:
            continue
        found = combined.coordinate(key, sources)
        if found is None or (found.name in axis_names and found.dims != (found.name,)):
            _as_attributes(combined, sources, variables)
        else:
            coordinates[found.name] = _coordinate(combined, found, sources)
    return coordinates


def _coordinate(combined: CombinedDataset, found: VirtualArray, sources: list[FileVariable]) -> CombinedVariable:
    """A coordinate that is no axis."""
    attrs = _attributes(combined, sources[0])
    if combined.can_preload(found) or not found.fragments[0].stored_dims:  # a label is in no file
        values = found.read(combined.fetch_coordinate)
        return CombinedVariable(found.dims, values, _in_one_calendar(combined, sources, found.meta, values), attrs)
    if found.meta.kind != "time":
        dtype = np.dtype(np.float64) if found.meta.kind == "integer" else found.dtype
        return CombinedVariable(found.dims, found, found.meta, attrs, dtype)
    known = (combined.archive.coordinate(fragment.file, fragment.variable) for fragment in found.fragments)
    ends = [end for each in known if each for end in (each.low, each.high) if end is not None] or [0]
    meta = _in_one_calendar(combined, sources, found.meta, None)
    return CombinedVariable(found.dims, found, meta, attrs, time_type(min(ends), max(ends), meta.calendar))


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

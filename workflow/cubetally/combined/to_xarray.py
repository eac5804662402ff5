"""A combined dataset as an xarray Dataset of dask arrays."""

import math
import uuid
from dataclasses import dataclass, replace
from typing import Any

import dask.array as da
import numpy as np
import xarray as xr

from cubetally.cf.calendars import CALENDARS, ISO
from cubetally.cf.dataset import VariableMeta
from cubetally.combined.advice import cannot_combine
from cubetally.combined.dataset import CombinedDataset, FileVariable
from cubetally.combined.inputs import DatasetInputs
from cubetally.combined.numpy_types import time_type, to_numpy
from cubetally.combined.open_files import OpenFiles
from cubetally.combined.request import Names, Select
from cubetally.combined.virtual_array import VirtualArray, merged_cuts
from cubetally.config.naming import FILE_KEY
from cubetally.errors import warn
from cubetally.expressions.values import Values
from cubetally.io.source import lengths
from cubetally.tables.table import calendar_holding

CHUNK_BYTES = 2**25
MOST_STORED_CHUNKS = 32  # files or stored chunks in one task, lest a look at one step open them all
# These describe the stored numbers, or name variables that are left behind.
STORAGE_ATTRIBUTES = {
    *("_FillValue", "missing_value", "valid_range", "valid_min", "valid_max", "actual_range", "_Unsigned"),
    *("scale_factor", "add_offset", "units", "calendar", "coordinates", "bounds", "climatology", "_ChunkSizes"),
}


def to_xarray(inputs: DatasetInputs, select: Select = None, variables: Names = None) -> xr.Dataset:
    """A dataset's files as one lazy, dask-backed Dataset, decoded as the tables read them.

    `select` is as in a table. `variables` are by default all numeric data variables.
    """
    try:
        combined = CombinedDataset(inputs, variables, select)
        arrays = {each: _variable(combined, each) for each in combined.sources}
        dataset = xr.Dataset(arrays, _coordinates(combined, arrays), _global_attributes(combined))
    finally:
        inputs.files.close()
    dataset.set_close(inputs.files.close)
    return dataset


@dataclass(frozen=True, eq=False)
class _ArrayAdapter:
    """A VirtualArray with the `shape`, `dtype` and indexing that `dask.array.from_array` needs."""

    virtual_array: VirtualArray
    files: OpenFiles
    dtype: np.dtype

    @property
    def shape(self) -> tuple[int, ...]:
        return self.virtual_array.shape

    @property
    def ndim(self) -> int:
        return len(self.shape)

    def __getitem__(self, index: Any) -> np.ndarray:
        """Reads a chunk. Dask fuses later slicing into the index, so it may hold integers and steps."""
        index = index if isinstance(index, tuple) else (index,)
        box: list[slice] = []
        rest: list[Any] = []
        for item, size in zip((*index, *[slice(None)] * (self.ndim - len(index))), self.shape, strict=True):
            picked = range(size)[item]
            ends = [picked] if isinstance(picked, int) else [*picked[:1], *picked[-1:]]
            box.append(slice(min(ends, default=0), max(ends, default=-1) + 1))
            rest.append(0 if isinstance(picked, int) else slice(None, None, picked.step))
        if 0 in (shape := lengths(tuple(box))):
            return np.empty(shape, self.dtype)[tuple(rest)]
        values = self.virtual_array.read(self.files.read, tuple(box))
        return np.asarray(to_numpy(values, self.virtual_array.meta, self.dtype), self.dtype)[(*rest, ...)]


def _dask_array(combined: CombinedDataset, virtual_array: VirtualArray, dtype: np.dtype) -> da.Array:
    return da.from_array(
        _ArrayAdapter(virtual_array, combined.inputs.files, dtype),
        _chunks(virtual_array, [combined.axes[key].name for key in combined.arrangement.promoted if key != "time"]),
        name=f"cubetally-{virtual_array.name}-{uuid.uuid4().hex}",
        asarray=False,
        fancy=False,
        meta=np.empty((0,) * len(virtual_array.shape), dtype),
    )


def _chunks(virtual_array: VirtualArray, apart: list[str]) -> tuple[tuple[int, ...], ...]:
    """Dask's chunks: whole stored chunks, joined from the last dimension on, and of length 1 along those `apart`."""
    cuts = [virtual_array.cuts(axis) for axis in range(len(virtual_array.dims))]
    longest = [int(np.diff(each).max()) for each in cuts]
    cells, stored_chunks = CHUNK_BYTES // virtual_array.dtype.itemsize, MOST_STORED_CHUNKS
    for axis in reversed(range(len(cuts))):
        room = max(cells * longest[axis] // math.prod(longest), 1)
        typical = int(np.median(np.diff(cuts[axis])))
        if virtual_array.dims[axis] in apart:  # users mostly pick one model or member
            least = most = 1
        else:
            # A variable that is repeated along the axis has no chunks there to keep whole.
            is_stored = any(fragment.dims[axis] for fragment in virtual_array.fragments)
            least, most = min(room, typical * stored_chunks), max(room, longest[axis]) if is_stored else room
        cuts[axis] = merged_cuts(cuts[axis], least, most)
        longest[axis] = int(np.diff(cuts[axis]).max())
        stored_chunks = max(stored_chunks * typical // max(longest[axis], typical), 1)
    return tuple(tuple(np.diff(each).tolist()) for each in cuts)


def _variable(combined: CombinedDataset, name: str) -> xr.Variable:
    found = combined.variable(name)
    return xr.Variable(
        found.dims, _dask_array(combined, found, found.dtype), _attributes(combined, combined.sources[name][0])
    )


def _coordinates(combined: CombinedDataset, variables: dict[str, xr.Variable]) -> dict[str, xr.Variable]:
    coordinates = {}
    for axis in combined.axes.values():
        if axis.values is not None and axis.meta is not None:
            sources = [FileVariable(part, index) for part, _, index in axis.file_dims.values() if index]
            values = Values(axis.values)
            data = to_numpy(values, _in_one_calendar(combined, sources, axis.meta, values))
            coordinates[axis.name] = xr.Variable(axis.name, data, _attributes(combined, sources[0]))
    for key, sources in combined.coordinate_sources(combined.parts).items():
        if key == FILE_KEY or sources[0].variable.name in variables:
            continue
        found = combined.coordinate(key, sources)
        if found is None or (
            found.name in (axis.name for axis in combined.axes.values()) and found.dims != (found.name,)
        ):
            _as_attributes(combined, sources, variables)
        else:
            data = _coordinate_values(combined, found, sources)
            coordinates[found.name] = xr.Variable(found.dims, data, _attributes(combined, sources[0]))
    return coordinates


def _coordinate_values(combined: CombinedDataset, found: VirtualArray, sources: list[FileVariable]) -> Any:
    """A coordinate as a NumPy array if it is cheap to read, and otherwise as a dask array."""
    if combined.can_preload(found) or not found.fragments[0].stored_dims:  # a label is in no file
        values = found.read(combined.fetch_coordinate)
        return to_numpy(values, _in_one_calendar(combined, sources, found.meta, values))
    if found.meta.kind != "time":
        return _dask_array(combined, found, np.dtype(np.float64) if found.meta.kind == "integer" else found.dtype)
    known = filter(
        None, (combined.archive.coordinate(fragment.file, fragment.variable) for fragment in found.fragments)
    )
    ends = [end for each in known for end in (each.low, each.high) if end is not None] or [0]
    calendar = _in_one_calendar(combined, sources, found.meta, None).calendar
    return _dask_array(combined, found, time_type(min(ends), max(ends), calendar))


def _in_one_calendar(
    combined: CombinedDataset, sources: list[FileVariable], meta: VariableMeta, values: Values | None
) -> VariableMeta:
    """`meta` with a calendar that has every file's dates. As in tables, dates are matched as they are written."""
    if meta.kind != "time":
        return meta
    calendars = {part: CALENDARS[variable.meta.calendar or ISO] for part, variable in sources}
    calendars = {part: "standard" if each == ISO else each for part, each in calendars.items()}
    if len(names := sorted(set(calendars.values()))) == 1:
        return meta
    times = None if values is None else values.data[~values.missing()]
    if times is None or not (calendar := calendar_holding(times, "standard" if "standard" in names else meta.calendar)):
        difference = f"have different calendars ({', '.join(names)}), and none has the dates of all"
        raise cannot_combine(combined.archive, calendars, difference, calendars.get)
    warn(f"The files have the calendars {', '.join(names)}. Their dates are given in the calendar {calendar}.")
    return replace(meta, calendar=calendar)


def _as_attributes(combined: CombinedDataset, sources: list[FileVariable], variables: dict[str, xr.Variable]) -> None:
    """Turns a scalar coordinate that differs between variables, such as their height, into an attribute of each."""
    name = sources[0].variable.name
    found: dict[str, set[Any]] = {}
    for part, coordinate in sources:
        value = (
            None
            if coordinate.dims
            else to_numpy(combined.archive.values(part.file, coordinate.name), coordinate.meta)[()]
        )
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

"""A dataset for xarray."""

import math
import uuid
from dataclasses import dataclass, replace
from typing import Any

import dask.array as da
import numpy as np
import xarray as xr

from cubetally.cf.calendars import CALENDARS, ISO
from cubetally.cf.field import Traits
from cubetally.config.naming import FILE_KEY
from cubetally.expressions.values import Values
from cubetally.samples.advice import no_cube
from cubetally.samples.holdings import holdings_of
from cubetally.samples.moments import plain, time_type
from cubetally.samples.mosaic import Holder, Mosaic
from cubetally.samples.open_files import OpenFiles
from cubetally.samples.patchwork import Patchwork, merged_cuts
from cubetally.samples.request import Names, Select, warn
from cubetally.samples.results import Folder, places_of
from cubetally.storage.boxes import lengths
from cubetally.tables.times import calendar_holding

CHUNK_BYTES = 2**25
MOST_STRETCHES = 32  # files or stored chunks in one task, lest a look at one step open them all
# These describe the stored numbers, or name variables that are left behind.
STORAGE_ATTRIBUTES = {
    *("_FillValue", "missing_value", "valid_range", "valid_min", "valid_max", "actual_range", "_Unsigned"),
    *("scale_factor", "add_offset", "units", "calendar", "coordinates", "bounds", "climatology", "_ChunkSizes"),
}


def open_dataset(output: Folder, name: str, select: Select = None, variables: Names = None) -> xr.Dataset:
    """The dataset `name` of a finished run as one lazy, dask-backed cube, decoded as the tables read it.

    `select` is as in a table. `variables` are by default all numeric data variables.
    """
    holdings = holdings_of(places_of(output), name)
    try:
        mosaic = Mosaic(holdings, variables, select)
        arrays = {each: _variable(mosaic, each) for each in mosaic.holders}
        dataset = xr.Dataset(arrays, _coordinates(mosaic, arrays), _global_attributes(mosaic))
    finally:
        holdings.files.close()
    dataset.set_close(holdings.files.close)
    return dataset


@dataclass(frozen=True, eq=False)
class _Lazy:
    """What dask takes for an array."""

    patchwork: Patchwork
    files: OpenFiles
    dtype: np.dtype

    @property
    def shape(self) -> tuple[int, ...]:
        return self.patchwork.shape

    @property
    def ndim(self) -> int:
        return len(self.shape)

    def __getitem__(self, index: Any) -> np.ndarray:
        """Dask folds a later slicing into this one, so it may hold integers and steps."""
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
        values = self.patchwork.read(self.files.read, tuple(box))
        return np.asarray(plain(values, self.patchwork.traits, self.dtype), self.dtype)[(*rest, ...)]


def _lazy(mosaic: Mosaic, patchwork: Patchwork, dtype: np.dtype) -> da.Array:
    return da.from_array(
        _Lazy(patchwork, mosaic.holdings.files, dtype),
        _chunks(patchwork, [mosaic.axes[key].name for key in mosaic.arrangement.promoted if key != "time"]),
        name=f"cubetally-{patchwork.name}-{uuid.uuid4().hex}",
        asarray=False,
        fancy=False,
        meta=np.empty((0,) * len(patchwork.shape), dtype),
    )


def _chunks(patchwork: Patchwork, apart: list[str]) -> tuple[tuple[int, ...], ...]:
    """Whole stored chunks, joined from the last dimension on."""
    cuts = [patchwork.cuts(axis) for axis in range(len(patchwork.dims))]
    longest = [int(np.diff(each).max()) for each in cuts]
    cells, stretches = CHUNK_BYTES // patchwork.dtype.itemsize, MOST_STRETCHES
    for axis in reversed(range(len(cuts))):
        room = max(cells * longest[axis] // math.prod(longest), 1)
        typical = int(np.median(np.diff(cuts[axis])))
        if patchwork.dims[axis] in apart:  # users mostly pick one model or member
            least = most = 1
        else:
            # A variable that is repeated along the axis has no chunks there to keep whole.
            is_stored = any(patch.dims[axis] for patch in patchwork.patches)
            least, most = min(room, typical * stretches), max(room, longest[axis] * is_stored)
        cuts[axis] = merged_cuts(cuts[axis], least, most)
        longest[axis] = int(np.diff(cuts[axis]).max())
        stretches = max(stretches * typical // max(longest[axis], typical), 1)
    return tuple(tuple(np.diff(each).tolist()) for each in cuts)


def _variable(mosaic: Mosaic, name: str) -> xr.Variable:
    found = mosaic.variable(name)
    return xr.Variable(found.dims, _lazy(mosaic, found, found.dtype), _attributes(mosaic, mosaic.holders[name][0]))


def _coordinates(mosaic: Mosaic, variables: dict[str, xr.Variable]) -> dict[str, xr.Variable]:
    coordinates = {}
    for axis in mosaic.axes.values():
        if axis.values is not None and axis.traits is not None:
            holders = [Holder(share, index) for share, _, index in axis.members.values() if index]
            values = Values(axis.values)
            data = plain(values, _in_one_calendar(mosaic, holders, axis.traits, values))
            coordinates[axis.name] = xr.Variable(axis.name, data, _attributes(mosaic, holders[0]))
    for key, holders in mosaic.coordinate_holders(mosaic.shares).items():
        if key == FILE_KEY or holders[0].field.name in variables:
            continue
        found = mosaic.coordinate(key, holders)
        if found is None or (
            found.name in (axis.name for axis in mosaic.axes.values()) and found.dims != (found.name,)
        ):
            _as_attributes(mosaic, holders, variables)
        else:
            data = _coordinate_values(mosaic, found, holders)
            coordinates[found.name] = xr.Variable(found.dims, data, _attributes(mosaic, holders[0]))
    return coordinates


def _coordinate_values(mosaic: Mosaic, found: Patchwork, holders: list[Holder]) -> Any:
    if mosaic.is_at_hand(found) or not found.patches[0].stored_dims:  # a label is in no file
        values = found.read(mosaic.fetch_coordinate)
        return plain(values, _in_one_calendar(mosaic, holders, found.traits, values))
    if found.traits.kind != "time":
        return _lazy(mosaic, found, np.dtype(np.float64) if found.traits.kind == "integer" else found.dtype)
    known = filter(None, (mosaic.archive.coordinate(patch.file, patch.field) for patch in found.patches))
    ends = [end for each in known for end in (each.low, each.high) if end is not None] or [0]
    calendar = _in_one_calendar(mosaic, holders, found.traits, None).calendar
    return _lazy(mosaic, found, time_type(min(ends), max(ends), calendar))


def _in_one_calendar(mosaic: Mosaic, holders: list[Holder], traits: Traits, values: Values | None) -> Traits:
    """Dates are matched as they are spelt, as in the tables. That needs a calendar which has them all."""
    if traits.kind != "time":
        return traits
    calendars = {share: CALENDARS[field.traits.calendar or ISO] for share, field in holders}
    calendars = {share: "standard" if each == ISO else each for share, each in calendars.items()}
    if len(names := sorted(set(calendars.values()))) == 1:
        return traits
    times = None if values is None else values.data[~values.missing()]
    if times is None or not (
        calendar := calendar_holding(times, "standard" if "standard" in names else traits.calendar)
    ):
        difference = f"have different calendars ({', '.join(names)}), and none has the dates of all"
        raise no_cube(mosaic.archive, calendars, difference, calendars.get)
    warn(f"The files have the calendars {', '.join(names)}. Their dates are given in the calendar {calendar}.")
    return replace(traits, calendar=calendar)


def _as_attributes(mosaic: Mosaic, holders: list[Holder], variables: dict[str, xr.Variable]) -> None:
    """Each variable keeps a scalar that is its own, such as its height."""
    name = holders[0].field.name
    found: dict[str, set[Any]] = {}
    for share, field in holders:
        value = None if field.dims else plain(mosaic.archive.values(share.file, field.name), field.traits)[()]
        for variable in share.variables:
            found.setdefault(variable, set()).add(value)
    for variable, values in found.items():
        if len(values) == 1 and (value := values.pop()) is not None:
            variables[variable].attrs[name] = value.item() if isinstance(value, np.number) else str(value)
        else:
            warn(f"The coordinate '{name}' is left out, because files give it different values at the same cells.")


def _attributes(mosaic: Mosaic, holder: Holder) -> dict[str, Any]:
    stored, traits = mosaic.stored(holder), holder.field.traits
    attrs = {name: value for name, value in (stored.attrs if stored else {}).items() if name not in STORAGE_ATTRIBUTES}
    return attrs | ({"units": traits.units} if traits.units and traits.kind != "time" else {})


def _global_attributes(mosaic: Mosaic) -> dict[str, Any]:
    """Those on which the first and the last file agree."""
    found = []
    for share in (mosaic.shares[0], mosaic.shares[-1]):
        with mosaic.holdings.files.opened(share.file) as (source, _):
            found.append(
                source.group_attrs.get("", {}) | source.group_attrs.get(mosaic.holdings.dataset.reading.group, {})
            )
    first, last = found
    shared = (name for name in first if name in last and name != "coordinates")
    return {name: first[name] for name in shared if np.array_equal(first[name], last[name])}

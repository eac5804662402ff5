"""An xarray Dataset or DataArray as a source, in memory or backed by dask.

Everything above `io` knows an input by its path. So an object is lent under a made-up path for the length of a call.
"""

import itertools
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

import numpy as np

from cubetally.io.source import INTEGER_FILLS, ROUNDING, TIME_UNITS, Array, Box, Source, flat_chunks, whole

if TYPE_CHECKING:
    import xarray as xr

UNNAMED = "data"  # stands for a DataArray without a name
# xarray moves these to the encoding when it makes coordinates of the variables that they name.
LINKS = ("bounds", "climatology", "grid_mapping", "cell_measures")
NO_DATE = np.iinfo(np.int64).min
DURATIONS = {name: unit for unit, name in TIME_UNITS.items() if unit not in ("Y", "M", "W", "ns")}

_lent: dict[str, "xr.Dataset"] = {}
_numbers = itertools.count(1)


@contextmanager
def lend(ds: "xr.Dataset") -> Iterator[str]:
    """The path under which `open_source` finds the object, in this process, until the block ends."""
    path = f"<xarray object {next(_numbers)}>"
    _lent[path] = ds
    try:
        yield path
    finally:
        del _lent[path]


def is_lent(path: str) -> bool:
    """Whether the path stands for an xarray object."""
    return path in _lent


def any_lent() -> bool:
    """Whether some input may exist in this process only."""
    return bool(_lent)


def open_lent(path: str) -> Source:
    """The source of the object that is lent under this path."""
    ds = _lent[path]
    arrays: dict[str, Array] = {}
    unreadable = {}
    for name, variable in ds.variables.items():
        coordinates = [str(other) for other in ds[name].coords if other not in ds.dims] if name in ds.data_vars else []
        try:
            arrays[str(name)] = XarrayArray(str(name), variable, coordinates, "source" in ds.encoding)
        except TypeError as error:
            unreadable[str(name)] = str(error)
    return Source(path, "xarray", arrays, {"": dict(ds.attrs)}, unreadable)


class XarrayArray(Array):
    """A variable as xarray holds it. What xarray has decoded stays so, and what it has not keeps its attributes."""

    from_netcdf = False

    def __init__(self, name: str, variable: "xr.Variable", coordinates: list[str], is_from_file: bool) -> None:
        encoding = variable.encoding
        self.attrs = {key: encoding[key] for key in LINKS if key in encoding} | _unpacked_limits(variable)
        if "scale_factor" in encoding or "add_offset" in encoding:
            scale, offset = (np.ravel(encoding.get(*part))[0] for part in (("scale_factor", 1), ("add_offset", 0)))
            self.unpacked_with = scale, offset
            self._note_packed_integers(encoding, is_from_file or "source" in encoding)
        self.rounding = encoding.get(ROUNDING)
        if coordinates:
            self.attrs["coordinates"] = " ".join(coordinates)
        self._variable = variable = self._as_numbers_or_text(variable)
        self.path, self.dims, self.shape = name, tuple(map(str, variable.dims)), variable.shape
        self.dtype = np.dtype(object) if variable.dtype.kind in "UT" else variable.dtype.newbyteorder("=")
        if variable.chunks:
            self.chunks = tuple(max(*lengths, 1) for lengths in variable.chunks)
        else:
            on_disk = encoding.get("preferred_chunks", {})
            usual = zip(variable.dims, flat_chunks(self.shape), strict=True)
            self.chunks = tuple(max(on_disk.get(dim, length), 1) for dim, length in usual)

    def read(self, box: Box | None = None) -> np.ndarray:
        return np.array(self._variable[box or whole(self.shape)].values, self.dtype, order="C")

    def _note_packed_integers(self, encoding: dict[Any, Any], is_from_file: bool) -> None:
        """Keeps what is needed to find the markers among them."""
        stored = np.dtype(encoding.get("dtype", float)).newbyteorder("=")
        if stored.kind not in "iu":
            return
        is_unsigned = str(encoding.get("_Unsigned")).lower() == "true"
        self.packed_as = np.dtype(f"u{stored.itemsize}") if is_unsigned else stored
        is_netcdf = is_from_file and "chunks" not in encoding  # which Zarr's arrays have
        if is_netcdf and encoding.get("_FillValue") is None and (fill := INTEGER_FILLS.get(stored.str[1:])):
            self.packed_fill = np.array(fill, stored).view(self.packed_as).item()

    def _as_numbers_or_text(self, variable: "xr.Variable") -> "xr.Variable":
        """Dates of other calendars become numbers, and durations go back to the units of their file."""
        if not isinstance(variable.dtype, np.dtype):
            variable = variable.to_base_variable().copy(data=np.asarray(variable.values))
        units = variable.encoding.get("units")
        if variable.dtype.kind == "m" and units in DURATIONS:
            self.attrs["units"] = units
            durations = variable.values / np.ones((), f"m8[{DURATIONS[units]}]")
            is_whole = np.dtype(variable.encoding.get("dtype", float)).kind in "iu" and not (durations % 1).any()
            return variable.to_base_variable().copy(data=durations.astype(np.int64) if is_whole else durations)
        if variable.dtype.kind != "O" or not variable.size:
            return variable
        values = variable.values
        if calendar := getattr(next((each for each in values.flat if each is not None), None), "calendar", None):
            import cftime

            self.attrs |= {"units": "microseconds since 1970-01-01", "calendar": calendar}
            numbers, is_date = np.full(values.shape, NO_DATE), values.astype(bool)
            numbers[is_date] = cftime.date2num(values[is_date], self.attrs["units"], calendar)
            if not is_date.all():
                self.attrs["_FillValue"] = NO_DATE
            return variable.to_base_variable().copy(data=numbers)
        if not all(isinstance(value, str) for value in values.flat):
            raise TypeError("it holds Python objects that are neither text nor dates.")
        return variable


def _unpacked_limits(variable: "xr.Variable") -> dict[str, Any]:
    """The attributes. xarray unpacks the values but not their valid range, which would then leave most of them out."""
    attrs, encoding = dict(variable.attrs), variable.encoding
    stored = np.dtype(encoding.get("dtype", float))
    if str(encoding.get("_Unsigned")).lower() == "true" and stored.kind == "i":
        for key in attrs.keys() & {"valid_min", "valid_max", "valid_range"}:
            if (signed := np.asarray(attrs[key])).dtype == stored:
                attrs[key] = signed.view(f"u{stored.itemsize}")[()]
    if "scale_factor" not in encoding and "add_offset" not in encoding:
        return attrs
    scale, offset = (float(np.ravel(encoding.get(*part))[0]) for part in (("scale_factor", 1), ("add_offset", 0)))
    limits = [attrs.pop(key, None) for key in ("valid_min", "valid_max")]
    if np.size(both := attrs.pop("valid_range", ())) == 2:
        limits = list(both)
    for limit, outward in zip(limits, (-0.5, 0.5), strict=True):
        if limit is None or np.asarray(limit).dtype.kind not in "iuf":
            continue
        is_packed = np.asarray(limit).dtype.kind != "f" or stored.kind == "f"
        if is_packed:  # half a step outward, so that rounding never drops the limit itself
            limit = (float(limit) + (outward if stored.kind != "f" else 0)) * scale + offset
        attrs["valid_min" if (outward < 0) != (is_packed and scale < 0) else "valid_max"] = np.float64(limit)
    return attrs

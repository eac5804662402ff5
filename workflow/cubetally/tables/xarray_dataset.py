"""A table for xarray."""

from math import prod

import numpy as np
import xarray as xr

from cubetally.io.dask_arrays import lazy_array
from cubetally.tables.cf_layout import OutputVariable, global_attributes, variables
from cubetally.tables.cube import Cube
from cubetally.tables.table import Table


def to_dataset(table: Table | Cube, lazy_from: float = np.inf) -> xr.Dataset:
    """What opening the table's Zarr store gives. A cube's columns are backed by dask if it has `lazy_from` cells."""
    arrays, is_lazy = {}, isinstance(table, Cube) and prod(table.grid.shape) >= lazy_from
    for variable in variables(table):
        attributes: dict[str, object] = dict(variable.attributes)
        if variable.fill is not None:
            attributes["_FillValue"] = variable.dtype.type(variable.fill)
        if is_lazy and (array := variable.array):
            data = lazy_array(array.read, array.shape, array.dtype, array.chunks, name=False)
        else:
            data = _loaded(variable)
        arrays[variable.name] = xr.Variable(variable.dims, data, attributes)
    decoded = xr.decode_cf(xr.Dataset(arrays, attrs=global_attributes(table)), decode_timedelta=False)
    return decoded if is_lazy else decoded.load()


def _loaded(variable: OutputVariable) -> np.ndarray:
    data = np.zeros(variable.shape, variable.dtype)
    if variable.fill is not None and not variable.array:
        data[...] = variable.fill
    for box, chunk in variable.pieces:
        data[box] = chunk
    return data

"""A table for xarray."""

import numpy as np
import xarray as xr

from cubetally.tables.cf_layout import global_attributes, variables
from cubetally.tables.table import Table


def to_dataset(table: Table) -> xr.Dataset:
    """What opening the table's netCDF file gives."""
    arrays = {}
    for variable in variables(table):
        data = np.zeros(variable.shape, variable.dtype)
        attributes: dict[str, object] = dict(variable.attributes)
        if variable.fill is not None:
            data[...] = attributes["_FillValue"] = variable.dtype.type(variable.fill)
        for box, chunk in variable.pieces:
            data[box] = chunk
        arrays[variable.name] = xr.Variable(variable.dims, data, attributes)
    return xr.decode_cf(xr.Dataset(arrays, attrs=global_attributes(table)), decode_timedelta=False).load()

"""A table for xarray."""

from math import prod
from typing import Any

import numpy as np
import xarray as xr

from cubetally.tables.cf_layout import OutputVariable, global_attributes, variables
from cubetally.tables.cube import Cube, CubeArray
from cubetally.tables.table import Table


def to_dataset(table: Table | Cube, lazy_from: float = np.inf) -> xr.Dataset:
    """What opening the table's Zarr store gives. A cube's columns are backed by dask if it has `lazy_from` cells."""
    arrays, is_lazy = {}, isinstance(table, Cube) and prod(table.grid.shape) >= lazy_from
    for variable in variables(table):
        attributes: dict[str, object] = dict(variable.attributes)
        if variable.fill is not None:
            attributes["_FillValue"] = variable.dtype.type(variable.fill)
        data = _lazy(variable.array) if variable.array and is_lazy else _loaded(variable)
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


def _lazy(array: CubeArray) -> Any:
    import dask.array

    meta = np.empty((0,) * len(array.shape), array.dtype)
    return dask.array.from_array(_Indexable(array), array.chunks, name=False, fancy=False, meta=meta)


class _Indexable:
    """A cube's array as dask reads it: by slices and integers."""

    def __init__(self, array: CubeArray) -> None:
        self._array, self.shape, self.dtype, self.ndim = array, array.shape, array.dtype, len(array.shape)

    def __getitem__(self, index: tuple[slice | int, ...]) -> np.ndarray:
        wanted = [np.asarray(range(size)[each]) for each, size in zip(index, self.shape, strict=True)]
        if not all(along.size for along in wanted):
            return np.empty([along.size for along in wanted if along.ndim], self.dtype)
        data = self._array.read(tuple(slice(int(along.min()), int(along.max()) + 1) for along in wanted))
        return data[tuple(slice(None, None, each.step) if isinstance(each, slice) else 0 for each in index)]

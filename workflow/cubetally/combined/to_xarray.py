"""A combined dataset as an xarray Dataset of dask arrays."""

import math
import uuid
from functools import partial

import numpy as np
import xarray as xr

from cubetally.combined.contents import CombinedVariable, contents_of
from cubetally.combined.dataset import CombinedDataset
from cubetally.combined.inputs import DatasetInputs
from cubetally.combined.numpy_types import to_numpy
from cubetally.combined.request import Names, Select
from cubetally.combined.virtual_array import Fetch, VirtualArray, merged_cuts
from cubetally.expressions.values import Values
from cubetally.io.dask_arrays import lazy_array
from cubetally.io.source import Box

CHUNK_BYTES = 2**25
MOST_STORED_CHUNKS = 32  # files or stored chunks in one task, lest a look at one step open them all


def to_xarray(inputs: DatasetInputs, select: Select = None, variables: Names = None) -> xr.Dataset:
    """A dataset's files as one lazy, dask-backed Dataset, decoded as the tables read them.

    `select` is as in a table. `variables` are by default all numeric data variables.
    """
    try:
        combined = CombinedDataset(inputs, variables, select)
        contents = contents_of(combined)
        arrays = {name: _variable(combined, each) for name, each in contents.variables.items()}
        coordinates = {name: _variable(combined, each) for name, each in contents.coordinates.items()}
        dataset = xr.Dataset(arrays, coordinates, contents.attrs)
    finally:
        inputs.files.close()
    dataset.set_close(inputs.files.close)
    return dataset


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


def _variable(combined: CombinedDataset, variable: CombinedVariable) -> xr.Variable:
    if isinstance(variable.values, Values):
        return xr.Variable(variable.dims, to_numpy(variable.values, variable.meta), variable.attrs)
    array, dtype = variable.values, np.dtype(variable.dtype)
    chunks = _chunks(array, [combined.axes[key].name for key in combined.arrangement.promoted if key != "time"])
    read, name = partial(_read, array, combined.fetch, dtype), f"cubetally-{array.name}-{uuid.uuid4().hex}"
    data = lazy_array(read, array.shape, dtype, chunks, name)
    return xr.Variable(variable.dims, data, variable.attrs, variable.encoding)


def _read(array: VirtualArray, fetch: Fetch, dtype: np.dtype, box: Box) -> np.ndarray:
    return np.asarray(to_numpy(array.read(fetch, box), array.meta, dtype), dtype)

"""How a combined dataset is laid out as one Zarr store: its arrays, their chunks and shards, and its metadata.

Along an axis on which the files follow each other, chunks and shards do not depend on the axis's length. A file that
is added at the end therefore leaves the earlier shards as they are.
"""

from collections.abc import Collection
from dataclasses import dataclass
from math import prod
from pathlib import PurePosixPath
from typing import Any

import numpy as np

from cubetally import limits
from cubetally.cf import stamps
from cubetally.cf.calendars import usual_name
from cubetally.cf.dataset import VariableMeta
from cubetally.combined.contents import CombinedVariable, contents_of
from cubetally.combined.dataset import CombinedDataset
from cubetally.combined.numpy_types import to_numpy
from cubetally.combined.store_array import NO_TIME, SHARD_BYTES, StoreArray, stored_values
from cubetally.combined.virtual_array import VirtualArray
from cubetally.config.specs import StoreOptions
from cubetally.errors import UserError, unknown
from cubetally.expressions.values import Values
from cubetally.io.source import CHUNK_CELLS, Shape, counts, grown
from cubetally.io.zarr import store_layout
from cubetally.io.zarr.conversion import chunk_name, is_array_name
from cubetally.io.zarr.json_attributes import FILL
from cubetally.io.zarr.store_layout import array_documents, group_documents, metadata_files


@dataclass(frozen=True)
class StoreLayout:
    """A combined store, but for the values that must be read from the files."""

    files: dict[str, bytes]  # the metadata, and the coordinates that the headers gave
    arrays: list[tuple[StoreArray, VirtualArray]]  # the others, and where their values come from


def lay_out(combined: CombinedDataset, options: StoreOptions, most_chunk_bytes: int) -> StoreLayout:
    """The store of a combined dataset. Raises a UserError if `options.chunks` do not suit it."""
    contents, place = contents_of(combined), f"datasets.{combined.inputs.spec.name}.zarr"
    asked = _asked_chunks(combined, options, place)
    growing = {axis.name for axis in combined.axes.values() if axis.is_time or axis.is_stacked or len(axis.spans) > 1}
    auxiliary = {name: set(each.dims) for name, each in contents.coordinates.items() if each.dims != (name,)}
    unattached = set(auxiliary)
    files, arrays, nodes = {}, [], {}
    for name, variable in (contents.coordinates | contents.variables).items():
        if not all(map(is_array_name, name.split("/"))):
            raise UserError(f"{place}.combine: Zarr cannot hold the name '{name}'. Change it with `rename`.")
        for group in PurePosixPath(name).parents[:-1]:
            nodes[str(group)] = group_documents({}, options.format)
        own = [key for key, dims in auxiliary.items() if name in contents.variables and dims <= set(variable.dims)]
        unattached -= set(own)
        attrs = variable.attrs | variable.encoding | _naming(own)
        if isinstance(variable.values, Values):
            data, encoding = _held_values(variable.values, variable.meta)
            ones = (1,) * data.ndim
            array = StoreArray(
                name, variable.dims, data.shape, data.dtype.str, attrs | encoding, data.shape, ones, options.format
            )
            files[chunk_name(name, (0,) * data.ndim, options.format)] = store_layout.COMPACT.encode(data)
        else:
            dtype, encoding = _stored_type(variable)
            chunks, per_shard = _chunks_and_shards(variable.values, dtype, asked, growing)
            dims, shape = variable.dims, variable.values.shape
            array = StoreArray(name, dims, shape, dtype.str, attrs | encoding, chunks, per_shard, options.format)
            if (size := prod(array.chunks) * array.dtype.itemsize) > min(most_chunk_bytes, limits.CHUNK_BYTES - 16):
                remedy = "Choose smaller chunks" + (", or raise `memory_mb`" if size < limits.CHUNK_BYTES - 16 else "")
                raise UserError(f"{place}.chunks: a chunk of '{name}' would hold {size:,} bytes. {remedy}.")
            arrays.append((array, variable.values))
        nodes[name] = array_documents(array, array.plan, store_layout.FAST, options.format)
    nodes[""] = group_documents(contents.attrs | _naming(sorted(unattached)), options.format)
    return StoreLayout(files | metadata_files(nodes, options.format), arrays)


def _asked_chunks(combined: CombinedDataset, options: StoreOptions, place: str) -> dict[str, int]:
    """The lengths that the config asks for, by axis. It may use any file's name for a dimension."""
    names = {name: axis.name for axis in combined.axes.values() for name in (axis.key, axis.name)}
    for axis in combined.axes.values():
        names |= {each.dim: axis.name for each in axis.file_dims.values() if each.dim and each.dim not in names}
    in_files = {dim for file in combined.archive.files for dim in file.header.extents.sizes}
    for dim in options.chunks.keys() - names.keys() - in_files - combined.inputs.spec.reading.rename.keys():
        raise UserError(f"{place}.chunks: {unknown('dimension', dim, names)}")
    return {names[dim]: length for dim, length in options.chunks.items() if dim in names}


def _naming(coordinates: list[str]) -> dict[str, str]:
    return {"coordinates": " ".join(coordinates)} if coordinates else {}


def _held_values(values: Values, meta: VariableMeta) -> tuple[np.ndarray, dict[str, Any]]:
    """A coordinate's values as they are stored, and the attributes that decode them."""
    if meta.kind != "time":
        data = to_numpy(values, meta)
        return np.array(data, object if meta.kind == "text" else data.dtype, order="C"), {}
    data, valid = stored_values(values, meta, np.dtype(np.int64)), ~values.missing()
    numbers, units = stamps.to_numbers(values.data[valid], meta.calendar)
    if not units.startswith("microseconds"):  # those are held already, and float64 would round them
        data[valid] = numbers
    return data, _time_attributes(meta, units) | ({} if valid.all() else {FILL: NO_TIME})


def _time_attributes(meta: VariableMeta, units: str) -> dict[str, Any]:
    return {"units": units, "calendar": usual_name(meta.calendar)}


def _stored_type(variable: CombinedVariable) -> tuple[np.dtype, dict[str, Any]]:
    """The type of a sharded array, and the attributes that decode it."""
    if variable.meta.kind == "time":
        encoding = _time_attributes(variable.meta, "microseconds since 1970-01-01 00:00:00")
        return np.dtype(np.int64), encoding | {FILL: NO_TIME}
    dtype = np.dtype(object if variable.meta.kind == "text" else variable.dtype)
    return dtype, {FILL: np.nan} if dtype.kind == "f" else {}


def _chunks_and_shards(
    source: VirtualArray, dtype: np.dtype, asked: dict[str, int], growing: Collection[str]
) -> tuple[Shape, Shape]:
    """The shape of an array's chunks, and their number in a shard. Files follow each other along `growing`."""
    dims, shape = source.dims, source.shape
    open_ended = [axis for axis, dim in enumerate(dims) if dim in growing]
    fixed = [axis for axis, dim in enumerate(dims) if dim in asked]
    unit = [min(asked.get(dim, 1), size) for dim, size in zip(dims, shape, strict=True)]
    chunks = list(grown(unit, shape, CHUNK_CELLS, [*fixed, *open_ended]))
    for axis in reversed(open_ended):
        if axis not in fixed:
            chunks[axis] = min(max(CHUNK_CELLS // prod(chunks), 1), shape[axis])

    most = max(min(SHARD_BYTES // (prod(chunks) * dtype.itemsize), store_layout.MOST_CHUNKS_PER_SHARD), 1)
    per_shard = list(grown([1] * len(shape), counts(shape, chunks), most, open_ended))
    first = min(source.fragments, key=lambda fragment: [span.targets[0] for span in fragment.spans])
    for axis in reversed(open_ended):  # no longer than a file, so that the next one touches few
        per_shard[axis] = max(min(most // prod(per_shard), len(first.spans[axis].targets) // chunks[axis]), 1)
    return tuple(chunks), tuple(per_shard)

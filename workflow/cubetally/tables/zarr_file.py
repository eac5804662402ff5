"""A table as a CF Zarr store, in format 2, which the most readers open."""

from pathlib import Path

import numpy as np
import zarr
from numcodecs import Blosc, Zlib

from cubetally.io.source import lengths, whole
from cubetally.io.zarr.store_layout import COMPACT, FAST
from cubetally.tables.cf_layout import global_attributes, variables
from cubetally.tables.cube import Cube, CubeArray
from cubetally.tables.table import Table


def write(table: Table | Cube, path: Path) -> None:
    """Write the table as a new store at `path`."""
    group = zarr.create_group(path, zarr_format=2, attributes=dict(global_attributes(table)))
    for variable in variables(table):
        stored = group.create_array(
            variable.name,
            shape=variable.shape,
            dtype=variable.dtype,
            chunks=variable.chunks,
            compressors=Blosc(FAST.codec, FAST.level, Blosc.SHUFFLE) if variable.array else Zlib(1),
            fill_value=variable.fill,
            attributes={**variable.attributes, "_ARRAY_DIMENSIONS": list(variable.dims)},
            config={"write_empty_chunks": True},  # without a fill value, an absent chunk is undefined
        )
        if variable.array and isinstance(table, Cube):
            _copy_chunks(table, variable.array, path / variable.name)
            continue
        for box, data in variable.pieces:
            stored[box] = data
    zarr.consolidate_metadata(group.store, zarr_format=2)


def _copy_chunks(cube: Cube, array: CubeArray, folder: Path) -> None:
    """Writes a column's chunk files. Most are copied as the cube holds them, and equal constants are encoded once."""
    constants: dict[bytes, bytes] = {}
    for index in cube.grid.indexes():
        content = array.compressed(index)
        if content is None and (chunk := array.chunk(index)).size == 1:
            if (content := constants.get(chunk.tobytes())) is None:
                content = constants[chunk.tobytes()] = COMPACT.encode(np.broadcast_to(chunk, array.chunks).copy())
        elif content is None:
            padded = np.zeros(array.chunks, array.dtype)
            padded[whole(lengths(cube.grid.box(index)))] = chunk
            content = FAST.encode(padded)
        (folder / ".".join(map(str, index))).write_bytes(content)

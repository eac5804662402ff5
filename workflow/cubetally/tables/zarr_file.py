"""A table as a CF Zarr store, in format 2, which the most readers open."""

from pathlib import Path

import zarr
from numcodecs import Zlib

from cubetally.tables.cf_layout import global_attributes, variables
from cubetally.tables.table import Table


def write(table: Table, path: Path) -> None:
    """Write the table as a new store at `path`."""
    group = zarr.create_group(path, zarr_format=2, attributes=dict(global_attributes(table)))
    for variable in variables(table):
        stored = group.create_array(
            variable.name,
            shape=variable.shape,
            dtype=variable.dtype,
            chunks=variable.chunks,
            compressors=Zlib(1),
            fill_value=variable.fill,
            attributes={**variable.attributes, "_ARRAY_DIMENSIONS": list(variable.dims)},
            config={"write_empty_chunks": True},  # without a fill value, an absent chunk is undefined
        )
        for box, data in variable.pieces:
            stored[box] = data
    zarr.consolidate_metadata(group.store, zarr_format=2)

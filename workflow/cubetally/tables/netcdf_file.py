"""A table as a CF netCDF-4 file."""

import os
from pathlib import Path

from cubetally.tables.grid import global_attributes, variables
from cubetally.tables.table import Table


def write(table: Table, path: Path) -> None:
    # Nobody else knows the file's name yet, and some network disks have no locks. HDF5 reads this as it loads.
    os.environ["HDF5_USE_FILE_LOCKING"] = "FALSE"
    import netCDF4

    with netCDF4.Dataset(path, "w") as file:
        file.setncatts(global_attributes(table))
        for variable in variables(table):
            for dim, size in zip(variable.dims, variable.shape, strict=True):
                if dim not in file.dimensions:
                    file.createDimension(dim, size)
            is_text = variable.dtype.kind == "U"
            compressed = bool(variable.dims) and not is_text
            stored = file.createVariable(
                variable.name,
                str if is_text else variable.dtype,
                variable.dims,
                compression="zlib" if compressed else None,
                complevel=1,
                chunksizes=variable.chunks if compressed else None,
                fill_value=variable.fill,
                chunk_cache=1,  # chunks are written whole and once
            )
            stored.set_auto_maskandscale(False)
            stored.setncatts(variable.attributes)
            for box, data in variable.pieces:
                stored[box] = data.astype(object) if is_text else data

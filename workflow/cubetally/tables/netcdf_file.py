"""A table as a CF netCDF-4 file."""

import os
from dataclasses import replace
from pathlib import Path

import numpy as np

from cubetally.tables.cf_layout import OutputVariable, global_attributes, variables
from cubetally.tables.cube import Cube
from cubetally.tables.table import Table

CDO_YEARS = "year as %Y.%f"


def write(table: Table | Cube, path: Path) -> None:
    """Write the table to `path`."""
    # Nobody else knows the file's name yet, and some network disks have no locks. HDF5 reads this as it loads.
    os.environ["HDF5_USE_FILE_LOCKING"] = "FALSE"
    import netCDF4

    text_dims: list[str] = []
    with netCDF4.Dataset(path, "w") as file:
        file.setncatts(global_attributes(table))
        described = list(variables(table, with_series=True))
        times = [each for each in described if each.attributes.get("axis") == "T"]
        for variable in times:
            if variable.dims != (variable.name,):
                # CDO takes whole years for times if their dimension is unlimited, and they have its own units.
                file.createDimension(variable.dims[0], None)
                next(each for each in described if each.name == variable.dims[0]).attributes["units"] = CDO_YEARS
        for variable in described:
            if variable.dtype.kind == "U":
                text_dims.append(variable.name)
                variable = _as_characters(variable)
            elif labels := " ".join(dim for dim in variable.dims if dim in text_dims and " " not in dim):
                labels = f"{variable.attributes.get('coordinates', '')} {labels}".strip()
                variable = replace(variable, attributes=variable.attributes | {"coordinates": labels})
            chunks = variable.chunks
            if variable.array and any(variable.dims[:1] == each.dims for each in times):  # read a step at a time
                chunks = (1, *chunks[1:])
            for dim, size in zip(variable.dims, variable.shape, strict=True):
                if dim not in file.dimensions:
                    file.createDimension(dim, size)
            stored = file.createVariable(
                variable.name,
                variable.dtype,
                variable.dims,
                compression="zlib" if variable.dims else None,
                complevel=1,
                chunksizes=chunks or None,
                fill_value=variable.fill,
                chunk_cache=1,  # chunks are written whole and once
            )
            stored.set_auto_maskandscale(False)
            stored.set_auto_chartostring(False)
            stored.setncatts(variable.attributes)
            for box, data in variable.pieces:
                stored[box] = data


def _as_characters(text: OutputVariable) -> OutputVariable:
    """A text coordinate as a character array, since CDO refuses a coordinate of netCDF-4 strings."""
    ((box, data),) = text.pieces
    encoded = np.char.encode(data, "utf-8") if data.size else data.astype("S1")
    letters = encoded.view("S1").reshape(len(data), encoded.itemsize)
    dims, attributes = (*text.dims, f"string{encoded.itemsize}"), text.attributes | {"_Encoding": "utf-8"}
    return OutputVariable(text.name, dims, letters.shape, letters.dtype, attributes, [(box, letters)])

"""Opens any input."""

import os

from cubetally.io.faults import blaming
from cubetally.io.formats import StrPath, netcdf_format, open_regular
from cubetally.io.netcdf3 import open_netcdf3
from cubetally.io.netcdf4 import open_netcdf4
from cubetally.io.source import Source
from cubetally.io.xarray_source import is_lent, open_lent
from cubetally.io.zarr_store import open_zarr


def open_source(path: StrPath) -> Source:
    """Read the headers of a netCDF file or Zarr store. Raises BadFile, with the cause, for anything else."""
    path = os.fspath(path)
    if is_lent(path):
        return open_lent(path)
    with blaming(path):
        if os.path.isdir(path):
            return open_zarr(path)
        file = open_regular(path)
        try:
            return (open_netcdf3 if netcdf_format(path, file) == "netcdf3" else open_netcdf4)(path, file)
        except BaseException:
            file.close()
            raise

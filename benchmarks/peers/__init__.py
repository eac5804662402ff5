"""The same answers from other tools. Each peer runs as a process and writes netCDF or Zarr to a folder."""

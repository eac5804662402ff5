"""Chunks in and out: netCDF and Zarr as stored, with no meaning attached."""

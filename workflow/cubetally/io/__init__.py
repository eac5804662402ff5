"""Reads and writes netCDF and Zarr exactly as stored."""

"""Statistics tables from archives of netCDF and Zarr files."""

"""Reads netCDF, HDF5, GRIB and Zarr exactly as stored, and writes Zarr.

Interface   source (`Source` and `Array`), opening, formats, faults, fingerprints
Readers     netcdf/, zarr/, grib/ and xarray_source, on the bytes that bytestores/ gives
Chunks      arrays, codecs, compressors, blosc_blocks, lz4, chunk_cache, dask_arrays
"""

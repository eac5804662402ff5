"""Finished tables and their file formats.

Held        table (as rows), cube (as a chunked array), and on disk stored and shards
Read back   as_dataset (for a further table), arrow (for pandas), xarray_dataset
Written     writing, with csv_file, parquet_file, netcdf_file and zarr_file, on display, cf_layout and time_axis
"""

"""Reads netCDF and HDF5.

netcdf3 (without a library), netcdf4 (with netCDF4-python), hdf5 (around it), hdf5_filters, hdf5_links, hdf5_mirror
"""

"""Reads netCDF and HDF5.

Without a library   netcdf3; netcdf4_small, on hdf5_format
With netCDF-C       netcdf4, helped through h5py by hdf5, hdf5_filters, hdf5_links and hdf5_mirror
"""

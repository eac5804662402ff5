"""Race cubetally against xarray and CDO. See README.md."""

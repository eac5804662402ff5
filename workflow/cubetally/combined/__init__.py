"""A dataset's files as one lazy dataset, and as one store.

Inputs      inputs, open_files, forking, request (what is asked of the files), file_parts (what each gives)
Axes        axes, dimensions, arrangement, longitudes, advice (where the files form no cube)
Variables   dataset, virtual_array, derived and attachments (those that no file holds), cells (bounds and areas)
Outputs     contents, for to_xarray (with numpy_types) and for zarr_layout and rechunking
"""

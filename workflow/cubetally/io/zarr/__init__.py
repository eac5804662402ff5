"""Reads Zarr, and writes the converted stores.

Reading     zarr_store, zarr_arrays, zarr_adapter (for zarr-python), nczarr
Writing     conversion, store_layout, store_manifest, verification
Both        json_attributes
"""

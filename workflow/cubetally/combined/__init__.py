"""A dataset's files as one lazy dataset.

`inputs` holds the files, and `request` checks what is asked of them. `file_parts` applies the selection to each file.
`dimensions`, `axes` and `arrangement` find the common axes. `dataset` lays the variables on them, as the arrays of
`virtual_array`, and `to_xarray` hands those to xarray. `derived` makes the attached and defined variables.
"""

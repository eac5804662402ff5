"""Functions and spells along time, which follow each series across files.

`planning` numbers the steps of all files, and gives each file a `Track` (tracks.py): its own steps, and the halo that
its neighbours hold. `variables` makes each function a variable that reads along that track. `positions` says which
cells of two files belong to one series.
"""

"""Functions and spells along time, which follow each series across files.

`series` finds the files that continue each other. `planning` numbers their steps, and gives each file a `Track`
(tracks.py): its own steps, and its halo, which is the steps of neighbouring files that its windows reach. `variables`
makes each function a variable that reads along that track. `positions` says which cells of two files are one series.
"""

"""The checks of a table against the headers of all its files, in the order in which `query.planning` runs them.

names      the names exist, and have the right types
needs      which variables each aggregate reads, and which files hold them, alone or joined
selecting  which files and cells `select` keeps
memory     a job can read the selected files
doubts     what their headers leave open
grids      no row mixes grids
overlap    cells that several files hold
pairing    the aggregates of one column come from files that pair up
agreement  the files agree on units and on the names of coordinates
repeats    cells that one file holds twice
sizing     how many cells, bytes and rows it comes to
"""

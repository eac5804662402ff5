"""Statistics as small states that combine, with no knowledge of files or tables.

As in flox, a statistic takes three steps. `chunk` reduces a block of cells to a state, `combine` joins states, and
`finalize` reads the result from one. `registry` lists every statistic, and `state` says what a state can do.
"""

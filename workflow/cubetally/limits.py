"""Sizes past which input is refused early. config/README.md states them."""

EXPRESSION_CHARACTERS = 4_000
EXPRESSION_DEPTH = 100
REPEATED_VALUES = 1_000_000  # that the aliases of a config stand for
WINDOW_STEPS = 1_000_000  # the n of a function along time
FINEST_GRID = 0.001  # degrees
TABLE_ROWS = 100_000_000
SAMPLES = 100_000  # of an `interval`
RESAMPLED_BYTES = 2**36  # the partials of an `interval` with a quantile, times its samples
CELLS_READ = 10**13  # by one table, of one file
CELLS_HELD = 10**15  # along the dimensions of one table, by one file
CHUNK_BYTES = 2**31 - 1  # decoded; also what Blosc can hold
EXPANSION = 200  # a compressed file may unpack to this many times its size,
ALWAYS_UNPACKED_BYTES = 2**30  # or to this size if that is more
NAME_BYTES = 100  # of a dataset or table, which becomes part of file names

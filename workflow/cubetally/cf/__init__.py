"""What stored values mean under the CF conventions: masks, packing, units, time, coordinates and cell areas.

Result      dataset (`Dataset` and `Variable`), lookup (by the config's names), labels, categorical
Opening     opening, on groups, unnamed_axes, roles, variables, reshaping and attributes; alike (for file after file)
Numbers     decoding, conventions (other than CF), units, rounding
Times       calendars, stamps, times (their encodings), steps, snapshots
Places      geometry, areas, grids, levels (equal values in different files)
Doubts      doubts, alias_doubts, value_doubts, markers
"""

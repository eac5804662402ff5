"""Makes a large gridded table as a cube: region by region, and never whole in memory.

`planning` cuts the table into regions, and `regions` makes each. Plain statistics take the shortcut in `dense`, which
rests on `placing` and `stacks`.
"""

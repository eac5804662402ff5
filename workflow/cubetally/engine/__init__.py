"""Reduces files to partials, and partials to tables. Start at `compute`.

`files` opens a task's files and binds the table to them, `reduce/` turns their blocks into a `Partial`, and
`aggregate/` turns all partials into the table. `cubes/` and `rollups` are other ways to the same result.
"""

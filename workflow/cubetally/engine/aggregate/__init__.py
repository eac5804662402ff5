"""Turns a table's partials into the table.

`finalize` combines them, pools the `windows`, and computes the columns with their `coverage` and `intervals`.
`aggregation` calls it, and adds the warnings.
"""

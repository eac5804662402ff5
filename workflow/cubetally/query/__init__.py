"""A table's definition, checked against the files' headers and bound to one file.

`planning` works from headers alone, and gives each file a task (tasks.py). `binding` turns a task and its open file
into the variables, conditions and keys that the engine reduces. The folders hold what either needs for one feature.
"""

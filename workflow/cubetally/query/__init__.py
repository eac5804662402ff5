"""A table's definition, checked against the files' headers and bound to one file."""

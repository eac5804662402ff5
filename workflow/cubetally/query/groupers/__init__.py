"""The ways in which a key puts cells into rows."""

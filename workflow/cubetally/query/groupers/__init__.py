"""The ways in which a key puts cells into rows. A new one is a `Grouper`, listed in `registry.py`."""

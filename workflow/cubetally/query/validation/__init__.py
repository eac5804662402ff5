"""The checks of a table against the headers of all its files."""

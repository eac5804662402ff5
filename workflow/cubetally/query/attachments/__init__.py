"""Variables from other files and tables, aligned with a file's own."""

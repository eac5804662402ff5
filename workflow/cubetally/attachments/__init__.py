"""Further variables from other files, CSV columns and tables, aligned to a cube."""

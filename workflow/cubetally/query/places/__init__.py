"""Reads the regions, points and grids that a grouping names."""

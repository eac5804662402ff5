"""Finished tables and their file formats."""

"""Generators of the input data. An archive is written once and kept."""

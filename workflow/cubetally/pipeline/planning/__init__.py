"""Finds the work that is missing, and divides it among jobs."""

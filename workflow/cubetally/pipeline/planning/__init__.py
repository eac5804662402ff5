"""Finds the work that is missing, and shares it out among jobs."""

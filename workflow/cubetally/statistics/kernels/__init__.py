"""Compiled loops for large blocks. They hold no lock, so they run on all of a job's threads."""

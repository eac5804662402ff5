"""Starts our processes, and keeps a crashing library from taking a job down."""

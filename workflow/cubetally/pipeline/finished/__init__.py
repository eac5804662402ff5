"""Reads, verifies and cleans what a finished run left in its output folder."""

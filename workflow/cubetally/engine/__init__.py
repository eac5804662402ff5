"""Reduces files to partials, and partials to tables."""

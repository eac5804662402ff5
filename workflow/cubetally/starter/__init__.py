"""Writes a starter config from what the files hold."""

"""Decides, once and in the main process, what is missing and which jobs make it."""

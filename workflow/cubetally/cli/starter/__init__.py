"""Drafts a config from the files, for `cubetally init`."""

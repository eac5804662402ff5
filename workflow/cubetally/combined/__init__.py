"""A dataset's files as one lazy dataset."""

"""A dataset's files: finding them, their labels and headers, and aligning one with another."""

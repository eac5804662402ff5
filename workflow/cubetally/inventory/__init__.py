"""Which files a dataset has, and their labels."""

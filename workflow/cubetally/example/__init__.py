"""The data of the bundled example."""

"""The share that each cell of a grid has in regions, points and the cells of another grid, as a sparse matrix."""

"""Makes a large gridded table as a cube: region by region, and never whole in memory."""

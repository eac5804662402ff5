"""What stored values mean: gaps, packing, units, time, coordinates and cell areas."""

"""What stored values mean under the CF conventions: masks, packing, units, time, coordinates and cell areas."""

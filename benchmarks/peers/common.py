"""What the peers share with the generators. It imports little, because a peer is timed with its imports."""

import numpy as np

TV_BAND = (470e6, 854e6)
SERIES_CHUNK = {"lat": 19, "lon": 20}  # with all the steps: 4 MB of the full-size climate archive


def band_areas(lat: np.ndarray) -> np.ndarray:
    """The relative area of each row of cells, north to south, with edges midway between latitudes and at the poles."""
    edges = np.concatenate([[90], (lat[1:] + lat[:-1]) / 2, [-90]])
    return -np.diff(np.sin(np.radians(edges)))

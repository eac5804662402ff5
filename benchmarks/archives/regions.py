"""Polygons like river basins: ragged, of very different sizes, and sharing their borders."""

import json
from pathlib import Path

import numpy as np
import shapely

VERTEX_SPACING = 0.05  # degrees


def basins(path: Path, count: int) -> Path:
    """Writes `count` polygons, named by the property `basin`, that cover a third of the globe."""
    random = np.random.default_rng(count)
    continents = np.array([[-100, 45], [-60, -15], [20, 5], [80, 50], [135, -25]])
    seeds = continents[random.integers(0, len(continents), count)] + random.uniform(-1, 1, (count, 2)) ** 3 * [38, 28]
    land = shapely.union_all([shapely.box(x - 38, y - 28, x + 38, y + 28) for x, y in continents])
    cells = shapely.get_parts(shapely.voronoi_polygons(shapely.multipoints(seeds), extend_to=land, ordered=True))

    def ragged(points: np.ndarray) -> np.ndarray:
        for waves in (0.5, 3, 11):  # each shear moves the plane onto itself, so that no outline crosses itself
            points[:, 0] += 0.4 / waves * np.sin(waves * points[:, 1])
            points[:, 1] += 0.4 / waves * np.sin(waves * points[:, 0])
        return points

    outlines = shapely.transform(shapely.segmentize(shapely.intersection(cells, land), VERTEX_SPACING), ragged)
    features = [
        {"type": "Feature", "properties": {"basin": f"{at:03}"}, "geometry": shapely.geometry.mapping(outline)}
        for at, outline in enumerate(outlines)
    ]
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps({"type": "FeatureCollection", "features": features}))
    return path

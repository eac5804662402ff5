"""The cells that give the value at a point: the nearest, or those around it. A point outside the grid has none."""

import numpy as np

from cubetally.cf.geometry import unit_vectors
from cubetally.cf.grids import Grid, Mesh, Rectilinear
from cubetally.query.shares.matrix import Triplets, joined
from cubetally.query.shares.outlines import cell_rings, wrapped

NEIGHBOURS = 24  # the centres around a point among whose cells it is looked for
MARGIN = 1e-4  # degrees by which a point may lie outside, as bounds are rounded
FARTHEST = 10  # degrees from a point to the nearest of scattered centres
POLAR = 80  # the latitude from which longitude and latitude are too crooked to interpolate in
NEWTON_STEPS = 12


def nearest(grid: Grid, lat: np.ndarray, lon: np.ndarray) -> Triplets:
    """For each point, the cell whose centre is nearest on the sphere."""
    if isinstance(grid, Mesh):
        points, around = _neighbours(grid, lat, lon)
        return around[:, 0], points, np.ones(len(points))
    points = _inside(grid, lat, lon)
    lat, lon = lat[points], lon[points]
    west, east, across = _between(grid.lon, lon, is_lon=True)
    column = np.where(across > 0.5, east, west)
    # The nearest place on the column's meridian lies a little poleward of the point.
    sine, cosine = np.sin(np.radians(lat)), np.cos(np.radians(lat)) * np.cos(np.radians(lon - grid.lon[column]))
    south, north, up = _between(grid.lat, np.degrees(np.arctan2(sine, cosine)), is_lon=False)
    return np.where(up > 0.5, north, south) * len(grid.lon) + column, points, np.ones(len(points))


def bilinear(grid: Grid, lat: np.ndarray, lon: np.ndarray) -> Triplets:
    """For each point, the four centres around it, or three on an unstructured grid. Nothing is extrapolated."""
    if isinstance(grid, Mesh):
        points, around = _neighbours(grid, lat, lon)
        found = _in_quadrilaterals if len(grid.shape) == 2 else _in_triangles
        cells, places, shares = found(grid, around, lat[points], lon[points])
        rim = np.setdiff1d(np.arange(len(points)), places)  # beyond the outermost centres
        return joined([(cells, points[places], shares), (around[rim, 0], points[rim], np.ones(len(rim)))])
    points = _inside(grid, lat, lon)
    south, north, up = _between(grid.lat, lat[points], is_lon=False)
    west, east, across = _between(grid.lon, lon[points], is_lon=True)
    widths = grid.lon_bounds[:, 1] - grid.lon_bounds[:, 0]
    are_apart = (grid.lon[east] - grid.lon[west]) % 360 > 0.75 * (widths[west] + widths[east])
    across = np.where(are_apart, across.round(), across)  # the two ends of a regional grid
    cells = np.stack([row * len(grid.lon) + column for row in (south, north) for column in (west, east)], axis=-1)
    return cells.ravel(), np.repeat(points, 4), _corner_shares(up, across).ravel()


def _corner_shares(down: np.ndarray, across: np.ndarray) -> np.ndarray:
    """Those of the corners (0, 0), (0, 1), (1, 0) and (1, 1) of the unit square, along a new last axis."""
    return np.stack([one * other for one in (1 - down, down) for other in (1 - across, across)], axis=-1)


def _between(centres: np.ndarray, wanted: np.ndarray, is_lon: bool) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The centres below and above each wanted value, and how far it lies from the one to the other, from 0 to 1."""
    known = np.flatnonzero(np.isfinite(centres))
    ordered, first = np.unique(centres[known] % 360 if is_lon else centres[known], return_index=True)
    if is_lon:
        wanted, first = wanted % 360, np.concatenate([first[-1:], first, first[:1]])
        ordered = np.concatenate([ordered[-1:] - 360, ordered, ordered[:1] + 360])
    if not len(wanted):
        return first[:0], first[:0], wanted
    below, fraction = np.divmod(np.interp(wanted, ordered, np.arange(len(ordered))), 1)
    places = below.astype(np.intp)
    return known[first[places]], known[first.take(places + 1, mode="clip")], fraction


def _inside(grid: Rectilinear, lat: np.ndarray, lon: np.ndarray) -> np.ndarray:
    """The points that lie in a cell. A row of cells reaches the pole if there is no room for another before it."""
    low, high = grid.lat_bounds.T
    low, high = np.where(2 * low - high < -90, -90, low), np.where(2 * high - low > 90, 90, high)
    west, east = grid.lon_bounds.T
    along = [_is_covered(west % 360, west % 360 + east - west, lon % 360 + turn) for turn in (-360, 0, 360)]
    return np.flatnonzero(_is_covered(low, high, lat) & (np.any(along, axis=0) | (np.abs(lat) == 90)))


def _is_covered(low: np.ndarray, high: np.ndarray, wanted: np.ndarray) -> np.ndarray:
    order = np.argsort(low)
    reach = np.fmax.accumulate(np.append(-np.inf, high[order]))
    return np.asarray(reach[low[order].searchsorted(wanted + MARGIN, "right")] >= wanted - MARGIN)


def _neighbours(grid: Mesh, lat: np.ndarray, lon: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The points that lie in the grid, and for each of them some cells, from the nearest on."""
    from scipy.spatial import KDTree

    known = np.flatnonzero(np.isfinite(grid.lat + grid.lon))
    if not len(known):
        return known, np.empty((0, 1), np.intp)
    centres = unit_vectors(grid.lat[known], grid.lon[known]).T
    tree, ranks = KDTree(centres, balanced_tree=False), range(1, min(NEIGHBOURS, len(known)) + 1)
    distances, around = tree.query(unit_vectors(lat, lon).T, list(ranks))
    if (outlined := grid.outlined()).has_outlines:
        inside = _is_in_cells(outlined, np.unique(known[around]), lat, lon)
    else:  # scattered points: no farther from the nearest than that is from its own neighbours
        spacing = tree.query(centres[around[:, 0]], list(ranks[:4]))[0][:, -1]
        inside = distances[:, 0] <= np.minimum(spacing, np.radians(FARTHEST)) + np.radians(MARGIN)
    return np.flatnonzero(inside), known[around[inside]]


def _is_in_cells(grid: Mesh, cells: np.ndarray, lat: np.ndarray, lon: np.ndarray) -> np.ndarray:
    import shapely

    inside = np.zeros(len(lat), bool)
    _, lats, lons = grid.whole_cells(cells)
    if len(lats):
        rings = cell_rings(lats, lons, 1e-3)
        tree = shapely.STRtree(shapely.polygons(shapely.linearrings(rings.lon, rings.lat, indices=rings.ring)))
        for turn in np.arange(rings.lon.min() // 360, rings.lon.max() // 360 + 1) * 360:
            inside[tree.query(shapely.points(lon % 360 + turn, lat), "dwithin", MARGIN)[0]] = True
    return inside


def _around_origin(grid: Mesh, cells: np.ndarray, lat: np.ndarray, lon: np.ndarray) -> np.ndarray:
    """Each point's cells as complex numbers, on a map whose origin is the point. `cells` has a row for each point."""
    lat, lon = (each.reshape(-1, *[1] * (cells.ndim - 1)) for each in (lat, lon))
    lats, east = grid.lat[cells], wrapped(grid.lon[cells] - lon)
    plain = east * np.cos(np.radians(lat)) + 1j * (lats - lat)
    polar = (90 - np.sign(lat) * lats) * np.exp(1j * np.radians(east)) - (90 - np.abs(lat))
    is_polar = (np.abs(lat) > POLAR) | (np.abs(east) > 90).any(axis=-1, keepdims=True)
    return np.where(is_polar, polar, plain)


def _in_quadrilaterals(grid: Mesh, around: np.ndarray, lat: np.ndarray, lon: np.ndarray) -> Triplets:
    """Solves for each point's place in the quadrilaterals of centres nearby, and takes the first that holds it."""
    height, width = grid.shape
    row, column = np.divmod(around, width)
    # Round the ends of an axis too, which a global grid needs. On a regional one, those are too long to be taken.
    cells = np.stack([(row + i) % height * width + (column + j) % width for i in (0, 1) for j in (0, 1)], axis=-1)
    a, b, c, d = np.moveaxis(_around_origin(grid, cells, lat, lon), -1, 0)
    down, across = np.full(a.shape, 0.5), np.full(a.shape, 0.5)
    with np.errstate(all="ignore"):
        for _ in range(NEWTON_STEPS):
            along_down, along_across = c - a + across * (a - b - c + d), b - a + down * (a - b - c + d)
            miss, area = a + across * (b - a) + down * along_down, _cross(along_down, along_across)
            down, across = down - _cross(miss, along_across) / area, across - _cross(along_down, miss) / area
        size = np.maximum(np.abs(a - d), np.abs(b - c))
        holds = (np.maximum(np.abs(down - 0.5), np.abs(across - 0.5)) < 0.5 + 1e-7) & (np.abs(miss) < 1e-7 * size)
    wraps = (row == height - 1) | (column == width - 1)
    holds &= ~wraps | (size <= 1.5 * np.max(size, axis=1, initial=0, where=~wraps & ~np.isnan(size), keepdims=True))
    points = np.flatnonzero(holds.any(axis=1))
    chosen = points, holds[points].argmax(axis=1)
    shares = _corner_shares(np.clip(down[chosen], 0, 1), np.clip(across[chosen], 0, 1))
    return cells[chosen].ravel(), np.repeat(points, 4), shares.ravel()


def _cross(one: np.ndarray, other: np.ndarray) -> np.ndarray:
    return np.asarray((one.conj() * other).imag)


def _in_triangles(grid: Mesh, around: np.ndarray, lat: np.ndarray, lon: np.ndarray) -> Triplets:
    """Each point's barycentric coordinates in the Delaunay triangle of centres that holds it."""
    from scipy.spatial import Delaunay, QhullError

    parts = []
    for point, (cells, places) in enumerate(zip(around, _around_origin(grid, around, lat, lon), strict=True)):
        try:
            triangles = Delaunay(np.column_stack([places.real, places.imag]))
        except QhullError:  # too few centres, or all in a line
            continue
        if (found := triangles.find_simplex([0.0, 0.0])) >= 0:
            corners = triangles.simplices[found]
            areas = np.abs(_cross(np.roll(places[corners], -1), np.roll(places[corners], -2)))
            parts.append((cells[corners], np.full(3, point), areas / areas.sum()))
    return joined(parts)

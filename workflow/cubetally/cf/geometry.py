"""The geometry of cells on the sphere: their corners, their bounds along an axis, and their areas.

Angles are in degrees. The corners of a cell lie along the last axis.
"""

from typing import Any

import numpy as np

EARTH_RADIUS = 6_371_000.0  # metres
LOPSIDED = 5  # times as far from the centre as the nearest corner, for the farthest corner of a corrupt cell
OVERSIZED = 3  # times as far as in the median cell
_BLANKS = (0, -1)  # what ocean models write for both coordinates where they compute nothing


def unit_vectors(lats: np.ndarray, lons: np.ndarray) -> np.ndarray:
    """Points on the unit sphere, with x, y and z along a new first axis."""
    lats, lons = np.radians(lats), np.radians(lons)
    radius = np.cos(lats)
    return np.stack([radius * np.cos(lons), radius * np.sin(lons), np.sin(lats)])


def lat_lon(vectors: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The inverse of `unit_vectors`, for vectors of any length."""
    x, y, z = vectors
    return np.degrees(np.arctan2(z, np.hypot(x, y))), np.degrees(np.arctan2(y, x))


def chords(one: np.ndarray, other: np.ndarray) -> np.ndarray:
    """The straight distances between unit vectors."""
    return np.asarray(np.sqrt(((one - other) ** 2).sum(axis=0)))


def is_blank(lats: np.ndarray, lons: np.ndarray) -> np.ndarray:
    """Flags the points that stand for no place."""
    return np.asarray(np.isnan(lats + lons) | ((lats == lons) & np.isin(lats, _BLANKS)))


def corrupt_cells(lat: np.ndarray, lon: np.ndarray, lats: np.ndarray, lons: np.ndarray) -> np.ndarray:
    """Flags the cells that reach far beyond the usual, with corners that do not surround the centre `lat`, `lon`."""
    corners = unit_vectors(lats, lons)
    distances = chords(corners, unit_vectors(lat, lon)[..., None])
    farthest = np.where(is_blank(lat, lon), np.nan, np.fmax.reduce(distances, axis=-1))
    if not (farthest > 0).any():
        return np.zeros(lat.shape, bool)
    # A centre may be one of the corners, as at a pole.
    nearest = np.fmin.reduce(np.where(distances > 1e-4 * farthest[..., None], distances, np.nan), axis=-1)
    width = np.fmax.reduce(chords(corners, corners[..., :1]), axis=-1)
    is_lopsided = (farthest > LOPSIDED * nearest) & (farthest > OVERSIZED * np.median(farthest[farthest > 0]))
    return np.asarray(is_lopsided | (nearest > OVERSIZED * width) & (farthest > np.median(farthest[farthest > 0])))


def from_neighbours(values: np.ndarray, corrupt: np.ndarray) -> np.ndarray:
    """The values, with each corrupt one replaced by the median of the sound ones around it, or else of all."""
    sound = np.where(corrupt | (values <= 0), np.nan, values)
    mended = np.where(corrupt, np.nanmedian(sound) if (sound > 0).any() else np.nan, values)
    if values.ndim < 2:  # a mesh, whose order says nothing of neighbours
        return mended
    for *outer, row, column in np.argwhere(corrupt).tolist():
        box: Any = (*outer, slice(max(row - 1, 0), row + 2), slice(max(column - 1, 0), column + 2))
        around = sound[box]
        if (around > 0).any():
            mended[(*outer, row, column)] = np.median(around[around > 0])
    return mended


def around_cells(nodes: np.ndarray) -> np.ndarray:
    """The four corners of each cell, from nodes that are one more than the cells along the last two axes."""
    return np.stack([nodes[..., :-1, :-1], nodes[..., :-1, 1:], nodes[..., 1:, 1:], nodes[..., 1:, :-1]], axis=-1)


def unrotated(lats: np.ndarray, lons: np.ndarray, pole_lat: float, pole_lon: float) -> tuple[np.ndarray, np.ndarray]:
    """The true latitudes and longitudes of points on a grid whose north pole lies at `pole_lat`, `pole_lon`."""
    x, y, z = unit_vectors(lats, lons)
    sine, cosine = np.sin(np.radians(pole_lat)), np.cos(np.radians(pole_lat))
    x, z = sine * x - cosine * z, cosine * x + sine * z
    lats, lons = lat_lon(np.stack([x, y, z]))
    return lats, (lons + pole_lon) % 360 - 180


def row_bounds(lats: np.ndarray, bounds: np.ndarray | None) -> np.ndarray:
    """Where each row of cells starts and ends, from its bounds or else from the neighbouring centres."""
    return np.clip(bounds_from_centres(lats) if bounds is None else bounds, -90, 90)


def column_bounds(lons: np.ndarray, bounds: np.ndarray | None) -> np.ndarray:
    """The western and eastern end of each column of cells, in the turn of its centre."""
    widths = column_widths(lons, bounds)
    if bounds is None:
        west = lons - 180 if len(lons) == 1 else bounds_from_centres(unwrapped(lons))[:, 0]
    else:
        west = np.where(widths < np.minimum(np.ptp(bounds, axis=1), 360), bounds.max(axis=1), bounds.min(axis=1))
    west = west - 360 * np.round((west + widths / 2 - lons) / 360)
    return np.column_stack([west, west + widths])


def band_heights(lats: np.ndarray, bounds: np.ndarray | None) -> np.ndarray:
    """The area of each row of cells, in m² per degree of longitude."""
    south, north = np.radians(row_bounds(lats, bounds)).T
    return np.abs(2 * np.cos((north + south) / 2) * np.sin((north - south) / 2)) * np.radians(EARTH_RADIUS**2)


def column_widths(lons: np.ndarray, bounds: np.ndarray | None) -> np.ndarray:
    """The width of each column of cells in degrees, from its bounds or else from the neighbouring centres."""
    if bounds is None:
        return np.full(1, 360.0) if len(lons) == 1 else np.ptp(bounds_from_centres(unwrapped(lons)), axis=1)
    west, widths = bounds.min(axis=1), np.minimum(np.ptp(bounds, axis=1), 360)
    # Bounds of 359 and 1 mean the short way round, unless the centre lies on the long way.
    inside = ((lons - west) % 360 > 0) & ((lons - west) % 360 < widths)
    return np.where(inside | (widths > 360 - 1e-4), widths, np.minimum(widths, 360 - widths))


def unwrapped(lons: np.ndarray) -> np.ndarray:
    """Longitudes without the jump of a grid that crosses a seam, whether stored as 350, 0, 10 or as 0, 10, 350."""
    ordered = np.sort(lons[~np.isnan(lons)])
    steps = np.diff(ordered)
    if not len(steps) or steps.max() <= 180:
        stored_steps = np.abs(np.diff(lons))
        return np.unwrap(lons, period=360) if (stored_steps > 180).sum() == 1 and _wraps_once(lons) else lons
    return np.where(lons > ordered[steps.argmax()], lons - 360, lons)


def _wraps_once(lons: np.ndarray) -> bool:
    steps = np.diff(np.unwrap(lons, period=360))
    return bool((steps > 0).all() or (steps < 0).all())


def bounds_from_centres(centres: np.ndarray) -> np.ndarray:
    """Bounds between neighbours, and half a step out at the ends. The centres may be in any order."""
    bounds = np.full((len(centres), 2), np.nan)
    order = np.argsort(centres)[: np.count_nonzero(~np.isnan(centres))]
    if len(order) > 1:
        ordered = centres[order]
        padded = np.concatenate([[2 * ordered[0] - ordered[1]], ordered, [2 * ordered[-1] - ordered[-2]]])
        edges = (padded[:-1] + padded[1:]) / 2
        bounds[order, 0], bounds[order, 1] = edges[:-1], edges[1:]
    return bounds


def polygon_areas(lats: np.ndarray, lons: np.ndarray) -> np.ndarray:
    """The areas in m² of polygons whose vertices lie along the last axis and are joined by great circles.

    Missing vertices at the end are padding.
    """
    lats, lons = np.moveaxis(lats, -1, 0), np.moveaxis(lons, -1, 0)

    def point(index: int) -> np.ndarray:
        return unit_vectors(lats[index], lons[index])

    first, previous = point(0), point(1)
    total = np.zeros(lats.shape[1:])
    for index in range(2, len(lats)):
        current = point(index)
        # Van Oosterom and Strackee's signed solid angle. Differences keep the digits of small cells.
        volume = (first * np.cross(previous - first, current - first, axis=0)).sum(axis=0)
        angle = 2 * np.arctan2(volume, 1 + (first * previous + previous * current + current * first).sum(axis=0))
        total += angle if index == 2 else np.nan_to_num(angle)
        previous = current
    return np.asarray(np.abs(total) * EARTH_RADIUS**2)

"""Areas of cells on a sphere. Angles are in degrees."""

import numpy as np

RADIUS = 6_371_000.0  # metres


def band_heights(lats: np.ndarray, bounds: np.ndarray | None) -> np.ndarray:
    """The area of each row of cells, in m² per degree of longitude."""
    south, north = np.radians(np.clip(_midway(lats) if bounds is None else bounds, -90, 90)).T
    return np.abs(2 * np.cos((north + south) / 2) * np.sin((north - south) / 2)) * np.radians(RADIUS**2)


def column_widths(lons: np.ndarray, bounds: np.ndarray | None) -> np.ndarray:
    if bounds is None:
        return np.full(1, 360.0) if len(lons) == 1 else np.ptp(_midway(_unbroken(lons)), axis=1)
    west, widths = bounds.min(axis=1), np.minimum(np.ptp(bounds, axis=1), 360)
    # Bounds of 359 and 1 mean the short way round, unless the centre lies on the long way.
    inside = ((lons - west) % 360 > 0) & ((lons - west) % 360 < widths)
    return np.where(inside | (widths > 360 - 1e-4), widths, np.minimum(widths, 360 - widths))


def _unbroken(lons: np.ndarray) -> np.ndarray:
    """Without the jump of a grid that crosses a seam, whether stored as 350, 0, 10 or as 0, 10, 350."""
    ordered = np.sort(lons[~np.isnan(lons)])
    steps = np.diff(ordered)
    if not len(steps) or steps.max() <= 180:
        stored_steps = np.abs(np.diff(lons))
        return np.unwrap(lons, period=360) if (stored_steps > 180).sum() == 1 and _wraps_once(lons) else lons
    return np.where(lons > ordered[steps.argmax()], lons - 360, lons)


def _wraps_once(lons: np.ndarray) -> bool:
    steps = np.diff(np.unwrap(lons, period=360))
    return bool((steps > 0).all() or (steps < 0).all())


def _midway(centres: np.ndarray) -> np.ndarray:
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
    """In m², for vertices along the last axis that great circles join. Missing vertices at the end are padding."""
    lats, lons = np.radians(np.moveaxis(lats, -1, 0)), np.radians(np.moveaxis(lons, -1, 0))

    def point(index: int) -> np.ndarray:
        radius = np.cos(lats[index])
        return np.stack([radius * np.cos(lons[index]), radius * np.sin(lons[index]), np.sin(lats[index])])

    first, previous = point(0), point(1)
    total = np.zeros(lats.shape[1:])
    for index in range(2, len(lats)):
        current = point(index)
        # Van Oosterom and Strackee's signed solid angle. Differences keep the digits of small cells.
        volume = (first * np.cross(previous - first, current - first, axis=0)).sum(axis=0)
        angle = 2 * np.arctan2(volume, 1 + (first * previous + previous * current + current * first).sum(axis=0))
        total += angle if index == 2 else np.nan_to_num(angle)
        previous = current
    return np.asarray(np.abs(total) * RADIUS**2)

"""The corners of cells on the sphere: which are corrupt, and where those of a rotated grid lie.

Angles are in degrees. The corners of a cell lie along the last axis.
"""

from typing import Any

import numpy as np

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
    return np.degrees(np.arctan2(z, np.hypot(x, y))), (np.degrees(np.arctan2(y, x)) + pole_lon) % 360 - 180

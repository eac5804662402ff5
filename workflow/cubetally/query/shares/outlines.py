"""Outlines on the sphere, as rings whose edges are straight in longitude and latitude. Angles are in degrees."""

from typing import NamedTuple

import numpy as np

from cubetally.cf.geometry import lat_lon, unit_vectors
from cubetally.statistics.ragged import ranges

POLE = 90 - 1e-5  # which allows for float32 radians


class Rings(NamedTuple):
    """The points of closed rings, end to end. Longitudes never jump, and so may leave any range of 360."""

    lon: np.ndarray
    lat: np.ndarray
    ring: np.ndarray  # of each point: 0, 1, 2 and so on

    @property
    def starts(self) -> np.ndarray:
        """The first point of each ring."""
        return np.flatnonzero(np.diff(self.ring, prepend=-1))


def wrapped(degrees: np.ndarray) -> np.ndarray:
    """A difference of longitudes, the short way round."""
    return np.asarray(degrees - 360 * np.round(degrees / 360))


def closed(points: Rings) -> Rings:
    """Rings of points that are joined the short way round. One that goes round a pole is closed along that pole."""
    starts = points.starts
    ends = np.append(starts[1:], len(points.ring))
    lon, lat, ring = (np.insert(each, ends, each[starts]) for each in points)
    starts, ends = starts + np.arange(len(starts)), ends + np.arange(1, len(ends) + 1)
    turns = np.cumsum(np.round(np.diff(lon, prepend=0) / 360))
    lon = lon - 360 * (turns - turns[starts][ring])
    polar = np.flatnonzero(turns[ends - 1] != turns[starts])
    if not len(polar):
        return Rings(lon, lat, ring)
    first, last, pole = starts[polar], ends[polar] - 1, np.copysign(90, np.add.reduceat(lat, starts)[polar])
    places = np.repeat(last + 1, 3)
    return Rings(
        np.insert(lon, places, np.column_stack([lon[last], lon[first], lon[first]]).ravel()),
        np.insert(lat, places, np.column_stack([pole, pole, lat[first]]).ravel()),
        np.insert(ring, places, np.repeat(polar, 3)),
    )


def edge_pieces(lons: np.ndarray, tolerance: float) -> np.ndarray:
    """How many straight pieces follow each edge of some cells to about `tolerance`, as a share of its length."""
    turning = np.abs(np.radians(wrapped(np.roll(lons, -1, axis=1) - lons)))
    return np.maximum(np.ceil(np.sqrt(turning / (4 * tolerance))), 1).astype(np.intp)


def cell_rings(lats: np.ndarray, lons: np.ndarray, tolerance: float) -> Rings:
    """A ring for each row of corners, which are joined by great circles."""
    lats = np.where(np.abs(lats) >= POLE, np.copysign(90, lats), lats)
    pieces = edge_pieces(lons, tolerance).ravel()
    lat_a, lon_a, lat_b, lon_b = (np.roll(each, shift, axis=1).ravel() for shift in (0, -1) for each in (lats, lons))
    # A pole has every longitude, and an edge reaches it along the meridian of its other end.
    lon_a, lon_b = np.where(np.abs(lat_a) == 90, lon_b, lon_a), np.where(np.abs(lat_b) == 90, lon_a, lon_b)
    over_pole = np.abs(wrapped(lon_b - lon_a)) > 2 * POLE - 1e-4  # up one meridian, and down the opposite one
    pieces = np.where(over_pole, 3, np.where(lon_a == lon_b, 1, pieces))
    edge, step = ranges(np.zeros_like(pieces), pieces + 1)
    lat, lon = np.where(step == 0, lat_a[edge], lat_b[edge]), np.where(step == 0, lon_a[edge], lon_b[edge])
    inner = np.flatnonzero((step > 0) & (step < pieces[edge]))
    own, along = edge[inner], step[inner] / pieces[edge[inner]]
    start, end = unit_vectors(lat_a, lon_a)[:, own], unit_vectors(lat_b, lon_b)[:, own]
    lat[inner], lon[inner] = lat_lon(start + along * (end - start))
    inner, own = inner[over_pole[own]], own[over_pole[own]]
    lat[inner], lon[inner] = (
        np.copysign(90, lat_a[own] + lat_b[own]),
        np.where(step[inner] == 1, lon_a[own], lon_b[own]),
    )
    return closed(Rings(lon, lat, edge // lats.shape[1]))


def cell_boxes(lats: np.ndarray, lons: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """West, south, east and north of a box that holds each cell, with room for the bulge of its edges."""
    lons = lons[:, :1] + wrapped(lons - lons[:, :1])
    west, south, east, north = lons.min(axis=1), lats.min(axis=1), lons.max(axis=1), lats.max(axis=1)
    bulge = np.radians(east - west) * (east - west) / 8
    south, north = np.maximum(south - bulge, -90), np.minimum(north + bulge, 90)
    polar = (east - west > 90) | (np.abs(lats) >= POLE).any(axis=1)
    south, north = np.where(polar & (south < 0), -90, south), np.where(polar & (north > 0), 90, north)
    return np.where(polar, west - 360, west), south, np.where(polar, east + 360, east), north

"""Grids of each kind, polygons, and shares worked out by hand."""

import json

import numpy as np
import xarray as xr

from support.workspace import LATITUDE, LONGITUDE

RADIUS = 6_371_000.0


def smooth(lat, lon):
    lat, lon = np.radians(lat), np.radians(lon)
    return 10 + 3 * np.sin(lat) + 2 * np.cos(lat) * np.cos(lon - 1) + np.cos(lat) ** 2 * np.sin(3 * lon)


def regular(step, west=0.0, field=smooth):
    """A global grid from north to south, without bounds."""
    lat, lon = np.arange(90 - step / 2, -90, -step), np.arange(west + step / 2, west + 360, step)
    values = field(lat[:, None], lon) + np.zeros((len(lat), len(lon)))
    return xr.Dataset({"v": (("lat", "lon"), values)}, {"lat": ("lat", lat, LATITUDE), "lon": ("lon", lon, LONGITUDE)})


def vectors(lat, lon):
    lat, lon = np.radians(np.broadcast_arrays(lat, lon))
    return np.stack([np.cos(lat) * np.cos(lon), np.cos(lat) * np.sin(lon), np.sin(lat)], axis=-1)


def angles(points):
    x, y, z = np.moveaxis(points, -1, 0)
    return np.degrees(np.arctan2(z, np.hypot(x, y))), np.degrees(np.arctan2(y, x))


def mesh(dims, centres, corners, field=smooth):
    (lat, lon), (lats, lons) = angles(centres), angles(corners)
    coords = {"lat": (dims, lat, LATITUDE | {"bounds": "lats"}), "lon": (dims, lon, LONGITUDE | {"bounds": "lons"})}
    bounds = {"lats": ((*dims, "nv"), lats), "lons": ((*dims, "nv"), lons)}
    ds = xr.Dataset({"v": (dims, field(lat, lon)), **bounds}, coords)
    for name in bounds:
        ds[name].encoding["coordinates"] = None
    return ds


def curvilinear(step=6, tilt=37.0, field=smooth):
    """A global grid whose axis is tilted, so that it crosses the date line and has cells around the poles."""
    from scipy.spatial.transform import Rotation

    turn = Rotation.from_euler("yz", [tilt, 11], degrees=True).as_matrix().T
    lat, lon = np.meshgrid(np.arange(-90 + step / 2, 90, step), np.arange(step / 2, 360, step), indexing="ij")
    south, east = np.array([-1, -1, 1, 1]) * step / 2, np.array([-1, 1, 1, -1]) * step / 2
    corners = vectors(lat[..., None] + south, lon[..., None] + east)
    return mesh(("y", "x"), vectors(lat, lon) @ turn, corners @ turn, field)


def triangular(count=600, field=smooth):
    """Triangles that cover the globe, with a corner at each pole."""
    from scipy.spatial import ConvexHull

    nodes = vectors(np.degrees(np.arcsin(np.linspace(-1, 1, count))), np.arange(count) * 137.50776)
    corners = nodes[ConvexHull(nodes).simplices]
    corners = np.where((np.linalg.det(corners) > 0)[:, None, None], corners, corners[:, ::-1])
    return mesh(("cell",), corners.sum(axis=1), corners, field)


def box(south, north, west, east):
    return [[west, south], [east, south], [east, north], [west, north], [west, south]]


def box_area(south, north, west, east):
    return RADIUS**2 * np.radians(east - west) * (np.sin(np.radians(north)) - np.sin(np.radians(south)))


def write_regions(path, **polygons):
    """Each polygon is a list of rings. Gives the grouping by fraction."""
    features = [
        {"type": "Feature", "properties": {"N": name}, "geometry": {"type": "Polygon", "coordinates": rings}}
        for name, rings in polygons.items()
    ]
    path.write_text(json.dumps({"type": "FeatureCollection", "features": features}))
    return {"shapes": str(path), "name": "N", "cells": "fraction"}


def box_shares(ds, south, north, west, east):
    """The share of each cell of a `regular` grid that lies in a box."""
    step = float(ds.lon[1] - ds.lon[0])

    def inside(centres, low, high, scale):
        ends = np.clip([centres - step / 2, centres + step / 2], low, high)
        return np.diff(scale(ends), axis=0)[0] / (scale(centres + step / 2) - scale(centres - step / 2))

    across = sum(inside(ds.lon.values + turn, west, east, np.asarray) for turn in (-360, 0, 360))
    return np.outer(inside(ds.lat.values, south, north, lambda lat: np.sin(np.radians(lat))), across)


def cell_areas(ds):
    step = float(ds.lon[1] - ds.lon[0])
    return box_area(ds.lat.values - step / 2, ds.lat.values + step / 2, 0, step)[:, None] + np.zeros(len(ds.lon))

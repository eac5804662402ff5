"""The areas of a variable's cells: from the file's cell-area variable, or else from its coordinates and bounds.

Computed areas are those on a sphere. Angles are in degrees.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import cache, lru_cache
from typing import Any

import numpy as np

from cubetally.cf.dataset import Dataset, Variable, VariableMeta, read_vertices
from cubetally.cf.groups import GroupView, RawVariable
from cubetally.cf.lookup import horizontal
from cubetally.cf.roles import Roles
from cubetally.cf.units import Conversion, conversion
from cubetally.errors import UserError
from cubetally.expressions.values import Values
from cubetally.io.source import Box

EARTH_RADIUS = 6_371_000.0  # metres
_AREA = VariableMeta("float", "m2")
_USUAL_NAMES = ("areacella", "areacello", "areacellr", "cell_area", "areaCell")
_Measure = Callable[[np.ndarray, np.ndarray | None], np.ndarray]


class Areas:
    """Gives the `weights: area` of each variable of a file.

    Nothing is read until the areas are. Variables on one grid get the same Variable, so that it is computed once.
    """

    def __init__(self, ds: Dataset, view: GroupView, roles: Roles) -> None:
        self._ds, self._view, self._roles = ds, view, roles
        self._given = cache(in_square_metres)
        self._computed = cache(self._from_coordinates)
        self._stored = [
            raw
            for raw in view.variables.values()
            if raw.standard_name == "cell_area" or raw.stored_name in _USUAL_NAMES or raw in roles.areas.values()
        ]

    def __call__(self, name: str) -> Variable:
        """The cell areas of the variable `name`. Raises UserError if the file does not determine them.

        A coordinate, a label or an attachment gets those of the file's main grid.
        """
        raw, variable = self._view.variables.get(name), self._ds.variables.get(name)
        dims = variable.dims if variable else ()
        lat, lon = (self._axis(raw, axis, dims) for axis in ("lat", "lon"))
        grid = {dim for axis in (lat, lon) if axis for dim in axis.dims}
        if raw in self._roles.areas:
            stored = [self._roles.areas[raw]]
        else:
            stored = [each for each in self._stored if each.dims and set(each.dims) <= {*dims, *grid}]
        usable = [self._ds.variables[each.name] for each in stored if each.name in self._ds.variables]
        plain = self._ds.variables.get("area")  # by its name alone it could be a burnt area, which varies in time
        if not usable and plain and plain.stored and plain.dims and set(plain.dims) <= (grid or set(dims)):
            usable = [plain]
        if len(usable) == 1:
            return self._given(usable[0])
        if lat and not lon and not self._is_zonal(lat, dims):
            raise self._refusal("no longitude that is clearly the variable's")
        return self._computed(lat, lon)

    def _is_zonal(self, lat: Variable, dims: tuple[str, ...]) -> bool:
        """Whether `dims` are those of a zonal mean: after latitude, where longitude would be, is at most time."""
        time = self._ds.find("time")
        later = dims[dims.index(lat.name) + 1 :] if lat.name in dims else ()
        return lat.dims == (lat.name,) and set(later) <= set(time.dims if time else ())

    def _axis(self, raw: RawVariable | None, axis: str, dims: tuple[str, ...]) -> Variable | None:
        """A variable's latitude or longitude: the one that its `coordinates` list, or else the one on its `dims`."""
        listed = self._view.listed(raw, "coordinates") if raw else []
        own = [each.name for each in listed if self._roles.axes.get(each) == axis and each.dims]
        return self._ds.variables.get(own[0]) if len(own) == 1 else horizontal(self._ds, axis, dims)

    def _from_coordinates(self, lat: Variable | None, lon: Variable | None) -> Variable:
        if lat is None:
            raise self._refusal("no latitude that is clearly the variable's")
        lat_bounds, lon_bounds = self._bounds(lat), self._bounds(lon) if lon else None
        if lon and lat_bounds and lon_bounds and set(lat.dims) == set(lon.dims):
            count = _vertex_count(lat, lat_bounds)
            if count > 2 and count == _vertex_count(lon, lon_bounds):
                return _polygons(lat, lat_bounds, lon_bounds, count)
        if len(lat.dims) > 1 or (lon and (len(lon.dims) > 1 or set(lat.dims) & set(lon.dims))):
            raise self._refusal(f"no bounds with the corners of the cells at '{lat.name}', which is not a grid's axis")
        if lat.shape in ((), (1,)) and lat_bounds is None:
            raise self._refusal(f"one value of '{lat.name}' without bounds")
        return _rectangles(lat, lat_bounds, lon, lon_bounds)

    def _bounds(self, axis: Variable) -> Variable | None:
        bounds = self._roles.bounds.get(self._view.variables[axis.name])
        found = self._ds.variables.get(bounds.name) if bounds else None
        return found if found and len(found.dims) == len(axis.dims) + 1 else None

    def _refusal(self, reason: str) -> UserError:
        return UserError(
            f"{self._ds.path}: `weights: area` needs the cells' areas, but the file has no cell-area variable, and "
            f"{reason}. Name a variable of areas in `weights`. To take it from another file, give the dataset "
            "`attach: {areacello: {file: PATH}}` and the table `weights: areacello`."
        )


def _vertex_count(axis: Variable, bounds: Variable) -> int:
    return next(size for dim, size in zip(bounds.dims, bounds.shape, strict=True) if dim not in axis.dims)


def _polygons(lat: Variable, lat_bounds: Variable, lon_bounds: Variable, count: int) -> Variable:
    """The areas of cells whose bounds give `count` corners, as on curvilinear grids and meshes."""

    def read(box: Box) -> Values:
        spans = dict(zip(lat.dims, box, strict=True))
        lats, lons = (read_vertices(each.reader, each.dims, count, spans).floats() for each in (lat_bounds, lon_bounds))
        return Values(polygon_areas(lats, lons))

    return Variable("area", lat.dims, lat.shape, _AREA, "other", read)


def _rectangles(
    lat: Variable, lat_bounds: Variable | None, lon: Variable | None, lon_bounds: Variable | None
) -> Variable:
    """The areas of the cells of a latitude-longitude grid. Without a longitude, they are bands around the globe."""

    @cache
    def sides() -> tuple[np.ndarray, np.ndarray]:
        heights = _extents(band_heights, lat, lat_bounds)
        return heights, _extents(column_widths, lon, lon_bounds) if lon else np.array(360.0)

    def read(box: Box) -> Values:
        heights, widths = sides()
        rows: Any = box[: heights.ndim]
        columns: Any = box[heights.ndim :]
        return Values(np.asarray(np.multiply.outer(heights[rows], widths[columns])))

    dims, shape = (lat.dims + lon.dims, lat.shape + lon.shape) if lon else (lat.dims, lat.shape)
    return Variable("area", dims, shape, _AREA, "other", read)


def _extents(measure: _Measure, axis: Variable, bounds: Variable | None) -> np.ndarray:
    centres, ends = _centres_and_ends(axis, bounds)
    return _shared_extents(measure, centres.tobytes(), None if ends is None else ends.tobytes()).reshape(axis.shape)


@lru_cache(maxsize=4)  # file after file has the same grid
def _shared_extents(measure: _Measure, centres: bytes, ends: bytes | None) -> np.ndarray:
    return measure(np.frombuffer(centres), None if ends is None else np.frombuffer(ends).reshape(-1, 2))


def _centres_and_ends(axis: Variable, bounds: Variable | None) -> tuple[np.ndarray, np.ndarray | None]:
    """An axis's values, and each cell's lower and upper bound, or None if it has no usable bounds."""
    centres = axis.read().floats().reshape(-1)
    if bounds is None or not centres.size:
        return centres, None
    count = _vertex_count(axis, bounds)
    spans = {dim: slice(0, size) for dim, size in zip(axis.dims, axis.shape, strict=True)}
    vertices = read_vertices(bounds.reader, bounds.dims, count, spans).floats().reshape(len(centres), count)
    if not (vertices[:, 1:] - vertices[:, :1] != 0).any() or np.isnan(vertices).all():
        return centres, None  # never filled in
    return centres, np.column_stack([vertices.min(axis=1), vertices.max(axis=1)])


def in_square_metres(area: Variable) -> Variable:
    """A variable of areas converted to m². One whose units are not those of an area is returned as it is."""
    change = conversion(area.meta.units or "m2", "m2")
    if area.meta.units in ("sr", "steradian", "rad2", "radian2", "radians^2"):
        change = Conversion(factor=EARTH_RADIUS**2)
    if change is None or change == Conversion():
        return area

    def read(box: Box) -> Values:
        data = np.array(area.read(box).floats())
        change.apply(data)
        return Values(data)

    return replace(area, meta=_AREA, reader=read, stored=None)


def band_heights(lats: np.ndarray, bounds: np.ndarray | None) -> np.ndarray:
    """The area of each row of cells, in m² per degree of longitude."""
    south, north = np.radians(np.clip(_bounds_from_centres(lats) if bounds is None else bounds, -90, 90)).T
    return np.abs(2 * np.cos((north + south) / 2) * np.sin((north - south) / 2)) * np.radians(EARTH_RADIUS**2)


def column_widths(lons: np.ndarray, bounds: np.ndarray | None) -> np.ndarray:
    """The width of each column of cells in degrees, from its bounds or else from the neighbouring centres."""
    if bounds is None:
        return np.full(1, 360.0) if len(lons) == 1 else np.ptp(_bounds_from_centres(_unwrapped(lons)), axis=1)
    west, widths = bounds.min(axis=1), np.minimum(np.ptp(bounds, axis=1), 360)
    # Bounds of 359 and 1 mean the short way round, unless the centre lies on the long way.
    inside = ((lons - west) % 360 > 0) & ((lons - west) % 360 < widths)
    return np.where(inside | (widths > 360 - 1e-4), widths, np.minimum(widths, 360 - widths))


def _unwrapped(lons: np.ndarray) -> np.ndarray:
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


def _bounds_from_centres(centres: np.ndarray) -> np.ndarray:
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
    return np.asarray(np.abs(total) * EARTH_RADIUS**2)

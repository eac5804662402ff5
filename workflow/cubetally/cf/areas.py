"""The area of a variable's cells: from the file's cell areas, its bounds or its axes."""

from collections.abc import Callable
from dataclasses import replace
from functools import cache, lru_cache
from typing import Any

import numpy as np

from cubetally.cf import sphere
from cubetally.cf.dataset import Dataset, Variable, VariableMeta
from cubetally.cf.groups import GroupView, RawVariable
from cubetally.cf.lookup import horizontal
from cubetally.cf.roles import Roles
from cubetally.cf.units import Conversion, conversion
from cubetally.cf.variables import read_vertices
from cubetally.errors import UserError
from cubetally.expressions.values import Values
from cubetally.io.source import Box

_AREA = VariableMeta("float", "m2")
_USUAL_NAMES = ("areacella", "areacello", "areacellr", "cell_area", "areaCell")
_Measure = Callable[[np.ndarray, np.ndarray | None], np.ndarray]


class Areas:
    """Finding an area reads nothing. Variables on one grid get the same field, so that it is computed once."""

    def __init__(self, ds: Dataset, scope: GroupView, roles: Roles) -> None:
        self._ds, self._scope, self._roles = ds, scope, roles
        self._given = cache(in_square_metres)
        self._computed = cache(self._from_coordinates)
        self._stored = [
            variable
            for variable in scope.variables.values()
            if variable.standard_name == "cell_area"
            or variable.stored_name in _USUAL_NAMES
            or variable in roles.areas.values()
        ]

    def __call__(self, name: str) -> Variable:
        """`name` may also be that of a coordinate, a label or an attachment, which get the file's main grid."""
        variable, var = self._scope.variables.get(name), self._ds.variables.get(name)
        dims = var.dims if var else ()
        lat, lon = (self._axis(variable, axis, dims) for axis in ("lat", "lon"))
        grid = {dim for axis in (lat, lon) if axis for dim in axis.dims}
        if variable in self._roles.areas:
            stored = [self._roles.areas[variable]]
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
        """Whether the variable has no dimension where CF puts that of longitude."""
        time = self._ds.find("time")
        later = dims[dims.index(lat.name) + 1 :] if lat.name in dims else ()
        return lat.dims == (lat.name,) and set(later) <= set(time.dims if time else ())

    def _axis(self, variable: RawVariable | None, axis: str, dims: tuple[str, ...]) -> Variable | None:
        listed = self._scope.listed(variable, "coordinates") if variable else []
        own = [each.name for each in listed if self._roles.axes.get(each) == axis and each.dims]
        return self._ds.variables.get(own[0]) if len(own) == 1 else horizontal(self._ds, axis, dims)

    def _from_coordinates(self, lat: Variable | None, lon: Variable | None) -> Variable:
        if lat is None:
            raise self._refusal("no latitude that is clearly the variable's")
        lat_bounds, lon_bounds = self._bounds(lat), self._bounds(lon) if lon else None
        if lon and lat_bounds and lon_bounds and set(lat.dims) == set(lon.dims):
            count = _vertices(lat, lat_bounds)
            if count > 2 and count == _vertices(lon, lon_bounds):
                return _polygons(lat, lat_bounds, lon_bounds, count)
        if len(lat.dims) > 1 or (lon and (len(lon.dims) > 1 or set(lat.dims) & set(lon.dims))):
            raise self._refusal(f"no bounds with the corners of the cells at '{lat.name}', which is not a grid's axis")
        if lat.shape in ((), (1,)) and lat_bounds is None:
            raise self._refusal(f"one value of '{lat.name}' without bounds")
        return _rectangles(lat, lat_bounds, lon, lon_bounds)

    def _bounds(self, axis: Variable) -> Variable | None:
        bounds = self._roles.bounds.get(self._scope.variables[axis.name])
        found = self._ds.variables.get(bounds.name) if bounds else None
        return found if found and len(found.dims) == len(axis.dims) + 1 else None

    def _refusal(self, reason: str) -> UserError:
        return UserError(
            f"{self._ds.path}: `weights: area` needs the cells' areas, but the file has no cell-area variable, and "
            f"{reason}. Name a variable of areas in `weights`. To take it from another file, give the dataset "
            "`attach: {areacello: {file: PATH}}` and the table `weights: areacello`."
        )


def _vertices(axis: Variable, bounds: Variable) -> int:
    return next(size for dim, size in zip(bounds.dims, bounds.shape, strict=True) if dim not in axis.dims)


def _polygons(lat: Variable, lat_bounds: Variable, lon_bounds: Variable, count: int) -> Variable:
    def read(box: Box) -> Values:
        spans = dict(zip(lat.dims, box, strict=True))
        lats, lons = (read_vertices(each.reader, each.dims, count, spans).floats() for each in (lat_bounds, lon_bounds))
        return Values(sphere.polygon_areas(lats, lons))

    return Variable("area", lat.dims, lat.shape, _AREA, "other", read)


def _rectangles(
    lat: Variable, lat_bounds: Variable | None, lon: Variable | None, lon_bounds: Variable | None
) -> Variable:
    """Without a longitude, the cells are bands around the globe."""

    @cache
    def sides() -> tuple[np.ndarray, np.ndarray]:
        heights = _extents(sphere.band_heights, lat, lat_bounds)
        return heights, _extents(sphere.column_widths, lon, lon_bounds) if lon else np.array(360.0)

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
    centres = axis.read().floats().reshape(-1)
    if bounds is None or not centres.size:
        return centres, None
    count = _vertices(axis, bounds)
    spans = {dim: slice(0, size) for dim, size in zip(axis.dims, axis.shape, strict=True)}
    vertices = read_vertices(bounds.reader, bounds.dims, count, spans).floats().reshape(len(centres), count)
    if not (vertices[:, 1:] - vertices[:, :1] != 0).any() or np.isnan(vertices).all():
        return centres, None  # never filled in
    return centres, np.column_stack([vertices.min(axis=1), vertices.max(axis=1)])


def in_square_metres(area: Variable) -> Variable:
    change = conversion(area.meta.units or "m2", "m2")
    if area.meta.units in ("sr", "steradian", "rad2", "radian2", "radians^2"):
        change = Conversion(factor=sphere.RADIUS**2)
    if change is None or change == Conversion():
        return area

    def read(box: Box) -> Values:
        data = np.array(area.read(box).floats())
        change.apply(data)
        return Values(data)

    return replace(area, meta=_AREA, reader=read, stored=None)

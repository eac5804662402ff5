"""The areas of a variable's cells: from the file's cell-area variable, or else from its coordinates and bounds.

Computed areas are those on a sphere. Angles are in degrees.
"""

import threading
from collections.abc import Callable
from dataclasses import replace
from functools import cache, lru_cache
from math import prod
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np

from cubetally.cf.attributes import numbers
from cubetally.cf.dataset import Dataset, Variable, VariableMeta, part_of, read_vertices
from cubetally.cf.doubts import Doubt
from cubetally.cf.geometry import (
    EARTH_RADIUS,
    around_cells,
    band_heights,
    bounds_from_centres,
    column_bounds,
    column_widths,
    corrupt_cells,
    from_neighbours,
    polygon_areas,
    unrotated,
    unwrapped,
)
from cubetally.cf.groups import GroupView, RawVariable
from cubetally.cf.lookup import horizontal
from cubetally.cf.roles import Roles
from cubetally.cf.units import Conversion, conversion
from cubetally.errors import UserError, counted
from cubetally.expressions.values import Values
from cubetally.io.source import Box, whole

_AREA = VariableMeta("float", "m2")
_USUAL_NAMES = ("areacella", "areacello", "areacellr", "cell_area", "areaCell")
_STRIP_CELLS = 250_000  # whose corners are held at a time
_GAP = 4  # times the steps on either side of it, for a step along an axis that is a gap
_ROUNDING = 1e-4  # degrees by which a float32 centre on the edge of its cell may miss it
_Measure = Callable[[np.ndarray, np.ndarray | None], np.ndarray]
_CornerReader = Callable[[Box], tuple[np.ndarray, np.ndarray]]
_OWN_AREAS = "To use other areas, name a variable of them in `weights`."
# With the bounds that were read with each, for alike files share their axes.
_AXES_READ: WeakKeyDictionary[Variable, tuple[Variable | None, tuple[np.ndarray, Any]]] = WeakKeyDictionary()


class Areas:
    """Gives the `weights: area` of each variable of a file.

    Nothing is read until the areas are. Variables on one grid get the same Variable, so that it is computed once.
    """

    def __init__(self, ds: Dataset, view: GroupView, roles: Roles) -> None:
        self._ds, self._view, self._roles = ds, view, roles
        self._given = cache(in_square_metres)
        self._computed = cache(self._from_coordinates)
        self._by_name = cache(self._of_unclear_units)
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
            return self._by_name(plain)
        if len(usable) == 1:
            return self._given(usable[0])
        rotated = self._rotated_axes(dims or tuple(grid))
        if lat and not lon and not rotated and not self._is_zonal(lat, dims):
            raise self._refusal("no longitude that is clearly the variable's")
        return self._computed(lat, lon, rotated)

    def cell_bounds(self, lat: Variable, lon: Variable) -> tuple[np.ndarray | None, np.ndarray | None]:
        """As `Dataset.cell_bounds`. Coordinates that came from elsewhere, such as attached ones, have none."""
        own = self._ds.variables
        if any(axis.name not in own or prod(own[axis.name].shape) != prod(axis.shape) for axis in (lat, lon)):
            return None, None
        lat, lon = own[lat.name], own[lon.name]
        if set(lat.dims).isdisjoint(lon.dims):
            return _centres_and_ends(lat, self._bounds(lat))[1], _centres_and_ends(lon, self._bounds(lon))[1]
        if (corners := self.corners(lat, lon)) is None:
            return None, None
        return corners[0].reshape(prod(lat.shape), -1), corners[1].reshape(prod(lat.shape), -1)

    def corners(self, lat: Variable, lon: Variable) -> tuple[np.ndarray, np.ndarray] | None:
        """The latitudes and longitudes of the corners of the cells at `lat` and `lon`, along a further, last axis.

        None if the file gives none, as on a grid of 1-D axes. A cell with corrupt corners has NaN for all.
        """
        if found := self._corner_reader(lat, lon):
            lats, lons = found[0](whole(lat.shape))
            corrupt = corrupt_cells(lat.read().floats(), lon.read().floats(), lats, lons)[..., None]
            return np.where(corrupt, np.nan, lats), np.where(corrupt, np.nan, lons)
        rotated, pole = self._rotated_axes(lat.dims), self._roles.rotated_pole
        if rotated is None or pole is None:
            return None
        attrs = pole.array.attrs
        position = [*numbers(attrs, "grid_north_pole_latitude"), *numbers(attrs, "grid_north_pole_longitude")]
        if len(position) != 2:
            return None
        rows, columns = (_centres_and_ends(axis, self._bounds(axis)) for axis in rotated)
        rows_ends = bounds_from_centres(rows[0]) if rows[1] is None else rows[1]
        columns_ends = bounds_from_centres(unwrapped(columns[0])) if columns[1] is None else columns[1]
        columns_ends = columns_ends - sum(numbers(attrs, "north_pole_grid_longitude"))
        lats, lons = np.broadcast_arrays(rows_ends[:, None, [0, 0, 1, 1]], columns_ends[None, :, [0, 1, 1, 0]])
        if lat.dims[0] != rotated[0].dims[0]:
            lats, lons = lats.swapaxes(0, 1), lons.swapaxes(0, 1)
        return unrotated(lats, lons, *map(float, position))

    def _of_unclear_units(self, area: Variable) -> Variable:
        """A variable that only its name makes one of areas, with a doubt if its units say otherwise."""
        measured = self._given(area)
        if measured is not area or conversion(area.meta.units or "m2", "m2") is not None:
            return measured
        doubt = Doubt(
            "areas by name",
            area.name,
            f"'{area.name}' is taken for the cells' areas, though its units are '{area.meta.units}'.",
            f"If it is something else, `rename` it. Otherwise set `attributes: {{{area.name}: {{units: m2}}}}`.",
            path=self._ds.path,
        )
        return replace(area, doubts=lambda: [doubt])

    def _rotated_axes(self, dims: tuple[str, ...]) -> tuple[Variable, Variable] | None:
        """The rotated latitude and longitude among these dimensions, if there are both."""
        found = {
            axis: self._ds.variables[raw.name]
            for raw, axis in self._roles.rotated.items()
            if raw.dims[0] in dims and raw.name in self._ds.variables
        }
        return (found["lat"], found["lon"]) if len(found) == 2 and found["lat"].dims != found["lon"].dims else None

    def _corner_reader(self, lat: Variable, lon: Variable) -> tuple[_CornerReader, list[str]] | None:
        """A reader of the corners of the cells in a box, and the variables that hold them. None if there are none."""
        lat_bounds, lon_bounds = self._bounds(lat), self._bounds(lon)
        if lat_bounds and lon_bounds and set(lat.dims) == set(lon.dims):
            count = vertex_count(lat, lat_bounds)
            if count <= 2 or count != vertex_count(lon, lon_bounds):
                return None

            def vertices(bounds: Variable, box: Box) -> np.ndarray:
                return read_vertices(bounds.reader, bounds.dims, count, dict(zip(lat.dims, box, strict=True))).floats()

            names = [lat_bounds.name, lon_bounds.name]
            return lambda box: (vertices(lat_bounds, box), vertices(lon_bounds, box)), names
        lat_nodes, lon_nodes = self._nodes(lat), self._nodes(lon)
        if lat_nodes is None or lon_nodes is None or lat.dims != lon.dims:
            return None

        def around(nodes: Variable, box: Box) -> np.ndarray:
            wider = (*box[:-2], *(slice(span.start, span.stop + 1) for span in box[-2:]))
            return around_cells(nodes.read(wider).floats())

        return lambda box: (around(lat_nodes, box), around(lon_nodes, box)), [lat_nodes.name, lon_nodes.name]

    def _nodes(self, axis: Variable) -> Variable | None:
        """The coordinate of the nodes between the cells, which GEOS and MOM write in place of bounds."""
        if len(axis.dims) < 2:
            return None
        shape = (*axis.shape[:-2], axis.shape[-2] + 1, axis.shape[-1] + 1)
        fitting = [each for each in self._ds.variables.values() if each.shape == shape]
        fitting = [each for each in fitting if each.meta.axis == axis.meta.axis]
        return fitting[0] if len(fitting) == 1 else None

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

    def _from_coordinates(
        self, lat: Variable | None, lon: Variable | None, rotated: tuple[Variable, Variable] | None
    ) -> Variable:
        if lat and lon and (found := self._corner_reader(lat, lon)):
            return _polygons(self._ds, lat, lon, *found)
        if rotated:  # a rotation keeps areas
            lat, lon = rotated
        if lat is None:
            raise self._refusal("no latitude that is clearly the variable's")
        lat_bounds, lon_bounds = self._bounds(lat), self._bounds(lon) if lon else None
        if len(lat.dims) > 1 or (lon and (len(lon.dims) > 1 or set(lat.dims) & set(lon.dims))):
            raise self._refusal(f"no bounds with the corners of the cells at '{lat.name}', which is not a grid's axis")
        if lat.shape in ((), (1,)) and lat_bounds is None:
            raise self._refusal(f"one value of '{lat.name}' without bounds")
        return _rectangles(self._ds.path, lat, lat_bounds, lon, lon_bounds)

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


def vertex_count(axis: Variable, bounds: Variable) -> int:
    """The number of bounds that each cell of a coordinate has."""
    return next(size for dim, size in zip(bounds.dims, bounds.shape, strict=True) if dim not in axis.dims)


def _polygons(ds: Dataset, lat: Variable, lon: Variable, corners: _CornerReader, names: list[str]) -> Variable:
    """The areas of cells with corners, as on curvilinear grids and meshes. `names` are the corners' variables."""
    lock, doubts = threading.Lock(), []

    @cache
    def all_areas() -> np.ndarray:
        areas, corrupt = np.empty(lat.shape), np.empty(lat.shape, bool)
        for box in _strips(lat.shape):
            lats, lons = corners(box)
            spans = dict(zip(lat.dims, box, strict=True))
            at_lat, at_lon = (read_vertices(each.reader, each.dims, 0, spans).floats() for each in (lat, lon))
            areas[box] = polygon_areas(lats, lons)
            corrupt[box] = corrupt_cells(at_lat, at_lon, lats, lons)
        if not corrupt.any():
            return areas
        if _is_land(ds, lat.dims, corrupt):
            return from_neighbours(areas, corrupt)
        first = ", ".join(f"{dim} {at}" for dim, at in zip(lat.dims, np.argwhere(corrupt)[0], strict=True))
        doubts.append(
            Doubt(
                "corrupt corners",
                names[0],
                f"'{names[0]}' and '{names[1]}' put the corners of {counted(int(corrupt.sum()), 'cell')} far from "
                f"the centre, first at {first}. Such cells get the area of their neighbours.",
                _OWN_AREAS,
                path=ds.path,
            )
        )
        return from_neighbours(areas, corrupt)

    def read(box: Box) -> Values:
        with lock:
            return part_of(Values(all_areas()), box)

    return Variable("area", lat.dims, lat.shape, _AREA, "other", read, doubts=lambda: doubts)


def _is_land(ds: Dataset, dims: tuple[str, ...], cells: np.ndarray) -> bool:
    """Whether the first field of each variable has values, but none in these cells. Ocean grids tear over land."""
    spans = dict(zip(dims, whole(cells.shape), strict=True))
    on_grid = [each for each in ds.variables.values() if each.role == "data" and set(dims) <= set(each.dims)]
    fields = (read_vertices(each.reader, each.dims, 1, spans) for each in on_grid if 0 not in each.shape)
    gaps = (field.missing().reshape(cells.shape) for field in fields)
    return bool(on_grid) and all(missing[cells].all() and not missing.all() for missing in gaps)


def _strips(shape: tuple[int, ...]) -> list[Box]:
    """Boxes that cut an array along its first axis, so that each one's corners fit in memory."""
    if not shape:
        return [()]
    step, rest = max(1, _STRIP_CELLS // max(1, prod(shape[1:]))), [slice(0, size) for size in shape[1:]]
    return [(slice(start, min(start + step, shape[0])), *rest) for start in range(0, shape[0], step)]


def _rectangles(
    path: str, lat: Variable, lat_bounds: Variable | None, lon: Variable | None, lon_bounds: Variable | None
) -> Variable:
    """The areas of the cells of a latitude-longitude grid. Without a longitude, they are bands around the globe."""
    doubts = []

    def extents(measure: _Measure, axis: Variable, bounds: Variable | None) -> np.ndarray:
        centres, ends = _centres_and_ends(axis, bounds)
        found, mended = _shared_extents(measure, centres.tobytes(), None if ends is None else ends.tobytes())
        if mended:
            doubts.append(_axis_doubt(axis, None if ends is None else bounds, mended).in_file(path))
        return found.reshape(axis.shape)

    @cache
    def sides() -> tuple[np.ndarray, np.ndarray]:
        heights = extents(band_heights, lat, lat_bounds)
        return heights, extents(column_widths, lon, lon_bounds) if lon else np.array(360.0)

    def read(box: Box) -> Values:
        heights, widths = sides()
        rows: Any = box[: heights.ndim]
        columns: Any = box[heights.ndim :]
        return Values(np.asarray(np.multiply.outer(heights[rows], widths[columns])))

    dims, shape = (lat.dims + lon.dims, lat.shape + lon.shape) if lon else (lat.dims, lat.shape)
    return Variable("area", dims, shape, _AREA, "other", read, doubts=lambda: doubts)


def _axis_doubt(axis: Variable, bounds: Variable | None, cells: int) -> Doubt:
    if bounds is None:
        assumption = f"'{axis.name}' has a gap and no bounds. The cells beside the gap are taken not to reach into it."
        return Doubt("gap in an axis", axis.name, assumption, _OWN_AREAS)
    return Doubt(
        "corrupt bounds",
        bounds.name,
        f"'{bounds.name}' does not fit {counted(cells, 'value')} of '{axis.name}'. Those cells end midway to their "
        "neighbours.",
        f"To drop the bounds, set `attributes: {{{axis.name}: {{bounds: false}}}}`.",
    )


@lru_cache(maxsize=4)  # file after file has the same grid
def _shared_extents(measure: _Measure, stored_centres: bytes, stored_ends: bytes | None) -> tuple[np.ndarray, int]:
    """The measure of each cell along an axis, and the number of cells whose ends had to be mended."""
    centres = np.frombuffer(stored_centres)
    ends = None if stored_ends is None else np.frombuffer(stored_ends).reshape(-1, 2)
    if len(centres) < (3 if ends is None else 2):
        return measure(centres, ends), 0
    is_lon = measure is column_widths
    line = unwrapped(centres) if is_lon else centres
    midway = bounds_from_centres(line)
    if ends is None:
        mended = _short_of_gaps(line, midway)
        wrong = (np.abs(mended - midway) > 0).any(axis=1)
    else:
        mended, widths = midway, column_widths(centres, ends) if is_lon else np.ptp(ends, axis=1)
        offsets = (ends - centres[:, None] + 180) % 360 - 180
        room = np.ptp(midway, axis=1)
        wrong = (widths > _GAP * room) | (np.abs(offsets).min(axis=1) > widths + room)
        wrong &= len(centres) > 2  # two cells may well be unequal
        middles = (column_bounds(centres, ends) if is_lon else ends).mean(axis=1)
        is_displaced = (np.abs(centres - middles) > widths / 2 + _ROUNDING).mean() > 0.5
        wrong = (room > 0) & (wrong | is_displaced)
    found = measure(centres, ends)
    return np.where(wrong, measure(line, mended), found) if wrong.any() else found, int(wrong.sum())


def _short_of_gaps(centres: np.ndarray, midway: np.ndarray) -> np.ndarray:
    """The bounds `midway`, where a cell beside a gap reaches as far towards it as it does the other way."""
    order = np.argsort(centres)
    steps, bounds = np.diff(centres[order]), midway.copy()
    for at in np.flatnonzero(steps[1:-1] > _GAP * np.maximum(steps[:-2], steps[2:])) + 1:
        bounds[order[at], 1] = centres[order[at]] + steps[at - 1] / 2
        bounds[order[at + 1], 0] = centres[order[at + 1]] - steps[at + 1] / 2
    return bounds


def _centres_and_ends(axis: Variable, bounds: Variable | None) -> tuple[np.ndarray, np.ndarray | None]:
    """An axis's values, and each cell's lower and upper bound, or None if it has no usable bounds."""
    if (known := _AXES_READ.get(axis)) is None or known[0] is not bounds:
        _AXES_READ[axis] = known = bounds, _read_centres_and_ends(axis, bounds)
    return known[1]


def _read_centres_and_ends(axis: Variable, bounds: Variable | None) -> tuple[np.ndarray, np.ndarray | None]:
    centres = axis.read().floats().reshape(-1)
    if bounds is None or not centres.size:
        return centres, None
    count = vertex_count(axis, bounds)
    spans = dict(zip(axis.dims, whole(axis.shape), strict=True))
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

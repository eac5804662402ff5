"""Reads the points and the grids that cells are shared among."""

from contextlib import suppress
from dataclasses import dataclass, replace
from functools import lru_cache
from math import ceil

import numpy as np

from cubetally.cf.dataset import VariableMeta
from cubetally.cf.grids import Rectilinear, grid_of
from cubetally.config.specs import Points, Reading, Regridding
from cubetally.dataset.sheets import Sheet, read_rows
from cubetally.errors import BadFile, UserError
from cubetally.query.attachments.paths import file_version

HEADERS = (("lat", "lon"), ("latitude", "longitude"), ("lat", "long"), ("lat", "lng"))
LAT, LON = VariableMeta("float", "degrees_north", axis="lat"), VariableMeta("float", "degrees_east", axis="lon")


@dataclass(frozen=True, eq=False)
class Stations:
    """Named points, in the order of their names."""

    names: np.ndarray
    lat: np.ndarray
    lon: np.ndarray


def load_points(spec: Points) -> Stations:
    """The points of a sheet, read again only if it has changed."""
    return _load_points(spec.path, spec.name_column, file_version(spec.path))


@lru_cache(maxsize=8)
def _load_points(path: str, name_column: str, _version: object) -> Stations:
    sheet, (lat_column, lon_column) = _sheet(path, name_column)
    places: dict[str, tuple[float, float]] = {}
    columns = sheet.texts(name_column), sheet.numbers(lat_column), sheet.numbers(lon_column)
    for line, name, lat, lon in zip(sheet.lines, *columns, strict=True):
        place = f"{path}, line {line}"
        if not name or lat is None or lon is None:
            raise UserError(f"{place}: a point needs its '{name_column}', '{lat_column}' and '{lon_column}'.")
        if abs(lat) > 90 or abs(lon) > 360:
            raise UserError(f"{place}: {lat}, {lon} is not a latitude and a longitude in degrees. Are they swapped?")
        if places.setdefault(name, (lat, lon)) != (lat, lon):
            raise UserError(f"{place}: an earlier '{name}' lies elsewhere. Give each point a name of its own.")
    names = sorted(places)
    lats, lons = np.array([places[name] for name in names], np.float64).T
    return Stations(np.array(names), lats, lons)


def _sheet(path: str, name_column: str) -> tuple[Sheet, tuple[str, str]]:
    """The sheet, and the headers of its latitude and longitude."""
    try:
        return read_rows(path, [name_column, *HEADERS[0]]), HEADERS[0]
    except UserError:
        for headers in HEADERS[1:]:
            with suppress(UserError):
                return read_rows(path, [name_column, *headers]), headers
        raise


@dataclass(frozen=True, eq=False)
class TargetGrid:
    """The grid to regrid to, with both axes ascending, and what its latitude and longitude are like."""

    grid: Rectilinear
    metas: tuple[VariableMeta, VariableMeta] = (LAT, LON)


def load_target(spec: Regridding, place: str) -> TargetGrid:
    """The grid of a step, or of a file, which is read again only if it has changed."""
    if spec.step:
        return _of_step(spec.step)
    try:
        return _of_file(spec.path, file_version(spec.path))
    except (BadFile, UserError) as error:  # not a BadFile any more, or `on_bad_file: skip` would drop the data
        raise UserError(f"{place}: {error}") from None


@lru_cache(maxsize=8)
def _of_step(step: float) -> TargetGrid:
    """The last row and column are cut short if the step does not divide the globe."""

    def cells(start: int, end: int) -> tuple[np.ndarray, np.ndarray]:
        edges = np.minimum(start + step * np.arange(ceil((end - start) / step - 1e-6) + 1), end)
        edges[-1] = end
        return np.round((edges[:-1] + edges[1:]) / 2, 10), np.round(np.column_stack([edges[:-1], edges[1:]]), 10)

    (lat, lat_bounds), (lon, lon_bounds) = cells(-90, 90), cells(0, 360)
    return TargetGrid(Rectilinear(lat, lon, lat_bounds, lon_bounds))


@lru_cache(maxsize=8)
def _of_file(path: str, _version: object) -> TargetGrid:
    from cubetally.cf.opening import decode_source
    from cubetally.io.opening import open_source

    with open_source(path) as source:
        ds = decode_source(source, Reading())
        lat, lon = ds.find("lat"), ds.find("lon")
        if lat is None or lon is None:
            raise UserError(f"{path} has no latitude and longitude to regrid to.")
        grid, _ = grid_of(ds, lat, lon)
    if not isinstance(grid, Rectilinear) or not grid.has_outlines:
        raise UserError(
            f"in {path}, '{lat.name}' and '{lon.name}' are not the axes of a grid, so nothing can be regridded to "
            "them. Give a step in degrees instead, and regrid both datasets to that."
        )
    rows, columns = _ascending(grid.lat, grid.lat), _ascending(grid.lon, np.round(grid.lon, 4) % 360)
    return TargetGrid(
        Rectilinear(grid.lat[rows], grid.lon[columns], grid.lat_bounds[rows], grid.lon_bounds[columns]),
        (replace(LAT, is_float32=lat.meta.is_float32), replace(LON, is_float32=lon.meta.is_float32)),
    )


def _ascending(centres: np.ndarray, places: np.ndarray) -> np.ndarray:
    """The positions along an axis, in order, with only the first of those at one place, such as 0° and 360°."""
    first = np.unique(places, return_index=True)[1]
    first = first[np.isfinite(centres[first])]
    return np.asarray(first[np.argsort(centres[first])])

"""Reads the polygons of named regions from shapefiles and GeoPackages, and takes them out of any projection."""

import os
import re
import warnings
from pathlib import Path
from typing import Any

import numpy as np

from cubetally.errors import UserError, listing, unknown
from cubetally.query.shares.outlines import POLE, Rings, closed
from cubetally.system.extras import import_extra

Polygon = list[np.ndarray]  # the outline and then the holes, each as rows of longitude and latitude

SUFFIXES = (".shp", ".gpkg", ".zip")
SIDE_FILES = (".dbf", ".shx", ".prj", ".cpg")
LONGEST_EDGE = 5000.0  # metres over which an edge that is straight on a map is as straight in degrees
MOST_PIECES = 10_000  # of an edge across a whole polygon


def is_vector_file(path: str) -> bool:
    """Whether the file is one for this module, and not GeoJSON."""
    return path.lower().endswith(SUFFIXES)


def side_files(path: str) -> list[str]:
    """The files beside a shapefile that hold its names, its index, its projection and its encoding."""
    stem, suffix = os.path.splitext(path)
    names = [stem + case(each) for each in SIDE_FILES for case in (str.lower, str.upper)]
    return list(filter(os.path.exists, names)) if suffix.lower() == ".shp" else []


def read_vector_file(path: str, name_property: str) -> tuple[dict[str, list[Polygon]], list[str]]:
    """The polygons of each region, and any warnings. Features of one name are one region."""
    import shapely

    crs, geometries, names = _features(path, name_property)
    regions: dict[str, list[Polygon]] = {}
    for number, (geometry, name) in enumerate(zip(shapely.from_wkb(geometries, "fix"), names, strict=True), 1):
        if not (polygons := polygons_of(geometry)):
            continue
        if name is None or name == "" or name != name:
            raise UserError(
                f"{path}, feature {number}: its '{name_property}' is empty. Give it a value, or name another property."
            )
        is_whole = isinstance(name, float) and name.is_integer()  # a shapefile may hold codes as reals
        regions.setdefault(str(int(name) if is_whole else name), []).extend(polygons)
    if not regions:
        raise UserError(f"{path}: `shapes` needs features whose geometry is a polygon, and it has none.")
    if crs:
        return in_degrees(regions, crs, path), []
    problem, remedy = f"{path} does not say what its projection is", "Put its .prj file beside it."
    if not all(is_in_degrees(polygon) for polygons in regions.values() for polygon in polygons):
        raise UserError(f"{problem}, and its coordinates are not degrees. {remedy}")
    return regions, [f"{problem}, so its coordinates are taken for longitude and latitude. {remedy}"]


def _features(path: str, name_property: str) -> tuple[str | None, np.ndarray, list[Any]]:
    """The projection, and each feature's geometry as WKB and its name."""
    pyogrio = import_extra("pyogrio", "shapes", f"Reading {path}")
    local = Path(path).absolute()
    try:
        local.open("rb").close()
    except OSError as error:
        raise UserError(f"{path}: cannot read the `shapes` file: {error.strerror}.") from None
    try:
        with warnings.catch_warnings(action="ignore"):  # of measures, which are dropped, and of windings
            layers = [name for name, kind in pyogrio.list_layers(local) if kind and not re.search("Point|Line", kind)]
            fields = {layer: pyogrio.read_info(local, layer=layer)["fields"].tolist() for layer in layers}
            layer = _layer_with(path, name_property, fields)
            meta, _, geometries, (names,) = pyogrio.raw.read(local, layer, columns=[name_property], force_2d=True)
    except (pyogrio.errors.DataSourceError, pyogrio.errors.DataLayerError, UnicodeError) as error:
        raise UserError(f"{path}: cannot read the `shapes` file: {error}") from None
    return meta["crs"], geometries, names.tolist()


def _layer_with(path: str, name_property: str, fields: dict[str, list[str]]) -> str:
    if not fields:
        raise UserError(f"{path}: `shapes` needs features whose geometry is a polygon, and it has none.")
    layers = [layer for layer, own in fields.items() if name_property in own]
    if not layers:
        known = [name for own in fields.values() for name in own]
        hint = "" if known else " A shapefile keeps its properties in the .dbf file beside it."
        raise UserError(f"{path}: {unknown('property', name_property, known)}{hint}")
    if len(layers) > 1:
        raise UserError(
            f"{path}: the layers {listing(layers)} all have '{name_property}'. Save one by itself, with "
            "`ogr2ogr regions.gpkg FILE LAYER`."
        )
    return layers[0]


def polygons_of(geometry: Any) -> list[Polygon]:
    """The polygons in a Shapely geometry. Points and lines are passed over."""
    import shapely

    if hasattr(geometry, "geoms"):
        return [polygon for part in geometry.geoms for polygon in polygons_of(part)]
    rings = shapely.get_rings(geometry)
    return [[shapely.get_coordinates(ring) for ring in rings]] if len(rings) else []


def is_in_degrees(polygon: Polygon) -> bool:
    """Whether the coordinates could be longitude and latitude."""
    return all((np.abs(ring) <= (720, 90.001)).all() for ring in polygon)


def in_degrees(regions: dict[str, list[Polygon]], crs: str, path: str) -> dict[str, list[Polygon]]:
    """The regions in longitude and latitude, from coordinates in the system `crs`."""
    pyproj = import_extra("pyproj", "shapes", f"Reading {path}")
    try:
        system = pyproj.CRS(crs)
        transform = pyproj.Transformer.from_crs(system, "EPSG:4326", always_xy=True).transform
    except pyproj.exceptions.ProjError as error:
        raise UserError(f"{path}: cannot turn its coordinates into longitude and latitude: {error}") from None

    def moved(points: np.ndarray) -> np.ndarray:
        degrees = np.column_stack(transform(points[:, 0], points[:, 1]))
        if not is_in_degrees([degrees]):
            raise UserError(f"{path}: some coordinates are no place on Earth in {system.name}. Check its projection.")
        return degrees

    def in_same_turn(ring: np.ndarray) -> np.ndarray:
        degrees = moved(ring)
        degrees[:, 0] -= 360 * np.round((degrees[:, 0] - ring[:, 0] * np.degrees(unit)) / 360)
        return degrees

    unit = system.axis_info[0].unit_conversion_factor  # in radians, or in metres
    if system.is_geographic:
        return {name: [list(map(in_same_turn, each)) for each in polygons] for name, polygons in regions.items()}
    return {
        name: [piece for each in polygons for piece in _unprojected(each, moved, LONGEST_EDGE / unit)]
        for name, polygons in regions.items()
    }


def _unprojected(polygon: Polygon, moved: Any, longest: float) -> list[Polygon]:
    """A polygon on a map may hold a pole or cross the date line, so it may come to several."""
    import shapely

    def inside(ring: np.ndarray) -> Any:
        step = max(longest, float(np.ptp(ring, axis=0).max()) / MOST_PIECES)
        lon, lat = moved(shapely.get_coordinates(shapely.segmentize(shapely.LinearRing(ring), step))).T
        if (at_pole := np.abs(lat) >= POLE).any() and not at_pole.all():  # reached and left along meridians
            places = np.repeat(np.arange(len(lat)), 1 + at_pole)
            lon = lon[(places + np.where(np.diff(places, prepend=-1), -1, 1) * at_pole[places]) % (len(lat) - 1)]
            lat = lat[places]
        lon, lat, _ = closed(Rings(lon, lat, np.zeros(len(lon), np.intp)))
        shape = shapely.make_valid(
            shapely.Polygon(np.column_stack([lon, lat])), method="structure", keep_collapsed=False
        )
        turns = np.arange((lon.min() + 180) // 360, (lon.max() + 180) // 360 + 1) * 360
        copies = [shapely.transform(shape, lambda xy, turn=turn: xy - np.array([turn, 0])) for turn in turns]
        return shapely.intersection(shapely.union_all(copies), shapely.box(-180, -90, 180, 90))

    outline, *holes = map(inside, polygon)
    return polygons_of(shapely.difference(outline, shapely.union_all(holes)) if holes else outline)

"""Reads the polygons of named regions from a GeoJSON file."""

import json
import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

from cubetally.errors import UserError, unknown
from cubetally.query.places.vector_files import Polygon, in_degrees, is_in_degrees

_CONVERT = "Convert it with `ogr2ogr -t_srs EPSG:4326 regions.geojson FILE`."


def read_polygons(path: str, name_property: str) -> dict[str, list[Polygon]]:
    """The polygons of each region. Features of one name are one region; points and lines are passed over."""
    regions: dict[str, list[Polygon]] = {}
    features, crs = _features(path)
    for number, feature in enumerate(features, 1):
        place = f"{path}, feature {number}"
        try:
            polygons = list(_polygons(feature.get("geometry")))
            properties = {"id": feature.get("id")} if "id" in feature else {}
            properties.update(feature.get("properties") or {})
        except (AttributeError, IndexError, KeyError, TypeError, ValueError, OverflowError, RecursionError):
            raise UserError(f"{place}: not a GeoJSON feature whose rings list [longitude, latitude] pairs.") from None
        if not polygons:
            continue
        if crs is None and not all(map(is_in_degrees, polygons)):
            raise UserError(f"{place}: the coordinates are not [longitude, latitude] in degrees. {_CONVERT}")
        if name_property not in properties:
            raise UserError(f"{place}: {unknown('property', name_property, properties)}")
        name = properties[name_property]
        if name is None or name == "":
            raise UserError(f"{place}: its '{name_property}' is empty. Give it a value, or name another property.")
        regions.setdefault(str(name), []).extend(polygons)
    if not regions:
        raise UserError(
            f"{path}: `shapes` needs features whose geometry is a Polygon or MultiPolygon, and it has none."
        )
    return regions if crs is None else in_degrees(regions, crs, path)


def _features(path: str) -> tuple[list[Any], str | None]:
    """The features, and their projection if they have one."""
    try:
        content = Path(path).read_bytes()
    except OSError as error:
        raise UserError(f"{path}: cannot read the `shapes` file: {error.strerror}.") from None
    try:
        document = _parsed(content)
    except (ValueError, RecursionError) as error:
        raise UserError(
            f"{path}: `shapes` must be .shp, .gpkg or GeoJSON, and this is not JSON ({error}). {_CONVERT}"
        ) from None
    if isinstance(document, dict) and document.get("type") == "Feature":
        return [document], _projection(document)
    if not isinstance(document, dict) or not isinstance(document.get("features"), list):
        raise UserError(f"{path}: `shapes` must be a GeoJSON FeatureCollection or Feature. {_CONVERT}")
    return list(document["features"]), _projection(document)


def _parsed(content: bytes) -> Any:
    """orjson is twice as fast, but takes only strict JSON in plain UTF-8."""
    import orjson

    with suppress(orjson.JSONDecodeError):
        return orjson.loads(content)
    try:
        return json.loads(content)
    except UnicodeDecodeError:
        return json.loads(content.decode("latin-1"))


def _projection(document: dict[str, Any]) -> str | None:
    """What the `crs` member names, which GDAL and QGIS still write. None for longitude and latitude."""
    try:
        name = str(document["crs"]["properties"]["name"])
    except (KeyError, TypeError):
        return None
    return None if re.search(r"(CRS:?84|\b4326|\b4269|\b4258)$", name) else name


def _polygons(geometry: Any) -> Iterator[Polygon]:
    kind = geometry["type"] if geometry else None
    if kind == "GeometryCollection":
        for member in geometry["geometries"]:
            yield from _polygons(member)
    elif kind in ("Polygon", "MultiPolygon"):
        for rings in [geometry["coordinates"]] if kind == "Polygon" else geometry["coordinates"]:
            if rings and rings[0]:
                yield [_ring(ring) for ring in rings]


def _ring(positions: Any) -> np.ndarray:
    ring = np.array([position[:2] for position in positions], np.float64)
    if ring.shape != (len(ring), 2) or len(ring) < 3:
        raise ValueError("not a ring")
    return ring

"""Which regions hold each cell's centre."""

import json
import os
import threading
from collections.abc import Iterator
from functools import lru_cache
from hashlib import blake2b
from pathlib import Path
from typing import Any

import numpy as np

from cubetally.config.specs import Shapes
from cubetally.errors import UserError, unknown
from cubetally.query.selection import turned, turns

Polygon = list[np.ndarray]  # the outline and then the holes, each as rows of longitude and latitude

_CONVERT = "Convert it with `ogr2ogr -t_srs EPSG:4326 regions.geojson FILE`."


def read_polygons(path: str, name_property: str) -> dict[str, list[Polygon]]:
    """Features of one name are one region. Points and lines hold nothing, and are passed over."""
    regions: dict[str, list[Polygon]] = {}
    for number, feature in enumerate(_features(path), 1):
        place = f"{path}, feature {number}"
        try:
            polygons = list(_polygons(feature.get("geometry")))
            properties = {"id": feature.get("id")} if "id" in feature else {}
            properties.update(feature.get("properties") or {})
        except (AttributeError, IndexError, KeyError, TypeError, ValueError, OverflowError, RecursionError):
            raise UserError(f"{place}: not a GeoJSON feature whose rings list [longitude, latitude] pairs.") from None
        if not polygons:
            continue
        if not all((np.abs(ring) <= (720, 90.001)).all() for polygon in polygons for ring in polygon):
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
    return regions


def _features(path: str) -> list[Any]:
    try:
        content = Path(path).read_bytes()
    except OSError as error:
        raise UserError(f"{path}: cannot read the `shapes` file: {error.strerror}.") from None
    try:
        try:
            document = json.loads(content)
        except UnicodeDecodeError:
            document = json.loads(content.decode("latin-1"))
    except (ValueError, RecursionError) as error:
        raise UserError(f"{path}: `shapes` must be GeoJSON, and this is not JSON ({error}). {_CONVERT}") from None
    if isinstance(document, dict) and document.get("type") == "Feature":
        return [document]
    if not isinstance(document, dict) or not isinstance(document.get("features"), list):
        raise UserError(f"{path}: `shapes` must be a GeoJSON FeatureCollection or Feature. {_CONVERT}")
    return list(document["features"])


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


_MOST_KEPT_BYTES = 64 * 2**20


class Regions:
    def __init__(self, polygons: dict[str, list[Polygon]]) -> None:
        self.names = sorted(polygons)
        self._polygons = [polygons[name] for name in self.names]
        self._answers: dict[bytes, tuple[np.ndarray, np.ndarray]] = {}  # most archives have one grid
        self._lock = threading.Lock()

    def holds(self, lat: np.ndarray, lon: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """A code for each cell of the broadcast arrays, and for each code a row that flags its regions.

        Outlines are inside, and longitudes compare modulo 360. Callers never write to the result.
        """
        key = blake2b(repr((lat.shape, lon.shape)).encode() + lat.tobytes() + lon.tobytes()).digest()
        answer = self._answers.get(key)
        if answer is None:
            answer = self._locate(lat, lon)
            with self._lock:
                if sum(array.nbytes for kept in self._answers.values() for array in kept) > _MOST_KEPT_BYTES:
                    self._answers.clear()
                self._answers[key] = answer
        return answer

    def _locate(self, lat: np.ndarray, lon: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        points = _Points(lat, lon)
        codes = np.zeros(points.order.size, np.intp)
        patterns: list[tuple[int, ...]] = [()]
        for region, polygons in enumerate(self._polygons):
            inside = np.concatenate([points.within(polygon) for polygon in polygons])
            before, places = np.unique(codes[inside], return_inverse=True)
            codes[inside] = len(patterns) + places
            patterns += [(*patterns[code], region) for code in before.tolist()]
        members = np.zeros((len(patterns), len(self.names)), bool)
        for code, pattern in enumerate(patterns):
            members[code, list(pattern)] = True
        return codes.reshape(points.shape), members


class _Points:
    """Cell centres in order of latitude, so that a polygon meets only those in its band."""

    def __init__(self, lat: np.ndarray, lon: np.ndarray) -> None:
        self._narrow = [_is_float32(lon), _is_float32(lat)]
        lats, lons = np.broadcast_arrays(lat, lon)
        self.shape = lats.shape
        self.order = np.argsort(lats, axis=None, kind="stable")
        self._lats, self._lons = lats.ravel()[self.order], lons.ravel()[self.order]
        self._lon_range = np.array(
            [np.fmin.reduce(lon, None, initial=np.nan), np.fmax.reduce(lon, None, initial=np.nan)]
        )

    def within(self, polygon: Polygon) -> np.ndarray:
        """Places in the flattened grid. Some may come twice."""
        found = [np.empty(0, np.intp)]
        for count in turns(self._lon_range, polygon[0][:, 0].min(), polygon[0][:, 0].max()):
            outline = self._moved(polygon[0], count)
            (west, south), (east, north) = outline.min(axis=0), outline.max(axis=0)
            start, stop = self._lats.searchsorted(south, "left"), self._lats.searchsorted(north, "right")
            near = start + np.flatnonzero((self._lons[start:stop] >= west) & (self._lons[start:stop] <= east))
            if len(near):
                import shapely

                shape = shapely.Polygon(outline, [self._moved(hole, count) for hole in polygon[1:]])
                shapely.prepare(shape)
                found.append(self.order[near[shapely.intersects_xy(shape, self._lons[near], self._lats[near])]])
        return np.concatenate(found)

    def _moved(self, ring: np.ndarray, count: int) -> np.ndarray:
        """By whole turns, and rounded like the centres: a float32 0.1 lies on an outline at 0.1."""
        moved = np.column_stack([turned(ring[:, 0], count), ring[:, 1]])
        return np.where(self._narrow, moved.astype(np.float32), moved)


def _is_float32(degrees: np.ndarray) -> bool:
    with np.errstate(over="ignore"):
        return np.array_equal(degrees, degrees.astype(np.float32), equal_nan=True)


def load_shapes(spec: Shapes) -> Regions:
    try:
        status = os.stat(spec.path)
    except OSError:
        return _load(spec, ())  # which says what is wrong
    return _load(spec, (status.st_ino, status.st_size, status.st_mtime_ns))


@lru_cache(maxsize=8)
def _load(spec: Shapes, _version: tuple[int, ...]) -> Regions:
    return Regions(read_polygons(spec.path, spec.name_property))

"""The named regions of a file, and the cells whose centres lie in each."""

import os
import threading
from collections.abc import Sequence
from functools import cached_property, lru_cache
from hashlib import blake2b
from typing import Any

import numpy as np

from cubetally.config.specs import Shapes
from cubetally.query.comparison import turned, turns
from cubetally.query.places.geojson import read_polygons
from cubetally.query.places.vector_files import Polygon, is_vector_file, read_vector_file, side_files
from cubetally.system import serialization

_MOST_KEPT_BYTES = 64 * 2**20


class Regions:
    """Named regions, which remember the cells of the grids that they have met."""

    def __init__(self, polygons: dict[str, list[Polygon]], warnings: Sequence[str] = ()) -> None:
        self.names, self.warnings = sorted(polygons), warnings
        self._polygons = [polygons[name] for name in self.names]
        self._answers: dict[bytes, tuple[np.ndarray, np.ndarray]] = {}  # most archives have one grid
        self._lock = threading.Lock()

    @cached_property
    def digest(self) -> str:
        """A hash of the outlines."""
        return serialization.digest(self._polygons)

    def geometries(self) -> list[Any]:
        """Each region as a valid Shapely geometry, in which no place lies twice."""
        import shapely

        def united(polygons: list[Polygon]) -> Any:
            parts = [shapely.Polygon(outline, holes) for outline, *holes in polygons]
            if (whole := shapely.MultiPolygon(parts)).is_valid:
                return whole
            return shapely.union_all(shapely.make_valid(parts, method="structure", keep_collapsed=False))

        return list(map(united, self._polygons))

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
    """The regions of a file, read again only if it has changed."""
    try:
        statuses = [os.stat(path) for path in (spec.path, *side_files(spec.path))]
    except OSError:
        return _load(spec.path, spec.name_property, ())  # which says what is wrong
    return _load(
        spec.path, spec.name_property, tuple((each.st_ino, each.st_size, each.st_mtime_ns) for each in statuses)
    )


@lru_cache(maxsize=8)
def _load(path: str, name_property: str, _version: object) -> Regions:
    if is_vector_file(path):
        return Regions(*read_vector_file(path, name_property))
    return Regions(read_polygons(path, name_property))

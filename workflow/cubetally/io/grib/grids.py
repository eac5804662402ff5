"""The horizontal grid of a GRIB field: its dimensions, the positions of its cells, and their areas."""

from collections.abc import Callable
from functools import cached_property
from typing import Any

import numpy as np

from cubetally.io.faults import Damaged
from cubetally.io.grib.messages import opened

REGULAR = ("regular_ll", "regular_gg")
REDUCED = ("reduced_gg", "reduced_ll")
CURVILINEAR = ("rotated_ll", "rotated_gg", "lambert", "lambert_azimuthal_equal_area", "albers", "polar_stereographic")
# For no others is ecCodes asked for positions: it may download them.
POSITIONED = (*REGULAR, *REDUCED, *CURVILINEAR, "mercator", "reduced_rotated_gg", "healpix")
# ecCodes lays these out to the east and north of their first point, whichever way they run.
EAST_AND_NORTH = ("lambert", "polar_stereographic", "mercator")
SPECTRAL = ("sh", "rotated_sh", "stretched_sh", "stretched_rotated_sh", "lambert_bf", "mercator_bf")
MOST_KEPT_POINTS = 10_000_000  # of the grids that this process remembers

_kept: dict[str, "Grid"] = {}


class Grid:
    """A grid with cfgrib's dimensions. `keys` are ecCodes', and `fetch` gives a message on the grid."""

    def __init__(self, keys: dict[str, Any], fetch: Callable[[], bytes]) -> None:
        self.keys, self.type, self.size = keys, keys.get("gridType", "unknown"), keys.get("numberOfPoints", 0)
        is_rectangle = keys.get("Ny", -1) * keys.get("Nx", -1) == self.size
        self._rectangle = (keys["Ny"], keys["Nx"]) if is_rectangle else None
        self.dims: tuple[str, ...] = ("values",)
        self.shape: tuple[int, ...] = (self.size,)
        if self._rectangle and self.type in (*REGULAR, *CURVILINEAR):
            self.dims, self.shape = ("latitude", "longitude") if self.type in REGULAR else ("y", "x"), self._rectangle
        self.positions = self._positions(fetch)  # the latitudes and the longitudes

    @property
    def is_regular(self) -> bool:
        """Whether latitude and longitude are its axes."""
        return self.dims[0] == "latitude"

    @property
    def has_areas(self) -> bool:
        """Whether it has `areas`. A regular grid needs none, as its axes give them."""
        if self.positions is None or self.is_regular:
            return False
        if self.type in REDUCED:
            return bool(np.ptp(self.positions[0]) > 0)
        return self.type == "healpix" or min(self._rectangle or [0]) > 1

    def arranged(self, values: np.ndarray) -> np.ndarray:
        """A field's stored values in the grid's shape. They may be changed in place."""
        if values.size != self.size:
            raise Damaged(f"a message has {values.size:,} values for {self.size:,} points")
        if self._rectangle and self.keys.get("alternativeRowScanning"):
            lines = values.reshape(-1, self._rectangle[0 if self.keys.get("jPointsAreConsecutive") else 1])
            lines[1::2] = lines[1::2, ::-1].copy()
        return self._in_rows(values)

    def _in_rows(self, values: np.ndarray) -> np.ndarray:
        if self._rectangle and self.keys.get("jPointsAreConsecutive"):
            values = values.reshape(self._rectangle[::-1]).T
        return values.reshape(self.shape)

    def _positions(self, fetch: Callable[[], bytes]) -> tuple[np.ndarray, np.ndarray] | None:
        scanning = [self.keys.get(key, 0) for key in ("iScansNegatively", "jScansPositively", "jPointsAreConsecutive")]
        if self.type not in POSITIONED or (self.type in EAST_AND_NORTH and scanning != [0, 1, 0]):
            return None
        with opened(fetch()) as message:
            found = message.positions()
        if found is None or found[0].size != self.size:
            return None
        lats, lons = found
        if not self.is_regular:
            return self._in_rows(lats), self._in_rows(lons)
        rows, columns = self.shape
        if self.size > 1 and lats[0] != lats[1]:  # ecCodes went down the columns
            return lats[:rows].copy(), lons[::rows].copy()
        return lats[::columns].copy(), lons[:columns].copy()

    @cached_property
    def areas(self) -> np.ndarray:
        """Each cell's area in steradians."""
        assert self.positions
        if self.type == "healpix":
            return np.full(self.shape, 4 * np.pi / self.size)
        lats, lons = map(np.radians, self.positions)
        if self.type in REDUCED:
            return _reduced_areas(lats, lons)
        assert self._rectangle
        return _curvilinear_areas(lats.reshape(self._rectangle), lons.reshape(self._rectangle)).reshape(self.shape)


def grid_of(keys: dict[str, Any], fetch: Callable[[], bytes]) -> Grid:
    """The grid with these keys. Working out positions takes ecCodes longer than decoding ten fields, so it is kept."""
    global _kept
    name = ascii(keys)
    if (grid := _kept.get(name)) is None:
        grid = Grid(keys, fetch)
        has_room = sum(each.size for each in _kept.values()) + grid.size <= MOST_KEPT_POINTS
        _kept = (_kept if has_room else {}) | {name: grid}  # replaced whole, so threads need no lock
    return grid


def _reduced_areas(lats: np.ndarray, lons: np.ndarray) -> np.ndarray:
    """Each row is a band that ends midway to the next, or at a pole that is less than a row away. Angles in radians."""
    starts = np.flatnonzero(np.diff(lats, prepend=np.inf))
    rows, counts = lats[starts], np.diff(starts, append=len(lats))
    ends = []
    for last, inner in (rows[:2], rows[:-3:-1]):
        is_polar = abs(2 * last - inner) > np.pi / 2
        ends.append(np.copysign(np.pi / 2, last) if is_polar else last + (last - inner) / 2)
    heights = np.abs(np.diff(np.sin([ends[0], *(rows[1:] + rows[:-1]) / 2, ends[1]])))
    wide = np.flatnonzero(counts > 1)  # a row of one point takes its spacing from the rows beside it
    spacing = np.abs((lons[starts[wide] + 1] - lons[starts[wide]] + np.pi) % (2 * np.pi) - np.pi)
    widths = np.interp(np.arange(len(rows)), wide, spacing) if wide.size else np.ones(len(rows))
    widths[(counts == 1) & np.isclose(np.abs(rows), np.pi / 2)] = 2 * np.pi
    return np.repeat(heights * widths, counts)


def _curvilinear_areas(lats: np.ndarray, lons: np.ndarray) -> np.ndarray:
    """The area that one step along each axis spans, from the neighbouring centres. Angles are in radians."""
    points = np.stack([np.cos(lats) * np.cos(lons), np.cos(lats) * np.sin(lons), np.sin(lats)])
    down, along = (np.gradient(points, axis=axis, edge_order=2 if points.shape[axis] > 2 else 1) for axis in (1, 2))
    return np.abs((np.cross(down, along, axis=0) * points).sum(axis=0))

"""The areas that outlines share with the cells of a latitude-longitude grid.

By Green's theorem an area is a sum over its outline, so the work grows with the outlines' lengths and with the number
of cells inside. Clipping each cell with Shapely gives the same, far more slowly. An area here is a width in degrees
times a difference in the sine of latitude.
"""

import numpy as np

from cubetally.cf.grids import Rectilinear
from cubetally.query.shares.matrix import Triplets, by_row
from cubetally.query.shares.outlines import Rings
from cubetally.statistics.ragged import ranges

NO_WIDTH = 1e-10  # degrees


class Intervals:
    """One axis of a grid, cut at every bound of its cells, which may leave gaps, overlap or come in any order."""

    def __init__(self, bounds: np.ndarray, is_lon: bool, rounding: float) -> None:
        self.is_lon = is_lon
        cells = np.flatnonzero(bounds[:, 1] > bounds[:, 0])
        low, high = bounds[cells].T
        self._rounding = min(rounding, 1e-2 * (high - low).min(initial=360))
        if is_lon:  # a cell that holds 0° is two
            low, high = low % 360, high - (low - low % 360)
            cells, low, high = np.tile(cells, 2), np.append(low, low - 360), np.append(high, high - 360)
        ends = (0, 360) if is_lon else (-90, 90)
        low, high = np.clip(low, *ends), np.clip(high, *ends)
        edges = np.unique(np.concatenate([ends, low, high]))
        self.edges = edges[np.diff(edges, prepend=-np.inf) > self._rounding]
        self.edges[-1] = ends[1]
        first, last = self._nearest(low), self._nearest(high)
        owners, self._intervals = ranges(first, last - first)
        self._cells = cells[owners]
        self.sizes = np.diff(self.edges if is_lon else np.sin(np.radians(self.edges)))
        self.cell_sizes = np.bincount(self._cells, self.sizes[self._intervals], len(bounds))

    def snapped(self, degrees: np.ndarray) -> np.ndarray:
        """The values, moved onto an edge that only rounding parts them from, so that they leave no sliver."""
        turns = np.floor(degrees / 360) * 360 if self.is_lon else 0
        nearest = self.edges[self._nearest(degrees - turns)] + turns
        return np.where(np.abs(nearest - degrees) <= self._rounding, nearest, degrees)

    def spanning(self, degrees: np.ndarray) -> np.ndarray:
        """The edges, repeated for each turn that some longitudes reach into."""
        turns = np.arange(degrees.min(initial=0) // 360, degrees.max(initial=0) // 360 + 1) * 360
        return np.append((turns[:, np.newaxis] + self.edges[:-1]).ravel(), turns[-1] + 360)

    def cells_of(self, intervals: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Each pair of a place in `intervals` and a cell that covers that interval."""
        places, found = by_row(self._intervals, len(self.sizes), intervals)
        return places, self._cells[found]

    def shares(self, bounds: np.ndarray) -> Triplets:
        """The share that each cell of another axis, which has these bounds, has in each cell of this one."""
        others = np.flatnonzero(bounds[:, 1] > bounds[:, 0])
        low, high = self.snapped(bounds[others]).T
        edges = self.spanning(np.append(low, high)) if self.is_lon else self.edges
        owners, intervals = _crossed(low, high, edges)
        if not self.is_lon:
            low, high, edges = (np.sin(np.radians(each)) for each in (low, high, edges))
        lengths = np.minimum(high[owners], edges[intervals + 1]) - np.maximum(low[owners], edges[intervals])
        places, cells = self.cells_of(intervals % len(self.sizes))
        return others[owners[places]], cells, (lengths / np.maximum(high - low, 1e-300)[owners])[places]

    def _nearest(self, degrees: np.ndarray) -> np.ndarray:
        return np.searchsorted((self.edges[:-1] + self.edges[1:]) / 2, degrees)


class Lattice:
    """A latitude-longitude grid that outlines are laid over. `rounding` is how far, in degrees, either may be off."""

    def __init__(self, grid: Rectilinear, rounding: float) -> None:
        self.lat, self.lon = Intervals(grid.lat_bounds, False, rounding), Intervals(grid.lon_bounds, True, rounding)
        self._width = len(grid.lon)

    def cell_areas(self, cells: np.ndarray) -> np.ndarray:
        """The areas of the cells with these numbers."""
        return np.asarray(self.lat.cell_sizes[cells // self._width] * self.lon.cell_sizes[cells % self._width])

    def overlaps(self, rings: Rings, owners: np.ndarray) -> tuple[Triplets, np.ndarray]:
        """Owners, cells and the areas that they share; and each owner's whole area. `owners` has that of each ring.

        A ring counts if it runs anticlockwise, and counts negatively, as a hole does, if it runs clockwise.
        """
        owner, row, column, area = self._by_interval(rings, owners)
        places, rows = self.lat.cells_of(row)
        further, columns = self.lon.cells_of(column[places])
        places = places[further]
        totals = np.bincount(owner, area, owners.max(initial=-1) + 1)
        return (owner[places], rows[further] * self._width + columns, area[places]), totals

    def _by_interval(self, rings: Rings, owners: np.ndarray) -> tuple[np.ndarray, ...]:
        """Each piece of an outline adds all that lies north of it if it runs east, and else takes that away."""
        x, y = self.lon.snapped(rings.lon), self.lat.snapped(np.clip(rings.lat, -90, 90))
        edge = np.flatnonzero((rings.ring[1:] == rings.ring[:-1]) & (x[1:] != x[:-1]))
        piece, column, x0, x1, y0, y1 = _cut(x[edge], x[edge + 1], y[edge], y[edge + 1], self.lon.spanning(x))
        part, row, y0, y1, x0, x1 = _cut(y0, y1, x0, x1, self.lat.edges)
        rows, columns = len(self.lat.sizes), len(self.lon.sizes)
        strip = (owners[rings.ring[edge]].astype(np.int64)[piece] * columns + column % columns)[part]
        mean_sine = np.sin(np.radians(y0 + y1) / 2) * np.sinc((y1 - y0) / 360)
        touched, places = np.unique(strip * rows + row, return_inverse=True)
        width = np.bincount(places, x1 - x0)
        area = np.bincount(places, (x1 - x0) * (np.sin(np.radians(self.lat.edges[1:]))[row] - mean_sine))

        strip, row = np.divmod(touched, rows)
        is_first = np.diff(strip, prepend=-1) != 0
        below = np.cumsum(width) - width  # the width that is inside, at the cell's southern edge
        below -= below[is_first][np.cumsum(is_first) - 1]
        gaps = np.where(~is_first & (np.abs(below) > NO_WIDTH), np.diff(row, prepend=0) - 1, 0)
        above, between = ranges(row - gaps, gaps)
        area = np.append(area + below * self.lat.sizes[row], below[above] * self.lat.sizes[between])
        owner, column = np.divmod(np.append(strip, strip[above]), columns)
        return owner, np.append(row, between), column, area


def _crossed(low: np.ndarray, high: np.ndarray, edges: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each pair of a range and an interval between the edges that it runs through."""
    first = np.clip(edges.searchsorted(low, "right") - 1, 0, len(edges) - 2)
    last = np.clip(edges.searchsorted(high, "left") - 1, first, len(edges) - 2)
    return ranges(first, last - first + 1)


def _cut(u0: np.ndarray, u1: np.ndarray, v0: np.ndarray, v1: np.ndarray, edges: np.ndarray) -> tuple[np.ndarray, ...]:
    """Cuts lines where u crosses an edge. For each piece: its line, its interval, and its ends in u and in v."""
    line, interval = _crossed(np.minimum(u0, u1), np.maximum(u0, u1), edges)
    slope = np.divide(v1 - v0, u1 - u0, out=np.zeros(len(u0)), where=u0 != u1)[line]
    u0, u1, low, high = u0[line], u1[line], edges[interval], edges[interval + 1]
    start, end = np.clip(u0, low, high), np.clip(u1, low, high)
    return line, interval, start, end, v0[line] + slope * (start - u0), v1[line] + slope * (end - u1)

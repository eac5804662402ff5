"""Where the cells of a horizontal grid lie: their centres, and their bounds or corners. Angles are in degrees."""

from dataclasses import dataclass, replace
from math import prod

import numpy as np

from cubetally.cf.dataset import ROW, Dataset, Variable, VariableMeta, in_memory
from cubetally.cf.geometry import (
    around_cells,
    band_heights,
    column_bounds,
    is_blank,
    lat_lon,
    polygon_areas,
    row_bounds,
    unit_vectors,
)
from cubetally.cf.levels import EASTERN_ROUNDING, NOISE
from cubetally.errors import UserError
from cubetally.expressions.values import Values
from cubetally.io.source import Box

NUMBERS = VariableMeta("integer")
OVERSIZED = 1.5  # times the room between its neighbours, for the area of a cell of another grid
SPECK = 2**-10  # degrees: the radius of the outline that a cell without corners gets
SPARSEST = 20  # a table that fills less of the grid of its latitudes and longitudes holds scattered points


@dataclass(frozen=True, eq=False)
class Rectilinear:
    """Cells between parallels and meridians, numbered with longitude varying fastest."""

    lat: np.ndarray
    lon: np.ndarray
    lat_bounds: np.ndarray  # south and north; NaN where unknown
    lon_bounds: np.ndarray  # west and east, which is the greater

    @property
    def size(self) -> int:
        """The number of cells."""
        return len(self.lat) * len(self.lon)

    @property
    def has_outlines(self) -> bool:
        """Whether it is known where the cells end."""
        return not (np.isnan(self.lat_bounds).all() or np.isnan(self.lon_bounds).all())

    @property
    def rounding(self) -> float:
        """How far a bound may lie from where it was meant to."""
        return _rounding(self.lat, self.lon)


@dataclass(frozen=True, eq=False)
class Mesh:
    """The cells of a curvilinear or unstructured grid, whose corners are joined by great circles. Arrays are flat."""

    shape: tuple[int, ...]
    lat: np.ndarray
    lon: np.ndarray
    corners: tuple[np.ndarray, np.ndarray] | None  # latitudes and longitudes, with a row for each cell

    @property
    def size(self) -> int:
        """The number of cells."""
        return len(self.lat)

    @property
    def has_outlines(self) -> bool:
        """Whether it is known where the cells end."""
        return self.corners is not None

    @property
    def rounding(self) -> float:
        """How far a corner may lie from where it was meant to."""
        return _rounding(*(self.corners or (self.lat, self.lon)))

    def outlined(self) -> "Mesh":
        """A curvilinear grid that lacks corners, with each taken to lie amid four centres. Any other as it is."""
        if self.corners or len(self.shape) != 2:
            return self
        centres = unit_vectors(self.lat, self.lon).reshape(3, *self.shape)
        padded = np.pad(centres, [(0, 0), (1, 1), (1, 1)], "reflect", reflect_type="odd")
        lats, lons = (around_cells(nodes).reshape(-1, 4) for nodes in lat_lon(around_cells(padded).sum(axis=-1)))
        lacking = np.isnan(lats).any(axis=1, keepdims=True)
        return replace(self, corners=_with_specks(self.lat, self.lon, np.where(lacking, np.nan, lats), lons))

    def whole_cells(self, wanted: np.ndarray | None = None) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The cells that have three corners or more, and their corners. One that is padding repeats the first."""
        assert self.corners is not None
        lats, lons = self.corners
        cells = np.arange(self.size) if wanted is None else wanted
        known = np.isfinite(lats[cells] + lons[cells])
        is_whole = known[:, :3].all(axis=1)
        cells, known = cells[is_whole], known[is_whole]
        return cells, np.where(known, lats[cells], lats[cells, :1]), np.where(known, lons[cells], lons[cells, :1])


Grid = Rectilinear | Mesh


def grid_of(ds: Dataset, lat: Variable, lon: Variable) -> tuple[Grid, Variable]:
    """The grid of these coordinates, and a variable with the number of the cell at each position, or -1."""
    lats, lons = lat.read().floats(), lon.read().floats()
    lat_bounds, lon_bounds = ds.cell_bounds(lat, lon)
    if lat.dims == lon.dims == (ROW,):
        return _of_table(lats, lons, lat_bounds, lon_bounds)
    sizes = dict(zip((*lat.dims, *lon.dims), (*lat.shape, *lon.shape), strict=True))
    if len(sizes) == lats.ndim + lons.ndim and max(lats.ndim, lons.ndim) <= 1:
        lats, lons = lats.ravel(), lons.ravel()
        return Rectilinear(lats, lons, row_bounds(lats, lat_bounds), column_bounds(lons, lon_bounds)), _numbers(sizes)
    lats, lons = (_spread(values, axis.dims, sizes) for values, axis in ((lats, lat), (lons, lon)))
    kept, sizes = _without_copies(lats, lons, sizes)
    lats, lons = lats[kept], lons[kept]
    corners = None
    if lat_bounds is not None and lon_bounds is not None:
        corners = _with_specks(lats, lons, lat_bounds[kept], lon_bounds[kept])
    return Mesh(tuple(size for size in sizes.values() if size > 1), lats, lons, corners), _numbers(sizes)


def areas_or_estimates(ds: Dataset, variable: str) -> Variable:
    """A variable's cell areas. A curvilinear grid that has none gets those of `Mesh.outlined`."""
    try:
        return ds.measures["area"](variable)
    except UserError:
        lat, lon = ds.find("lat"), ds.find("lon")
        if lat is None or lon is None:
            raise
        grid, numbers = grid_of(ds, lat, lon)
        if not isinstance(grid, Mesh) or (corners := grid.outlined().corners) is None:
            raise
    areas = polygon_areas(*corners).reshape(numbers.shape)
    return in_memory("area", numbers.dims, Values(areas), VariableMeta("float", "m2"), "other")


def require_single_grid(ds: Dataset, grid: Grid, numbers: Variable) -> None:
    """Refuses a table whose cells are far larger than the steps of its axes, as when it pools several models' grids."""
    if not isinstance(grid, Rectilinear) or "area" not in ds.measures:
        return
    try:
        area = ds.measures["area"]("")
    except UserError:
        return
    room = np.outer(band_heights(grid.lat, grid.lat_bounds), np.diff(grid.lon_bounds))
    others = tuple(axis for axis, dim in enumerate(area.dims) if dim not in numbers.dims)
    largest = np.fmax.reduce(area.read().floats(), others)
    is_aligned = tuple(dim for dim in area.dims if dim in numbers.dims) == numbers.dims
    if is_aligned and (largest > OVERSIZED * np.append(room, np.nan)[numbers.read().data]).any():
        raise UserError(
            f"{ds.path} holds the cells of several grids, or too few of one to tell where they end. Put this "
            "grouping in that table's own `by`, in place of lat and lon."
        )


def _with_specks(lat: np.ndarray, lon: np.ndarray, lats: np.ndarray, lons: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The corners, with a speck at the centre of each cell that lacks them, so that it still counts somewhere."""
    lacking = np.isnan(lats[:, :3] + lons[:, :3]).any(axis=1) & ~is_blank(lat, lon)
    if lacking.any():
        angles = np.linspace(0, 2 * np.pi, lats.shape[1], endpoint=False)
        lats = np.where(lacking[:, np.newaxis], np.clip(lat[:, np.newaxis] + SPECK * np.sin(angles), -90, 90), lats)
        lons = np.where(lacking[:, np.newaxis], lon[:, np.newaxis] + SPECK * np.cos(angles), lons)
    return lats, lons


def _without_copies(lat: np.ndarray, lon: np.ndarray, sizes: dict[str, int]) -> tuple[np.ndarray, dict[str, int]]:
    """The flat positions and the dimensions of one copy of a grid, which WRF, for one, repeats at every time."""
    kept, left = np.arange(len(lat)).reshape(tuple(sizes.values())), dict(sizes)
    for dim, size in sizes.items():
        axis = list(left).index(dim)
        steps = (kept.take(at, axis) for at in range(1, size))
        first = kept.take(0, axis) if size > 1 else None
        if first is not None and all(
            np.array_equal(each[step], each[first], True) for step in steps for each in (lat, lon)
        ):
            kept = np.asarray(first)
            del left[dim]
    return kept.ravel(), left


def _spread(values: np.ndarray, dims: tuple[str, ...], sizes: dict[str, int]) -> np.ndarray:
    ordered = values.transpose([dims.index(dim) for dim in sizes if dim in dims])
    ordered = ordered.reshape([size if dim in dims else 1 for dim, size in sizes.items()])
    return np.broadcast_to(ordered, tuple(sizes.values())).ravel()


def _numbers(sizes: dict[str, int]) -> Variable:
    shape = tuple(sizes.values())

    def read(box: Box) -> Values:
        steps = (np.arange(span.start, span.stop) * prod(shape[axis + 1 :]) for axis, span in enumerate(box))
        return Values(np.asarray(sum(np.ix_(*steps))))

    return Variable("cell", tuple(sizes), shape, NUMBERS, "coordinate", read)


def _of_table(
    lats: np.ndarray, lons: np.ndarray, lat_bounds: np.ndarray | None, lon_bounds: np.ndarray | None
) -> tuple[Grid, Variable]:
    """As `grid_of` for a table, which has many rows for each cell, and may lack some cells."""
    rows = np.flatnonzero(np.isfinite(lats + lons))
    (lat, lat_rows, row), (lon, lon_rows, column) = (np.unique(each[rows], True, True) for each in (lats, lons))
    numbers = np.full(len(lats), -1)
    cells, places = np.unique(row * len(lon) + column, return_inverse=True)
    grid: Grid
    if lat_bounds is None and len(lat) * len(lon) > min(SPARSEST, len(cells) / 2 + 1) * len(cells):
        grid, numbers[rows] = Mesh((len(cells),), lat[cells // len(lon)], lon[cells % len(lon)], None), places
    else:
        south_north = row_bounds(lat, None if lat_bounds is None else lat_bounds[rows[lat_rows]])
        west_east = column_bounds(lon, None if lon_bounds is None else lon_bounds[rows[lon_rows]])
        south_north = _short_of_gaps(lat, south_north) if lat_bounds is None else south_north
        west_east = _short_of_gaps(lon, west_east) if lon_bounds is None else west_east
        # A bin goes by its lower edge.
        lat, lon = (b.mean(axis=1) if (at == b[:, 0]).all() else at for at, b in ((lat, south_north), (lon, west_east)))
        grid, numbers[rows] = Rectilinear(lat, lon, south_north, west_east), cells[places]
    return grid, in_memory("cell", (ROW,), Values(numbers), NUMBERS)


def _short_of_gaps(centres: np.ndarray, bounds: np.ndarray) -> np.ndarray:
    """Bounds that lie half way to the neighbours, but that do not reach into the place of cells that are absent."""
    reach = np.abs((bounds - centres[:, np.newaxis] + 180) % 360 - 180)
    if len(centres) > 2:
        usual = np.median(reach)
        reach = np.where(reach > 1.75 * usual, np.minimum(reach[:, ::-1], usual), reach)
    return np.asarray(centres[:, np.newaxis] + reach * [-1, 1])


def _rounding(*angles: np.ndarray) -> float:
    with np.errstate(over="ignore"):
        is_float32 = any(np.array_equal(each, each.astype(np.float32), equal_nan=True) for each in angles)
    return EASTERN_ROUNDING if is_float32 else NOISE

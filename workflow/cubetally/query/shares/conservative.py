"""The share of each cell's area that lies in each cell of another grid, or in each of some regions."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from cubetally.cf.grids import Grid, Mesh, Rectilinear
from cubetally.query.shares.matrix import Triplets, joined
from cubetally.query.shares.outlines import Rings, cell_boxes, cell_rings, edge_pieces
from cubetally.query.shares.overlaps import Lattice

TOLERANCE = 1e-5  # of the share of a cell whose edges are great circles
POINTS_AT_ONCE = 2**17
LONGEST_EDGE = 0.05  # degrees over which a region's edge is as straight on an equal-area map


def regridded(source: Grid, target: Rectilinear) -> Triplets:
    """First-order conservative shares. They add up to 1 for a cell that the target covers."""
    lattice = Lattice(target, max(source.rounding, target.rounding))
    if isinstance(source, Mesh):
        return _mesh_regridded(source, lattice, len(target.lon))
    along = zip(lattice.lat.shares(source.lat_bounds), lattice.lon.shares(source.lon_bounds), strict=True)
    (rows, columns), (target_rows, target_columns), (heights, widths) = along
    return (
        np.add.outer(rows * len(source.lon), columns).ravel(),
        np.add.outer(target_rows * len(target.lon), target_columns).ravel(),
        np.multiply.outer(heights, widths).ravel(),
    )


def _mesh_regridded(source: Mesh, lattice: Lattice, width: int) -> Triplets:
    cells, lats, lons = source.whole_cells()
    west, south, east, north = cell_boxes(lats, lons)
    lon_edges = lattice.lon.spanning(np.append(west, east))
    row, column = lattice.lat.edges.searchsorted(south), lon_edges.searchsorted(west)
    is_cut = (row != lattice.lat.edges.searchsorted(north)) | (column != lon_edges.searchsorted(east)) | (row == 0)

    uncut = np.flatnonzero(~is_cut)
    places, rows = lattice.lat.cells_of(row[uncut] - 1)
    further, columns = lattice.lon.cells_of((column[uncut[places]] - 1) % len(lattice.lon.sizes))
    parts = [(cells[uncut[places[further]]], rows[further] * width + columns, np.ones(len(columns)))]
    for batch, rings in _in_batches(np.flatnonzero(is_cut), lats, lons):
        (owners, targets, areas), totals = lattice.overlaps(rings, np.arange(len(batch)))
        shares = np.divide(areas, totals[owners], out=np.zeros(len(areas)), where=totals[owners] != 0)
        parts.append((cells[batch[owners]], targets, shares))
    return joined(parts)


def _in_batches(wanted: np.ndarray, lats: np.ndarray, lons: np.ndarray) -> Iterator[tuple[np.ndarray, Rings]]:
    """Some of the wanted rows of corners at a time, with their rings."""
    points = np.cumsum(edge_pieces(lons[wanted], TOLERANCE).sum(axis=1))
    for batch in np.split(wanted, np.flatnonzero(np.diff(points // POINTS_AT_ONCE)) + 1) if len(wanted) else ():
        yield batch, cell_rings(lats[batch], lons[batch], TOLERANCE)


def fractions(source: Grid, regions: Sequence[Any]) -> Triplets:
    """The shares in valid Shapely geometries, whose edges are straight in longitude and latitude."""
    import shapely

    polygons, owners = shapely.get_parts(shapely.orient_polygons(regions), return_index=True)
    if isinstance(source, Mesh):
        cells, parts, shares = _mesh_fractions(source, polygons)
        return cells, owners[parts], shares
    rings, parts = shapely.get_rings(polygons, return_index=True)
    points, ring = shapely.get_coordinates(rings, return_index=True)
    lattice = Lattice(source, source.rounding)
    (targets, cells, areas), _ = lattice.overlaps(Rings(points[:, 0], points[:, 1], ring), owners[parts])
    return cells, targets, areas / lattice.cell_areas(cells)


def _mesh_fractions(source: Mesh, polygons: np.ndarray) -> Triplets:
    import shapely

    cells, lats, lons = source.whole_cells()
    west, south, east, north = cell_boxes(lats, lons)
    left, bottom, right, top = shapely.total_bounds(polygons)
    near = np.flatnonzero((north >= bottom) & (south <= top))
    if not len(near):
        return joined([])
    turns = np.arange((west.min() - right) // 360, (east.max() - left) // 360 + 1) * 360
    copies = np.concatenate(
        [shapely.transform(polygons, lambda xy, turn=turn: xy + np.array([turn, 0])) for turn in turns]
    )
    boxes = shapely.box(west[near], south[near], east[near], north[near])
    shapely.prepare(copies)
    copy, box = shapely.STRtree(boxes).query(copies, predicate="intersects")
    inside = shapely.contains(copies[copy], boxes[box])
    parts = [(cells[near[box[inside]]], copy[inside] % len(polygons), np.ones(inside.sum()))]

    copy, cut = copy[~inside], near[box[~inside]]
    used = np.unique(copy)
    copies[used] = shapely.make_valid(_equal_area(shapely.segmentize(copies[used], LONGEST_EDGE)))
    for batch, rings in _in_batches(np.arange(len(cut)), lats[cut], lons[cut]):
        outlines = shapely.linearrings(rings.lon, rings.lat, indices=rings.ring)
        shapes = shapely.make_valid(_equal_area(shapely.polygons(outlines)))
        areas, whole = shapely.area(shapely.intersection(shapes, copies[copy[batch]])), shapely.area(shapes)
        shares = np.divide(areas, whole, out=np.zeros(len(areas)), where=whole > 0)
        parts.append((cells[cut[batch]], copy[batch] % len(polygons), shares))
    return joined(parts)


def _equal_area(geometries: np.ndarray) -> np.ndarray:
    """On Lambert's cylindrical map, where areas are in proportion to those on the sphere."""
    import shapely

    return np.asarray(shapely.transform(geometries, lambda x, y: (x, np.sin(np.radians(y))), interleaved=False))

"""Groups in which cells have shares: regions by the fraction inside, points, and the cells of another grid.

Each kind only says how its matrix of shares is made for a grid. `ShareGrouper` does the rest.
"""

from abc import abstractmethod
from collections.abc import Callable, Sequence
from copy import copy
from dataclasses import replace
from functools import cached_property, partial
from math import prod
from pathlib import Path
from typing import Any, ClassVar

import numpy as np

from cubetally.cf.categorical import Categorical
from cubetally.cf.dataset import ROW, Dataset, Variable, VariableMeta
from cubetally.cf.doubts import Doubt
from cubetally.cf.grids import NUMBERS, Grid, Mesh, grid_of, require_single_grid
from cubetally.cf.lookup import lookup
from cubetally.config.specs import Points, Regridding, Shapes
from cubetally.errors import UserError, listing
from cubetally.expressions.values import Values
from cubetally.query.groupers.base import TEXT, EncodedGroups, Grouper, ResolvedGrouper
from cubetally.query.groupers.shapes import ShapeGrouper
from cubetally.query.places.targets import Stations, TargetGrid, load_points, load_target
from cubetally.query.shares import conservative, interpolation
from cubetally.query.shares.matrix import CACHE, Shares, Triplets
from cubetally.tables.cube import PRESENT
from cubetally.tables.table import Key, Table


class ShareGrouper(Grouper):
    """Gives each cell of a grid a share in any number of targets. It factorizes once it is bound to a grid."""

    may_overlap = True
    needs_outlines: ClassVar[bool] = True

    @property
    @abstractmethod
    def definition(self) -> object:
        """Plain data that determines the shares on any grid."""

    @abstractmethod
    def triplets(self, grid: Grid) -> Triplets:
        """The shares of the grid's cells in the targets, which are numbered in the order of their levels."""

    @abstractmethod
    def levels_of(self, targets: np.ndarray) -> tuple[np.ndarray, VariableMeta]:
        """The key's value for each of these targets, and its kind."""

    def bind(self, ds: Dataset) -> ResolvedGrouper | None:
        if (resolved := self.resolve(partial(lookup, ds))) is None:
            return None
        lat, lon = resolved.variables
        self.check([lat.meta, lon.meta])
        grid, numbers = grid_of(ds, lat, lon)
        if ROW in lat.dims or PRESENT in ds.variables:  # a table, as rows or as a cube
            require_single_grid(ds, grid, numbers)
        if isinstance(grid, Mesh) and not grid.has_outlines and _moves(ds, numbers):
            raise UserError(
                f"groupings.{self.name} needs a grid that stays in place, but in {ds.path}, '{lat.name}' and "
                f"'{lon.name}' change with time. Save each step as a file of its own, or use bins of lat and lon."
            )
        if self.needs_outlines and isinstance(grid, Mesh) and (outlined := grid.outlined()) is not grid:
            doubt = Doubt(
                "corners from centres",
                lat.name,
                f"'{lat.name}' and '{lon.name}' have no bounds, so groupings.{self.name} takes the cells' corners to "
                "lie half way between their centres.",
                "That is right if the grid is smooth. Otherwise add the corners, and name them in `attributes`.",
                path=ds.path,
            )
            grid, numbers = outlined, replace(numbers, doubts=lambda: [doubt])
        if self.needs_outlines and not grid.has_outlines:
            raise UserError(
                f"groupings.{self.name} needs to know where each cell ends, but in {ds.path}, '{lat.name}' and "
                f"'{lon.name}' are not the axes of a grid, and have no bounds with the cells' corners. Add those, "
                "or place cells by their centres, with `cells: centre` or with bins of lat and lon."
            )
        bound = copy(self)
        bound.shares = CACHE.get((self.definition, grid), lambda: Shares.of(grid.size, self.triplets(grid)))
        return ResolvedGrouper(bound, (numbers,))

    def check(self, metas: Sequence[VariableMeta]) -> None:
        for name, meta in zip(self.inputs, metas, strict=True):
            if meta.kind not in ("float", "integer"):
                raise UserError(f"groupings.{self.name} needs '{name}' in degrees, but it does not hold numbers.")

    def factorize(self, values: Sequence[Values], metas: Sequence[VariableMeta]) -> EncodedGroups:
        if self.shares is None:
            raise UserError(f"'{self.name}' gives a cell shares in several rows, so a cell has no one match.")
        levels, meta = self._bound_levels
        return EncodedGroups(self.name, levels, self.shares.rows_of(values[0].data), meta, shares=self.shares)

    @cached_property
    def _bound_levels(self) -> tuple[np.ndarray, VariableMeta]:
        assert self.shares is not None
        return self.levels_of(self.shares.targets)


def _moves(ds: Dataset, numbers: Variable) -> bool:
    """Whether a grid of two dimensions lies elsewhere at each time, as a nest that follows a storm does."""
    time = ds.find("time")
    long = [dim for dim, size in zip(numbers.dims, numbers.shape, strict=True) if size > 1]
    return len(long) > 2 and any(dim.lower() == "time" or (time and time.dims == (dim,)) for dim in long)


class FractionGrouper(ShareGrouper, ShapeGrouper):
    """A cell counts in a region by the share of its area that lies inside."""

    @property
    def definition(self) -> object:
        return "fraction", self._regions.digest

    def triplets(self, grid: Grid) -> Triplets:
        return conservative.fractions(grid, self._regions.geometries())

    def levels_of(self, targets: np.ndarray) -> tuple[np.ndarray, VariableMeta]:
        return self._levels[targets], TEXT


class PointGrouper(ShareGrouper):
    """One group for each point of a sheet, with the nearest cell or those around it."""

    needs_outlines = False

    def __init__(self, name: str, spec: Points) -> None:
        super().__init__(name, ("lat", "lon"))
        self._spec = spec

    @property
    def definition(self) -> object:
        return self._spec.method, self._points.lat, self._points.lon

    def triplets(self, grid: Grid) -> Triplets:
        method = interpolation.nearest if self._spec.method == "nearest" else interpolation.bilinear
        return method(grid, self._points.lat, self._points.lon)

    def levels_of(self, targets: np.ndarray) -> tuple[np.ndarray, VariableMeta]:
        return self._points.names[targets], TEXT

    @property
    def level_count(self) -> int:
        return len(self._points.names)

    @property
    def files(self) -> tuple[str, ...]:
        return (self._spec.path,)

    def relative_to(self, folder: Path) -> Grouper:
        return PointGrouper(self.name, replace(self._spec, path=str(folder / self._spec.path)))

    def absent_groups(self, table: Table) -> list[str]:
        present = self._levels_in(table)
        if absent := [name for name in self._points.names.tolist() if name not in present]:
            return [
                f"tables.{table.name} has no rows for {listing(absent)}: these points lie outside the grid, or at "
                "cells that are not selected."
            ]
        return []

    @cached_property
    def _points(self) -> Stations:
        return load_points(self._spec)


class GridGrouper(ShareGrouper):
    """First-order conservative regridding. The level is the number of the target cell, until the table is finished."""

    def __init__(self, name: str, spec: Regridding) -> None:
        super().__init__(name, ("lat", "lon"))
        self._spec = spec

    @property
    def definition(self) -> object:
        return "grid", self._target.grid

    def triplets(self, grid: Grid) -> Triplets:
        return conservative.regridded(grid, self._target.grid)

    def levels_of(self, targets: np.ndarray) -> tuple[np.ndarray, VariableMeta]:
        return targets, NUMBERS

    @property
    def level_count(self) -> int:
        return self._target.grid.size

    def levels_over(self, variables: Sequence[Variable]) -> int:
        """Only the cells within the ranges of latitude and longitude, so that a regional source may have fine ones."""
        try:
            lats, lons = (variable.read().floats() for variable in variables)
        except LookupError:  # too large to be in the header
            return min(self.level_count, prod(variables[0].shape))
        spans = [
            min(np.nanmax(each) - np.nanmin(each) for each in ways) if np.isfinite(ways[0]).any() else 0
            for ways in ([lats], [lons % 360, (lons + 180) % 360])
        ]
        target = self._target.grid
        steps = [np.nanmedian(np.diff(bounds)) for bounds in (target.lat_bounds, target.lon_bounds)]
        counts = len(target.lat), len(target.lon)
        return prod(min(int(span / step) + 2, count) for span, step, count in zip(spans, steps, counts, strict=True))

    @property
    def files(self) -> tuple[str, ...]:
        return (self._spec.path,) if self._spec.path else ()

    def relative_to(self, folder: Path) -> Grouper:
        return GridGrouper(self.name, Regridding(path=str(folder / self._spec.path))) if self._spec.path else self

    def key_columns(self, found: Categorical, column_name: str, source: Table | None) -> tuple[Key, ...]:
        grid, (lat_meta, lon_meta) = self._target.grid, self._target.metas
        rows, columns = np.divmod(found.levels.astype(np.int64), len(grid.lon))
        return (
            _axis_key("lat", grid.lat, grid.lat_bounds, lat_meta, rows, found.codes),
            _axis_key("lon", grid.lon, grid.lon_bounds, lon_meta, columns, found.codes),
        )

    @cached_property
    def _target(self) -> TargetGrid:
        return load_target(self._spec, f"groupings.{self.name}.grid")


def _axis_key(
    name: str, centres: np.ndarray, bounds: np.ndarray, meta: VariableMeta, places: np.ndarray, codes: np.ndarray
) -> Key:
    """One axis of the target as a column. `places` has the position on that axis for each of the `codes`' levels."""
    used, recoding = np.unique(places, return_inverse=True)
    return Key(name, centres[used], np.append(recoding, len(used))[codes], meta, name, bounds=bounds[used])


SHARE_GROUPERS: dict[type, Callable[[str, Any], Grouper]] = {
    Shapes: FractionGrouper,
    Points: PointGrouper,
    Regridding: GridGrouper,
}

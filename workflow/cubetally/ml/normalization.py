"""Normalises a variable with the means and standard deviations in a table, matched on that table's keys."""

import math
from collections.abc import Mapping
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from cubetally.cf.dataset import Dataset, Variable, VariableMeta
from cubetally.cf.levels import comparable_units
from cubetally.combined.dataset import MOST_PRELOADED_CELLS, CombinedDataset
from cubetally.combined.numpy_types import to_numpy
from cubetally.combined.virtual_array import VirtualArray, shape_of
from cubetally.config.specs import EACH_VARIABLE
from cubetally.dataset.indexing import spread
from cubetally.errors import UserError, listing
from cubetally.expressions.values import Values
from cubetally.ml.coordinates import Coordinates, Indexers, region_of
from cubetally.query.attachments.from_table import key_coordinates, table_column
from cubetally.query.groupers.base import Grouper
from cubetally.tables.table import Table


class _Factors(NamedTuple):
    """Means and deviations on a variable's dimensions, with length 1 along those that the table is not keyed on."""

    mean: np.ndarray
    std: np.ndarray
    unmatched: np.ndarray | None


class Normalization:
    """Subtracts a table's `mean` from one variable, and divides by its `std`."""

    def __init__(
        self, combined: CombinedDataset, variable: VirtualArray, table: Table, groupers: Mapping[str, Grouper]
    ) -> None:
        self._name, self._dims, self._shape = variable.name, variable.dims, variable.shape
        self._title, self._table = f"normalize: the table '{table.name}'", _rows_of(table, variable)
        self._groupers = groupers
        wanted = {key.name: key_coordinates(key, groupers) for key in self._table.keys}
        self._coordinates = Coordinates(combined, variable, [name for names in wanted.values() for name in names])
        self._names: list[str] = []
        for key, names in wanted.items():
            found = [name for name in names if self._coordinates.dims(name) is not None]
            if not found or not {dim for name in found for dim in self._coordinates.dims(name) or ()} <= {*self._dims}:
                raise UserError(
                    f"{self._title} is keyed on '{key}', which is no coordinate or label of '{self._name}'. "
                    f"Those are: {listing(self._coordinates.names())}."
                )
            self._names += [name for name in found if name not in self._names]
        self._keyed = [dim for dim in self._dims if any(dim in (self._coordinates.dims(n) or ()) for n in self._names)]
        self._last: tuple[object, _Factors] | None = None

    def apply(self, data: np.ndarray, indexers: Indexers) -> None:
        """Normalises in place the `data` that was read at `indexers`. A missing cell needs no row in the table."""
        mean, std, unmatched = self._factors(indexers)
        if unmatched is not None and (wrong := unmatched & ~np.isnan(data)).any():
            raise UserError(f"{self._title} has no row for {self._describe(indexers, np.argwhere(wrong)[0])}.")
        with np.errstate(all="ignore"):
            np.subtract(data, mean, out=data, casting="same_kind")
            data /= std.astype(data.dtype)

    def first_unmatched(self, indexers: Indexers, along: str) -> int | None:
        """The first position along a dimension that has no row in the table. Only so many are checked as is cheap."""
        positions = np.asarray(indexers[along])
        lengths = dict(zip(self._dims, shape_of(region_of(self._dims, self._shape, indexers)), strict=True))
        most = max(MOST_PRELOADED_CELLS // math.prod(lengths[dim] for dim in self._keyed if dim != along), 1)
        unmatched = self._factors({**indexers, along: positions[:most]}).unmatched
        if unmatched is None:
            return None
        return int(positions[np.argwhere(unmatched)[0][self._dims.index(along)] if along in self._dims else 0])

    def _key_coordinates(self, indexers: Indexers) -> dict[str, Variable]:
        return {name: found for name in self._names if (found := self._coordinates.read(name, indexers))}

    def _factors(self, indexers: Indexers) -> _Factors:
        place = {dim: np.asarray(indexers[dim]).tobytes() for dim in self._keyed if dim in indexers}
        if (last := self._last) is not None and last[0] == place:
            return last[1]
        variables = self._key_coordinates(indexers)
        sizes = {
            dim: size
            for variable in variables.values()
            for dim, size in zip(variable.dims, variable.shape, strict=True)
        }
        ds = Dataset("the dataset", variables, {dim: sizes[dim] for dim in self._keyed})
        mean, std = (table_column(self._table, name, ds, self._groupers) for name in ("mean", "std"))
        spreads = self._on_variable(std.variable)
        unmatched = None if mean.matched is None else self._on_variable(mean.matched) == 0
        factors = _Factors(
            self._on_variable(mean.variable),
            np.where(spreads == 0, 1, spreads),
            unmatched if unmatched is not None and unmatched.any() else None,
        )
        self._last = place, factors
        return factors

    def _on_variable(self, variable: Variable) -> np.ndarray:
        return spread(Values(variable.read().floats()), variable.dims, self._dims).data

    def _describe(self, indexers: Indexers, cell: np.ndarray) -> str:
        at = dict(zip(self._dims, cell.tolist(), strict=True))
        places = []
        for name, variable in self._key_coordinates(indexers).items():
            value = variable.read(tuple(slice(at[dim], at[dim] + 1) for dim in variable.dims))
            places.append(f"{name} {to_numpy(value, variable.meta).ravel()[0]}")
        return f"'{self._name}' at {', '.join(places)}. Widen its `select`, or narrow this one"


def _rows_of(table: Table, variable: VirtualArray) -> Table:
    """The table's rows for one variable, without the keys that this variable lacks."""
    key = next((key for key in table.keys if key.name == EACH_VARIABLE), None)
    columns = [column.name for column in table.columns]
    if key is None or not {"mean", "std"} <= set(columns):
        raise UserError(
            f"normalize: the table '{table.name}' needs the columns variable, mean and std, and has "
            f"{listing([*(each.name for each in table.keys), *columns])}. Give it `statistics: [mean, std]`."
        )
    names = key.levels.tolist()
    if variable.name not in names:
        raise UserError(
            f"normalize: the table '{table.name}' has no row for '{variable.name}', only for {listing(names)}."
        )
    units = key.level_units[names.index(variable.name)] if key.level_units else None
    if (
        units
        and variable.meta.units
        and not comparable_units(VariableMeta("float", units), VariableMeta("float", variable.meta.units))
    ):
        raise UserError(
            f"normalize: '{variable.name}' is in '{variable.meta.units}', but in '{units}' in the table "
            f"'{table.name}'. Give both datasets the same `units`."
        )
    rows = np.flatnonzero(key.codes == names.index(variable.name))
    keys = [replace(each, codes=each.codes[rows]) for each in table.keys if each is not key]
    return Table(
        f"{table.name}/{variable.name}",
        tuple(each for each in keys if (each.codes < len(each.levels)).any()),
        tuple(
            replace(column, values=Values(column.values.floats()[rows]))
            for column in table.columns
            if column.name in ("mean", "std")
        ),
    )

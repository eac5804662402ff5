"""A finished table, in memory."""

from dataclasses import dataclass

import numpy as np

from cubetally.cf.field import Traits
from cubetally.expressions.values import Values


@dataclass(frozen=True)
class Key:
    """A key column: row i holds `levels[codes[i]]`, or is empty where the code is `len(levels)`."""

    name: str  # the column's: "month"
    origin: str  # as `by` has it: "time.month"
    levels: np.ndarray  # distinct, in the table's order: sorted, but subsets and seasons in their own order
    codes: np.ndarray
    traits: Traits
    edges: np.ndarray | None = None  # of a grouping into bins, whose levels are lower edges
    level_units: tuple[str | None, ...] | None = None  # of the `variable` key: each variable's units

    def values(self) -> Values:
        padded = np.append(
            self.levels, np.full(1, np.nan if self.levels.dtype.kind == "f" else 0).astype(self.levels.dtype)
        )
        empty = self.codes == len(self.levels)
        return Values(padded[self.codes], empty if empty.any() and padded.dtype.kind != "f" else None)


@dataclass(frozen=True)
class Column:
    name: str
    expression: str
    values: Values  # float64, int64, uint64, or Python ints past 64 bits
    units: str | None = None


@dataclass(frozen=True)
class Table:
    name: str
    keys: tuple[Key, ...]  # rows are distinct and sorted by these; with none, there is one row
    columns: tuple[Column, ...]
    area: np.ndarray | None = None  # m² of each row's cell, for a table keyed on the grid

    def __len__(self) -> int:
        return len(self.columns[0].values.data)

"""A finished table in memory."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from cubetally.cf import stamps
from cubetally.cf.categorical import Categorical
from cubetally.config.naming import split_part
from cubetally.expressions.values import Values


@dataclass(frozen=True)
class Key(Categorical):
    """A key column, such as "month". Its levels are sorted, except that subsets and seasons keep their own order."""

    origin: str  # as `by` has it: "time.month"
    edges: np.ndarray | None = None  # of a grouping into bins, whose levels are lower edges
    level_units: tuple[str | None, ...] | None = None  # of the `variable` key: each variable's units
    bounds: np.ndarray | None = None  # of each level's cell, on a grid that the table is regridded to

    @property
    def time_part(self) -> str | None:
        """The part of a time that the key holds, if any: "month" for `time.month`."""
        return split_part(self.origin)[1]


@dataclass(frozen=True)
class Column:
    """A computed column: a value for each row, and the expression that gave it."""

    name: str
    expression: str
    values: Values  # float64, int64, uint64, or Python ints past 64 bits
    units: str | None = None
    long_name: str | None = None
    dtype: str | None = None  # in which the config has it written; it holds every value
    interval_of: str | None = None  # for NAME_low and NAME_high, which follow their column: NAME
    level: float | None = None  # of that interval


@dataclass(frozen=True, eq=False)
class GridMetadata:
    """An axis's attributes, an auxiliary coordinate, bounds or a grid mapping, as the source of a table has them."""

    name: str  # for the roles "axis" and "bounds", that of the key or coordinate which it describes
    role: str  # "axis", "coordinate", "bounds" or "grid_mapping"
    keys: dict[str, np.ndarray]  # the key columns that it lies along, each with the source's values
    values: np.ndarray | None  # along those, and for bounds along the vertices
    attributes: dict[str, Any]


@dataclass(frozen=True)
class Table:
    """Key columns and computed columns of equal length."""

    name: str
    keys: tuple[Key, ...]  # rows are distinct and sorted by these; with none, there is one row
    columns: tuple[Column, ...]
    area: np.ndarray | None = None  # m² of each row's cell, for a table keyed on the grid
    grid_metadata: tuple[GridMetadata, ...] = ()

    def __len__(self) -> int:
        return len(self.columns[0].values.data)


def period_bounds(key: Key) -> np.ndarray | None:
    """The stamps at which each level of a key such as `time.daily` starts and ends. None for other keys."""
    if key.meta.period is None or key.edges is not None:
        return None
    calendar = stamps.calendar_holding(key.levels, key.meta.calendar)
    return np.column_stack([key.levels, stamps.periods_later(key.levels, key.meta.period, calendar)])

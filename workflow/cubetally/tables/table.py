"""A finished table in memory, and the times that its keys spell."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from cubetally.cf import calendars, stamps
from cubetally.cf.categorical import Categorical
from cubetally.expressions.values import Values


@dataclass(frozen=True)
class Key(Categorical):
    """A key column, such as "month". Its levels are sorted, except that subsets and seasons keep their own order."""

    origin: str  # as `by` has it: "time.month"
    edges: np.ndarray | None = None  # of a grouping into bins, whose levels are lower edges
    level_units: tuple[str | None, ...] | None = None  # of the `variable` key: each variable's units
    bounds: np.ndarray | None = None  # of each level's cell, on a grid that the table is regridded to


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


def part_of(key: Key) -> str | None:
    """The part of a time that the key holds, if any: "month" for `time.month`."""
    _, dot, part = key.origin.rpartition(".")
    return part if dot and part in stamps.PARTS else None


def period_bounds(key: Key) -> np.ndarray | None:
    """The stamps at which each level of a key such as `time.daily` starts and ends. None for other keys."""
    if key.meta.period is None or key.edges is not None:
        return None
    calendar = calendar_holding(key.levels, key.meta.calendar)
    return np.column_stack([key.levels, stamps.periods_later(key.levels, key.meta.period, calendar)])


def stamp(year: Any, month: Any = 1, day: Any = 1, hour: Any = 0) -> np.ndarray:
    """The stamps of these parts of a date, which may be numbers or arrays."""
    return year * calendars.YEAR + (month - 1) * calendars.MONTH + (day - 1) * calendars.DAY + hour * calendars.HOUR


def date_stamps(dates: np.ndarray) -> np.ndarray:
    """The stamps of texts such as "2001-02-30"."""
    parts = np.array([text.rsplit("-", 2) for text in dates.tolist()], str).reshape(-1, 3).astype(np.int64)
    return stamp(*parts.T)


def exists(times: np.ndarray, calendar: str) -> np.ndarray:
    """Flags the stamps whose dates the calendar has."""
    return calendars.to_stamps(stamps.elapsed(times, calendar), calendars.CALENDARS[calendar]) == times


def calendar_holding(times: np.ndarray, declared: str | None) -> str | None:
    """The declared calendar, or another that has all the dates. Times pooled from several may fit none."""
    candidates = (declared or calendars.ISO, "all_leap", "360_day")
    return next((calendar for calendar in candidates if exists(times, calendar).all()), None)

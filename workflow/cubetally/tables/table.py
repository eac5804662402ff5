"""A finished table in memory, and the times that its keys spell."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from cubetally.cf import calendars, stamps
from cubetally.cf.dataset import VariableMeta
from cubetally.expressions.values import Values


@dataclass(frozen=True)
class Key:
    """A key column: row i holds `levels[codes[i]]`, or is empty where the code is `len(levels)`."""

    name: str  # the column's: "month"
    origin: str  # as `by` has it: "time.month"
    levels: np.ndarray  # distinct, in the table's order: sorted, but subsets and seasons in their own order
    codes: np.ndarray
    meta: VariableMeta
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


def part_of(key: Key) -> str | None:
    """ "month" for the key `time.month`."""
    _, dot, part = key.origin.rpartition(".")
    return part if dot and part in stamps.PARTS else None


def stamp(year: Any, month: Any = 1, day: Any = 1, hour: Any = 0) -> np.ndarray:
    return year * calendars.YEAR + (month - 1) * calendars.MONTH + (day - 1) * calendars.DAY + hour * calendars.HOUR


def date_stamps(dates: np.ndarray) -> np.ndarray:
    """Of texts such as "2001-02-30"."""
    parts = np.array([text.rsplit("-", 2) for text in dates.tolist()], str).reshape(-1, 3).astype(np.int64)
    return stamp(*parts.T)


def exists(times: np.ndarray, calendar: str) -> np.ndarray:
    return calendars.to_stamps(stamps.elapsed(times, calendar), calendars.CALENDARS[calendar]) == times


def calendar_holding(times: np.ndarray, declared: str | None) -> str | None:
    """The declared calendar, or another that has all the dates. Times pooled from several may fit none."""
    candidates = (declared or calendars.ISO, "all_leap", "360_day")
    return next((calendar for calendar in candidates if exists(times, calendar).all()), None)

"""The times that a table's keys spell."""

from typing import Any

import numpy as np

from cubetally.cf import calendars, stamps
from cubetally.tables.table import Key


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

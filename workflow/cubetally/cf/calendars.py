"""The CF calendars, as arithmetic on arrays.

Time has two forms, both int64. Elapsed time counts microseconds from 1970-01-01 of a calendar. A stamp counts them from
year 0 as if every month had 31 days, so it encodes a date without a calendar (see cf.stamps). Within a month the two
differ by a constant, so one table of month starts converts in both directions. Years are numbered as in ISO 8601: the
year before 1 is 0.
"""

from functools import lru_cache
from typing import Any

import numpy as np

SECOND = 1_000_000
MINUTE = 60 * SECOND
HOUR = 60 * MINUTE
DAY = 24 * HOUR
MONTH = 31 * DAY  # of a stamp
YEAR = 12 * MONTH  # of a stamp
LAST_YEAR = 250_000  # either side of zero; a little short of what int64 holds

ISO = "proleptic_gregorian"
CALENDARS = {
    "standard": "standard",
    "gregorian": "standard",
    ISO: ISO,
    "utc": ISO,
    "tai": ISO,
    "julian": "julian",
    "noleap": "noleap",
    "no_leap": "noleap",
    "365_day": "noleap",
    "365_days": "noleap",
    "all_leap": "all_leap",
    "366_day": "all_leap",
    "360_day": "360_day",
    "360_days": "360_day",
    "360": "360_day",
    **dict.fromkeys(("thirty_day_months", "uniform30day", "360day", "360d"), "360_day"),
    **dict.fromkeys(("365day", "365d", "365", "no_leap_year"), "noleap"),
    **dict.fromkeys(("allleap", "366_days", "366day", "366d", "366"), "all_leap"),
    **dict.fromkeys(("iso8601", "prolepticgregorian"), ISO),
}

_YEAR_DAYS = {"standard": 365.2425, ISO: 365.2425, "julian": 365.25, "noleap": 365, "all_leap": 366, "360_day": 360}
_REFORM_MONTH = 1582 * 12 + 9  # in the standard calendar, 4 October 1582 is followed by the 15th
_TABLE_YEARS = 100


def usual_name(calendar: str | None) -> str:
    """The usual one of a calendar's names. Times without a calendar have that of ISO 8601."""
    return CALENDARS[calendar or ISO]


def family(calendar: str | None) -> str:
    """As `usual_name`, but "standard" for both Gregorian calendars, which differ only before 1583."""
    return usual_name(calendar).replace(ISO, "standard")


def month_start(months: Any, calendar: str | None) -> Any:
    """The elapsed time at which each of `months` begins. Months are counted from January of year 0."""
    calendar = usual_name(calendar)
    return (_days(months, calendar) - _days(np.int64(1970 * 12), calendar)) * DAY


def _days(months: Any, calendar: str) -> Any:
    if calendar == "360_day":
        return months * 30
    years, month = np.divmod(months - 2, 12)  # years that begin in March end with their leap day
    days = years * 365 + (153 * month + 2) // 5
    if calendar == "noleap":
        return days
    if calendar == "all_leap":
        return days + years
    julian = days + years // 4 - 2
    if calendar == "julian":
        return julian
    gregorian = days + years // 4 - years // 100 + years // 400
    return gregorian if calendar == ISO else np.where(months > _REFORM_MONTH, gregorian, julian)


@lru_cache(maxsize=32)
def _table(calendar: str, first: int, last: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Where each month but the first begins, as elapsed time and as a stamp, and stamp minus elapsed time in each."""
    months = np.arange(first * _TABLE_YEARS * 12, (last + 1) * _TABLE_YEARS * 12)
    elapsed, stamps = month_start(months, calendar), months * MONTH
    if calendar == "standard" and months[0] <= _REFORM_MONTH <= months[-1]:
        at = _REFORM_MONTH - months[0]
        elapsed = np.insert(elapsed, at + 1, elapsed[at] + 4 * DAY)
        stamps = np.insert(stamps, at + 1, stamps[at] + 14 * DAY)
    return elapsed[1:], stamps[1:], stamps - elapsed


def _table_over(least: int, greatest: int, calendar: str) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The `_table` that covers a range of elapsed time."""
    year = _YEAR_DAYS[calendar] * DAY
    first, last = 1970 + least / year - 10, 1970 + greatest / year + 10
    return _table(calendar, int(first // _TABLE_YEARS), int(last // _TABLE_YEARS))


def stamp_of(elapsed: int, calendar: str) -> int:
    """As `to_stamps`, for one time."""
    starts, _, shifts = _table_over(elapsed, elapsed, calendar)
    return elapsed + int(shifts[starts.searchsorted(elapsed, "right")])


def to_stamps(elapsed: np.ndarray, calendar: str | None) -> np.ndarray:
    """The stamps of elapsed times in a calendar."""
    elapsed, calendar = np.asarray(elapsed), usual_name(calendar)
    if elapsed.size <= 1:
        return np.full(elapsed.shape, stamp_of(elapsed.item(), calendar)) if elapsed.size else elapsed
    starts, _, shifts = _table_over(int(elapsed.min()), int(elapsed.max()), calendar)
    return np.asarray(elapsed + shifts[starts.searchsorted(elapsed, "right")])


@lru_cache(maxsize=32)
def elapsed_of(stamp: int, calendar: str) -> int:
    """As `to_elapsed`, for one stamp."""
    century = stamp // (_TABLE_YEARS * YEAR)
    _, starts, shifts = _table(calendar, century, century)
    return stamp - int(shifts[starts.searchsorted(stamp, "right")])


def to_elapsed(stamps: np.ndarray, calendar: str | None) -> np.ndarray:
    """The elapsed times of stamps in a calendar. A day that its month lacks runs on into the next month."""
    stamps, calendar = np.asarray(stamps), usual_name(calendar)
    if not stamps.size:
        return stamps
    span = _TABLE_YEARS * YEAR
    _, starts, shifts = _table(calendar, int(stamps.min()) // span, int(stamps.max()) // span)
    return np.asarray(stamps - shifts[starts.searchsorted(stamps, "right")])

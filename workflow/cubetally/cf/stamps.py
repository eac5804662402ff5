"""Times as int64 stamps: ((year * 12 + month - 1) * 31 + day - 1) * 86400e6 + microseconds.

A stamp spells a date and knows no calendar, so stamps sort and compare across calendars.
"""

from datetime import UTC, datetime

import numpy as np

from cubetally.cf.calendars import (
    CALENDARS,
    DAY,
    HOUR,
    ISO,
    MINUTE,
    MONTH,
    SECOND,
    YEAR,
    month_start,
    to_elapsed,
    to_stamps,
)
from cubetally.cf.dates import parse_date
from cubetally.errors import UserError

PARTS = ("year", "season_year", "season", "month", "day", "dayofyear", "date", "hour")
TEXT_PARTS = ("season", "date")
SEASONS = ("DJF", "MAM", "JJA", "SON")


def elapsed(stamps: np.ndarray, calendar: str | None) -> np.ndarray:
    """Microseconds since 1970-01-01 in the calendar."""
    return to_elapsed(np.asarray(stamps), CALENDARS[calendar or ISO])


def part(stamps: np.ndarray, name: str, calendar: str | None) -> np.ndarray:
    """One of PARTS: int64, or text for those in TEXT_PARTS."""
    match name:
        case "year":
            found = stamps // YEAR
        case "season_year":
            found = (stamps + MONTH) // YEAR
        case "season":
            found = np.array(SEASONS)[(stamps // MONTH + 1) % 12 // 3]
        case "month":
            found = stamps // MONTH % 12 + 1
        case "day":
            found = stamps // DAY % 31 + 1
        case "dayofyear":
            found = (elapsed(stamps, calendar) - elapsed(stamps // YEAR * YEAR, calendar)) // DAY + 1
        case "date":
            found = _written(stamps, _DATE)
        case "hour":
            found = stamps // HOUR % 24
        case _:
            raise ValueError(f"'{name}' is not a part of a time")
    return np.asarray(found)


def decimal_year(stamps: np.ndarray, calendar: str | None) -> np.ndarray:
    years = stamps // YEAR
    start, end = (month_start(12 * each, CALENDARS[calendar or ISO]) for each in (years, years + 1))
    return np.asarray(years + (elapsed(stamps, calendar) - start) / (end - start))


# What follows the year: each field's separator, length as a stamp, count, first value and digits.
_Layout = tuple[tuple[str, int, int, int, int], ...]
_DATE: _Layout = (("-", MONTH, 12, 1, 2), ("-", DAY, 31, 1, 2))
_CLOCK: _Layout = (("T", HOUR, 24, 0, 2), (":", MINUTE, 60, 0, 2), (":", SECOND, 60, 0, 2))
_FRACTION: _Layout = ((".", 1, SECOND, 0, 6),)


def formatted(stamps: np.ndarray) -> np.ndarray:
    """As "2001-02-01T00:00:00". All gain microseconds if any has some, so distinct times stay distinct."""
    stamps = np.asarray(stamps)
    return _written(stamps, _DATE + _CLOCK + (_FRACTION if (stamps % SECOND).any() else ()))


def _written(stamps: np.ndarray, layout: _Layout) -> np.ndarray:
    flat = np.ravel(stamps)
    letters = np.empty((flat.size, sum(1 + digits for *_, digits in layout)), np.uint32)
    column = 0
    for separator, length, count, first, digits in layout:
        value = flat // length % count + first
        letters[:, column] = ord(separator)
        for place in range(digits):
            letters[:, column + digits - place] = value // 10**place % 10 + ord("0")
        column += 1 + digits
    years, positions = np.unique(flat // YEAR, return_inverse=True)
    year_texts = np.array([f"{year:04d}" if year >= 0 else f"{year:05d}" for year in years.tolist()], str)
    return np.char.add(year_texts[positions], letters.view(f"U{column}")[:, 0]).reshape(np.shape(stamps))


def from_datetime(moment: datetime) -> int:
    """One with a zone is taken in UTC."""
    if moment.tzinfo is not None:
        moment = moment.astimezone(UTC)
    day = moment.year * YEAR + (moment.month - 1) * MONTH + (moment.day - 1) * DAY
    return day + moment.hour * HOUR + moment.minute * MINUTE + moment.second * SECOND + moment.microsecond


def period(typed: str | int | float, calendar: str | None = None) -> tuple[int, int]:
    """The first and last stamp of what 2001, "2001-12" or "2001-12-31T06" names.

    The calendar matters only where a zone moves the time into another month.
    """
    date = parse_date(str(int(typed) if isinstance(typed, float) and typed.is_integer() else typed))
    if date is None:
        raise UserError(f"'{typed}' is not a time. Write it as 2001, 2001-12, 2001-12-31 or 2001-12-31T06:00.")
    first = date.day + date.clock
    if not 0 <= date.clock < DAY:
        first = int(to_stamps(elapsed(np.array(date.day), calendar) + date.clock, CALENDARS[calendar or ISO]))
    return first, first + date.span - 1


def to_numbers(stamps: np.ndarray, calendar: str | None) -> tuple[np.ndarray, str]:
    """Whole numbers as float64, and their CF units: the longest unit that keeps them whole."""
    counts = elapsed(stamps, calendar)
    units = {"days": DAY, "hours": HOUR, "minutes": MINUTE, "seconds": SECOND, "milliseconds": 1000, "microseconds": 1}
    name = next(name for name, length in units.items() if not (counts % length).any())
    return np.asarray(counts // units[name], np.float64), f"{name} since 1970-01-01 00:00:00"

"""Stamps, the form in which decoded times are held: parsing, formatting, and parts such as the month.

A stamp is the int64 ((year * 12 + month - 1) * 31 + day - 1) * 86400e6 + microseconds. It encodes a date and a time of
day without a calendar, so the times of files with different calendars sort and compare.
"""

import re
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any

import numpy as np

from cubetally.cf.calendars import (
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
from cubetally.config.naming import PERIODS, TIME_PARTS
from cubetally.errors import UserError

PARTS = (*TIME_PARTS, *PERIODS)
TEXT_PARTS = ("season", "date")
_PERIOD_LENGTHS = dict(zip(PERIODS, (HOUR, DAY, MONTH, 3 * MONTH, YEAR), strict=True))
SEASONS = ("DJF", "MAM", "JJA", "SON")

# What follows the year: each component's separator, length as a stamp, count, first value and digits.
_Layout = tuple[tuple[str, int, int, int, int], ...]
_DATE: _Layout = (("-", MONTH, 12, 1, 2), ("-", DAY, 31, 1, 2))
_TIME_OF_DAY: _Layout = (("T", HOUR, 24, 0, 2), (":", MINUTE, 60, 0, 2), (":", SECOND, 60, 0, 2))
_FRACTION: _Layout = ((".", 1, SECOND, 0, 6),)


# Dates as people and files write them: ISO 8601, the looser forms of UDUNITS, and WRF's.
_ZONE = r"""\s*(?:Z|UTC?|GMT)?
    (?:(?:\s*(?P<sign>[+-])|\s+(?(minute)|(?=\d\d?:)))(?P<zone_hour>\d\d??)(?::?(?P<zone_minute>\d\d))?)?
    (?:\s*(?:Z|UTC))?"""
_SEPARATED = rf"""(?P<year>[+-]?\d{{1,5}})(?:[-/](?P<month>\d\d?)(?:[-/](?P<day>\d\d?)
    (?:[T_\s]+(?P<hour>\d\d?)(?:[:_](?P<minute>\d\d?)(?:[:_](?P<second>\d\d?)(?:\.(?P<fraction>\d*))?)?)?)?
    {_ZONE})?)?"""
_COMPACT = rf"""(?P<year>\d{{4}})(?P<month>\d\d)(?P<day>\d\d)
    (?:[T_\s]?(?P<hour>\d\d)(?::?(?P<minute>\d\d)(?::?(?P<second>\d\d)(?:\.(?P<fraction>\d*))?)?)?)?{_ZONE}"""
_MONTH_NAMES = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")
_NAMED_MONTH = rf"^(\d\d?)[-\s]({'|'.join(_MONTH_NAMES)})[-\s](\d{{4}})"  # Ferret's 1-JAN-1950
_FLAGS = re.VERBOSE | re.IGNORECASE | re.ASCII
# Each component's name, least and greatest value, and length as a stamp.
_COMPONENTS = (
    ("month", 1, 12, MONTH),
    ("day", 1, 31, DAY),
    ("hour", 0, 24, HOUR),
    ("minute", 0, 59, MINUTE),
    ("second", 0, 60, SECOND),
)


def part(stamps: np.ndarray, name: str, calendar: str | None, year_start: int = 1) -> np.ndarray:
    """The part `name` of each stamp, which is one of PARTS: as int64, or as text for those in TEXT_PARTS.

    Years begin in the month `year_start`, and have the number of the calendar year in which they end.
    """
    match name:
        case "year":
            found = (stamps + year_lead(year_start)) // YEAR
        case "season_year":
            found = (stamps + MONTH) // YEAR
        case "season":
            found = np.array(SEASONS)[(stamps // MONTH + 1) % 12 // 3]
        case "month":
            found = stamps // MONTH % 12 + 1
        case "day":
            found = stamps // DAY % 31 + 1
        case "dayofyear":
            found = (to_elapsed(stamps, calendar) - to_elapsed(stamps // YEAR * YEAR, calendar)) // DAY + 1
        case "date":
            found = _as_text(stamps, _DATE)
        case "hour":
            found = stamps // HOUR % 24
        case _ if name in PERIODS:
            lead = {"seasonal": MONTH, "yearly": year_lead(year_start)}.get(name, 0)
            found = stamps - (stamps + lead) % _PERIOD_LENGTHS[name]
        case _:
            raise ValueError(f"'{name}' is not a part of a time")
    return np.asarray(found)


def year_lead(year_start: int) -> int:
    """How long before January, as a stamp, the years begin that start in this month."""
    return (13 - year_start) % 12 * MONTH


def periods_later(starts: np.ndarray, name: str, calendar: str | None, count: int = 1) -> np.ndarray:
    """The starts of the periods that lie `count` after those at `starts`. `name` is one of PERIODS."""
    length = _PERIOD_LENGTHS[name]
    if length >= MONTH:
        return np.asarray(starts + count * length)
    return to_stamps(to_elapsed(starts, calendar) + count * length, calendar)


def decimal_year(stamps: np.ndarray, calendar: str | None) -> np.ndarray:
    """Each stamp's year, plus the fraction of that year that has passed."""
    years = stamps // YEAR
    start, end = (month_start(12 * each, calendar) for each in (years, years + 1))
    return np.asarray(years + (to_elapsed(stamps, calendar) - start) / (end - start))


def formatted(stamps: np.ndarray) -> np.ndarray:
    """Stamps as text such as "2001-02-01T00:00:00". All gain microseconds if any has some, so they stay distinct."""
    stamps = np.asarray(stamps)
    return _as_text(stamps, _DATE + _TIME_OF_DAY + (_FRACTION if (stamps % SECOND).any() else ()))


def _as_text(stamps: np.ndarray, layout: _Layout) -> np.ndarray:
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


def stamp(year: Any, month: Any = 1, day: Any = 1, hour: Any = 0) -> np.ndarray:
    """The stamps of these parts of a date, which may be numbers or arrays."""
    return year * YEAR + (month - 1) * MONTH + (day - 1) * DAY + hour * HOUR


def date_stamps(dates: np.ndarray) -> np.ndarray:
    """The stamps of texts such as "2001-02-30"."""
    parts = np.array([text.rsplit("-", 2) for text in dates.tolist()], str).reshape(-1, 3).astype(np.int64)
    return stamp(*parts.T)


def exists(times: np.ndarray, calendar: str) -> np.ndarray:
    """Flags the stamps whose dates the calendar has."""
    return to_stamps(to_elapsed(times, calendar), calendar) == times


def calendar_holding(times: np.ndarray, declared: str | None) -> str | None:
    """The declared calendar, or another that has all the dates. Times pooled from several may fit none."""
    candidates = (declared or ISO, "all_leap", "360_day")
    return next((calendar for calendar in candidates if exists(times, calendar).all()), None)


def from_datetime(moment: datetime) -> int:
    """The stamp of a datetime. One with a time zone is converted to UTC."""
    if moment.tzinfo is not None:
        moment = moment.astimezone(UTC)
    hour = int(stamp(moment.year, moment.month, moment.day, moment.hour))
    return hour + moment.minute * MINUTE + moment.second * SECOND + moment.microsecond


def period(typed: str | int | float, calendar: str | None = None) -> tuple[int, int]:
    """The first and last stamp of what 2001, "2001-12" or "2001-12-31T06" names.

    The calendar matters only where a zone moves the time into another month.
    """
    date = parse_date(str(int(typed) if isinstance(typed, float) and typed.is_integer() else typed))
    if date is None:
        raise UserError(f"'{typed}' is not a time. Write it as 2001, 2001-12, 2001-12-31 or 2001-12-31T06:00.")
    first = date.day + date.time_of_day
    if not 0 <= date.time_of_day < DAY:
        first = int(to_stamps(to_elapsed(np.array(date.day), calendar) + date.time_of_day, calendar))
    return first, first + date.span - 1


def to_numbers(stamps: np.ndarray, calendar: str | None) -> tuple[np.ndarray, str]:
    """Stamps encoded as a CF time variable: float64 values, and the longest units in which they are whole numbers."""
    counts = to_elapsed(stamps, calendar)
    units = {"days": DAY, "hours": HOUR, "minutes": MINUTE, "seconds": SECOND, "milliseconds": 1000, "microseconds": 1}
    name = next(name for name, length in units.items() if not (counts % length).any())
    return np.asarray(counts // units[name], np.float64), f"{name} since 1970-01-01 00:00:00"


@dataclass(frozen=True)
class Date:
    """A parsed date and time, and the precision with which it was written."""

    day: int  # the stamp of its midnight
    time_of_day: int  # microseconds from that midnight, in UTC; a zone can take it outside the day
    span: int  # the length, as a stamp, of the last component that was written


def _with_month_number(found: re.Match[str]) -> str:
    return f"{found[3]}-{_MONTH_NAMES.index(found[2].lower()) + 1}-{found[1]}"


def parse_date(text: str) -> Date | None:
    """The date that the text spells, or None. Whether a calendar has that day is not checked."""
    text = re.sub(_NAMED_MONTH, _with_month_number, text.strip().removesuffix("(UTC)").strip(), flags=_FLAGS)
    found = re.fullmatch(_SEPARATED, text, _FLAGS) or re.fullmatch(_COMPACT, text, _FLAGS)
    if not found:
        return None
    day, time_of_day, span = int(found["year"]) * YEAR, 0, YEAR
    for name, least, greatest, length in _COMPONENTS:
        if found[name] is None:
            break
        value, span = int(found[name]), length
        if not least <= value <= greatest:
            return None
        if length >= DAY:
            day += (value - 1) * length
        else:
            time_of_day += value * length
    if digits := (found["fraction"] or "")[:6]:
        span = 10 ** (6 - len(digits))
        time_of_day += int(digits) * span
    zone = int(found["zone_hour"] or 0) * HOUR + int(found["zone_minute"] or 0) * MINUTE
    if zone >= DAY:
        return None
    return Date(day, time_of_day + zone if found["sign"] == "-" else time_of_day - zone, span)

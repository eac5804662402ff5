"""Decodes the numbers or text of a time variable to elapsed time: microseconds from 1970-01-01 of its calendar."""

import re
from dataclasses import dataclass
from fractions import Fraction
from functools import lru_cache

import numpy as np

from cubetally.cf.attributes import Attributes, text
from cubetally.cf.calendars import (
    CALENDARS,
    DAY,
    HOUR,
    LAST_YEAR,
    MINUTE,
    MONTH,
    SECOND,
    YEAR,
    elapsed_of,
    month_start,
    stamp_of,
    to_elapsed,
    to_stamps,
)
from cubetally.cf.stamps import parse_date
from cubetally.errors import UserError, listing
from cubetally.expressions.values import Values

# Microseconds. Months and years vary, so they are counted in months.
_LENGTHS: dict[str, int | float] = {
    **dict.fromkeys(("nanosecond", "nanosec", "nsec", "ns"), 0.001),
    **dict.fromkeys(("microsecond", "microsec", "usec", "us"), 1),
    **dict.fromkeys(("millisecond", "millisec", "msec", "ms"), 1000),
    **dict.fromkeys(("second", "sec", "s"), SECOND),
    **dict.fromkeys(("minute", "min"), MINUTE),
    **dict.fromkeys(("hour", "hr", "h"), HOUR),
    **dict.fromkeys(("day", "d"), DAY),
    **dict.fromkeys(("week", "w"), 7 * DAY),
    **dict.fromkeys(("kilosecond", "ks"), 1000 * SECOND),
    "megasecond": 10**6 * SECOND,
    "fortnight": 14 * DAY,
    "common_year": 365 * DAY,
}
_MONTHS = {"month": 1, "mon": 1, "calendar_month": 1, "year": 12, "yr": 12, "y": 12, "calendar_year": 12}
_SINCE = re.compile(r"(.*?)([^\W\d]+)\s+(?:since|after|from|ref)\s+(.+)", re.IGNORECASE | re.DOTALL)
_MULTIPLE = re.compile(r"((?:\d+\.?\d*|\.\d+)(?:e[+-]?\d\d?)?(?:/[1-9]\d*)?)[\s*.-]*", re.IGNORECASE)
_SPELT_MULTIPLE = re.compile(r"\d|\b(half|quarter|two|three|six|ten|twelve|tenth|hundred(th)?|thousand(th)?)s?\b", re.I)
LAST_LEAP_SECOND = 2017 * YEAR  # as a stamp
_LONGEST = LAST_YEAR * 360 * DAY
_FEW = 8  # times, as in a file of one step
_ABSOLUTE_UNITS = {"day as %Y%m%d.%f": 1, "month as %Y%m.%f": 100, "year as %Y.%f": 10_000}  # CDO's absolute time axes
_REMEDY = "Mend it with the dataset's `attributes`, or set its `time` to another variable or to a time label."


@lru_cache(maxsize=256)
def has_time_units(units: str) -> bool:
    """Whether the units are meant as those of a time. "days since sowing" is a duration."""
    found = _SINCE.fullmatch(units)
    if not found:
        return units in _ABSOLUTE_UNITS
    return _unit(found[2]) is not None and bool(re.search(r"\d{4}|\d[-/]\d", found[3]))


def _unit(word: str) -> str | None:
    word = "megasecond" if word == "Ms" else word.lower()
    return next((name for name in (word, word.removesuffix("s")) if name in _LENGTHS or name in _MONTHS), None)


def calendar_of(attrs: Attributes, default: str = "standard") -> str:
    """The usual name of the calendar that the attributes state. Raises UserError for an unknown one."""
    name = (text(attrs, "calendar") or text(attrs, "calendar_type")).lower().replace("-", "_").replace(" ", "_")
    if name not in CALENDARS and (name or "month_lengths" in attrs):
        known = listing(dict.fromkeys(CALENDARS.values()))
        raise UserError(f"its calendar, '{name or 'month_lengths'}', is not one of {known}. {_REMEDY}")
    return CALENDARS[name or default]


@dataclass(frozen=True)
class TimeEncoding:
    """The parsed `units` and `calendar` of a time variable: what its numbers count, and from when."""

    units: str
    calendar: str
    unit: str = "day"
    day: int = 0  # the stamp of the origin's midnight
    time_of_day: int = 0
    multiple: Fraction = Fraction(1)  # of `unit`, as in "6 hours since"

    def elapsed(self, numbers: Values, is_float32: bool) -> Values:
        """The elapsed times that numbers stand for. `is_float32` says that they have only that precision."""
        if numbers.mask is None and numbers.data.size <= _FEW and (few := self._of_whole_hours(numbers.data)):
            return few
        mask = numbers.missing()
        if numbers.data.dtype == np.int64:
            mask = mask | (numbers.data == -(2**63))  # xarray writes NaT so, without declaring it
        any_masked = bool(mask.any())
        counts = (np.where(mask, 0, numbers.data) if any_masked else numbers.data).reshape(-1)
        if self.units in _ABSOLUTE_UNITS:
            found = self._from_absolute(counts.astype(np.float64), mask.reshape(-1))
        elif self.unit in _MONTHS:
            months = float(_MONTHS[self.unit] * self.multiple)
            self._check_range(counts, months * MONTH)
            found = self._after_months(counts.astype(np.float64) * months, is_float32)
        else:
            exact = Fraction(str(_LENGTHS[self.unit])) * self.multiple if self.multiple != 1 else _LENGTHS[self.unit]
            length = int(exact) if exact == int(exact) else float(exact)
            self._check_range(counts, length)
            found = self._origin + _microseconds(counts, length, is_float32)
        return Values(found.reshape(mask.shape), np.asarray(mask) if any_masked else None)

    @property
    def _origin(self) -> int:
        return elapsed_of(self.day, self.calendar) + self.time_of_day

    def _of_whole_hours(self, counts: np.ndarray) -> Values | None:
        """As `elapsed`, without NumPy's cost for each call. None unless each count is whole, or ends on the hour."""
        length = _LENGTHS.get(self.unit)
        if not isinstance(length, int) or self.multiple != 1 or self.units in _ABSOLUTE_UNITS:
            return None
        origin, found = self._origin, []
        for count in counts.ravel().tolist():
            whole, rest = divmod(count, 1)
            if not abs(count) * length + abs(self.day) < _LONGEST or rest * length % HOUR:
                return None
            found.append(origin + int(whole) * length + int(rest * length))
        return Values(np.array(found, np.int64).reshape(counts.shape))

    def _check_range(self, counts: np.ndarray, length: float) -> None:
        for extreme in (counts.min(), counts.max()) if counts.size else ():
            if abs(float(extreme)) * length + abs(self.day) > _LONGEST:
                raise _no_date(extreme, self.units)

    def _after_months(self, months: np.ndarray, is_float32: bool) -> np.ndarray:
        """The times this many months after the origin. A fraction is a share of the month that it falls in."""
        nearest = np.rint(months)  # a twelfth of a year is seldom stored exactly
        months = np.where(
            np.abs(months - nearest) <= np.abs(months) * (2.0**-23 if is_float32 else 2.0**-50), nearest, months
        )
        whole = np.floor(months)
        first = self.day // MONTH + whole.astype(np.int64)
        start, end = self._same_day_of(first), self._same_day_of(first + 1)
        seconds = np.rint((months - whole) * ((end - start) // SECOND)).astype(np.int64)
        return start + self.time_of_day + seconds * SECOND

    def _same_day_of(self, months: np.ndarray) -> np.ndarray:
        """The origin's day of the month in each of `months`, or the month's last day if it is shorter."""
        return np.minimum(
            month_start(months, self.calendar) + self.day % MONTH, month_start(months + 1, self.calendar) - DAY
        )

    def _from_absolute(self, numbers: np.ndarray, mask: np.ndarray) -> np.ndarray:
        """The times of numbers whose digits spell a date, such as 20011231.25."""
        self._check_range(numbers, YEAR / 10_000 * _ABSOLUTE_UNITS[self.units])
        digits = np.floor(numbers).astype(np.int64) * _ABSOLUTE_UNITS[self.units]
        digits += {1: 0, 100: 1, 10_000: 101}[_ABSOLUTE_UNITS[self.units]]
        month, day = digits // 100 % 100, digits % 100
        wrong = ~mask & ((month < 1) | (month > 12) | (day < 1) | (day > 31))
        if wrong.any():
            raise _no_date(numbers[wrong][0], self.units)
        months = digits // 10_000 * 12 + month - 1
        start = to_elapsed(months * MONTH + (day - 1) * DAY, self.calendar)
        span = _MONTHS.get(self.units.split()[0], 0)
        length = month_start(months + span, self.calendar) - start if span else DAY
        return start + np.rint(numbers % 1 * length / SECOND).astype(np.int64) * SECOND


def _no_date(number: object, units: str) -> UserError:
    return UserError(
        f"its value {number} is no date in the units '{units}'. If it marks a gap, list it in `missing_values`."
    )


@lru_cache(maxsize=256)
def time_encoding(units: str, calendar: str) -> TimeEncoding:
    """Parse units that `has_time_units` accepts. Raises UserError unless their origin is a date of the calendar."""
    found = _SINCE.fullmatch(units)
    if not found:
        return TimeEncoding(units, calendar)
    origin = parse_date(found[3])
    if origin is None:
        raise UserError(f"its units, '{units}', name no date such as 2001-12-31 06:00:00. {_REMEDY}")
    day = origin.day
    if day < 0 and calendar in ("standard", "julian"):
        day += YEAR  # these calendars go from year -1 to year 1
    if stamp_of(elapsed_of(day, calendar), calendar) != day:
        raise UserError(f"its units, '{units}', name a day that the {calendar} calendar does not have. {_REMEDY}")
    return TimeEncoding(units, calendar, _unit(found[2]) or "", day, origin.time_of_day, _multiple(found[1], units))


def _multiple(prefix: str, units: str) -> Fraction:
    """The number before a time's unit. Other words there, as in "Julian days", say nothing of its length."""
    found = _MULTIPLE.fullmatch(prefix)
    if not found and not _SPELT_MULTIPLE.search(prefix):
        return Fraction(1)
    number, _, divisor = (found[1] if found else "0").partition("/")
    if not (multiple := Fraction(number) / int(divisor or 1)):
        raise UserError(f"its units, '{units}', count in steps that are unclear, unlike '6 hours since'. {_REMEDY}")
    return multiple


def _microseconds(counts: np.ndarray, length: int | float, is_float32: bool) -> np.ndarray:
    """Counts of a unit that is `length` microseconds long, as whole microseconds."""
    if length == _LENGTHS["ns"] and counts.dtype.kind != "f":
        return (counts // 1000).astype(np.int64)
    if length % 1:
        return np.rint(counts * np.float64(length)).astype(np.int64)
    if counts.dtype.kind != "f":
        return counts.astype(np.int64) * int(length)
    stored, counts = counts, counts.astype(np.float64)
    whole = np.floor(counts)
    rest = (counts - whole) * length
    found = np.rint(rest).astype(np.int64)
    if (found % HOUR).any():
        # A 24th of a day cannot be stored exactly. Take the roundest time that the stored number can stand for.
        packed = is_float32 and stored.dtype != np.float32
        precision = np.abs(counts) * 2.0**-24 if packed else np.abs(np.spacing(stored), dtype=np.float64) / 2
        error = (precision + 1e-8) * length + 0.5
        for step in (1000, SECOND, MINUTE, HOUR):
            if step <= length:
                rounded = np.rint(rest / step).astype(np.int64) * step
                found = np.where(np.abs(rounded - rest) <= error, rounded, found)
    return whole.astype(np.int64) * int(length) + found


def elapsed_of_text(texts: Values, calendar: str) -> Values:
    """The elapsed times of dates that are written as text. Raises UserError for text that is no date."""
    distinct, places = np.unique(np.where(texts.missing(), "1970-01-01", texts.data), return_inverse=True)
    dates = []
    for spelt in distinct.tolist():
        if (date := parse_date(spelt)) is None:
            raise UserError(f"its value '{spelt}' is not a date such as 2001-12-31T06:00:00 or 2001-12-31_06:00:00.")
        dates.append((date.day, date.time_of_day))
    days, times_of_day = np.array(dates, np.int64).reshape(-1, 2).T
    midnights = to_elapsed(days, calendar)
    if (absent := to_stamps(midnights, calendar) != days).any():
        raise UserError(
            f"its value '{distinct[absent][0]}' is not a day of the {calendar} calendar. "
            "Give the variable a `calendar` attribute."
        )
    return Values((midnights + times_of_day)[places.reshape(-1)].reshape(texts.data.shape), texts.mask)

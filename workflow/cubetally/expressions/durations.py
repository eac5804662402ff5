"""Durations as a config writes them: '5d', '-8h', '90min', '5h30min', '3 months'."""

import re
from dataclasses import dataclass
from fractions import Fraction

from cubetally.errors import UserError

_MICROSECONDS = {
    **dict.fromkeys(("d", "day", "days"), 86_400_000_000),
    **dict.fromkeys(("h", "hr", "hour", "hours"), 3_600_000_000),
    **dict.fromkeys(("min", "minute", "minutes"), 60_000_000),
    **dict.fromkeys(("s", "sec", "second", "seconds"), 1_000_000),
    **dict.fromkeys(("w", "week", "weeks"), 7 * 86_400_000_000),
    "ms": 1000,
    "us": 1,
}
_MONTHS = {
    **dict.fromkeys(("y", "yr", "year", "years"), 12),
    **dict.fromkeys(("mo", "mon", "month", "months"), 1),
}
_TERM = r"(\d{1,15}(?:\.\d{1,15})?)\s*([a-z]+)\s*"
_LONGEST_YEARS = 10_000


@dataclass(frozen=True)
class Duration:
    """A fixed length of time, or else a number of calendar months. Either may be negative."""

    microseconds: int = 0
    months: int = 0

    def __bool__(self) -> bool:
        return bool(self.microseconds or self.months)

    def __str__(self) -> str:
        """As `parse_duration` reads it, in the longest unit that gives a whole number."""
        count, units = (self.months, _MONTHS) if self.months else (self.microseconds, _MICROSECONDS)
        unit = next(unit for unit, length in units.items() if count % length == 0)
        return f"{count // units[unit]}{unit}"


def parse_duration(text: str) -> Duration:
    """The duration that the text spells. Raises UserError if it spells none."""
    spelt = text.strip().lower()
    terms = re.findall(_TERM, spelt) if re.fullmatch(rf"[+-]?\s*(?:{_TERM})+", spelt, re.ASCII) else []
    units = _MONTHS if terms and terms[0][1] in _MONTHS else _MICROSECONDS
    if not terms or any(unit not in units for _, unit in terms) or "MS" in text:  # pandas' month start
        raise UserError(f"'{text}' is not a duration. Write it as 30s, 90min, -8h, 5d, 3mo or 1y.")
    total = sum(Fraction(count) * units[unit] for count, unit in terms)
    if total % 1:
        raise UserError(f"'{text}' is not a whole number of {'months' if units is _MONTHS else 'microseconds'}.")
    if total > _LONGEST_YEARS * (12 if units is _MONTHS else 366 * _MICROSECONDS["d"]):
        raise UserError(f"'{text}' is longer than {_LONGEST_YEARS:,} years.")
    count = -int(total) if spelt.startswith("-") else int(total)
    return Duration(months=count) if units is _MONTHS else Duration(count)

"""Dates as people and files write them: ISO 8601, the looser forms of UDUNITS, and WRF's."""

import re
from dataclasses import dataclass

from cubetally.cf.calendars import DAY, HOUR, MINUTE, MONTH, SECOND, YEAR

_ZONE = r"""\s*(?:Z|UTC?|GMT)?
    (?:(?:\s*(?P<sign>[+-])|\s+(?=\d\d?:))(?P<zone_hour>\d\d??)(?::?(?P<zone_minute>\d\d))?)?
    (?:\s*(?:Z|UTC))?"""
_SEPARATED = rf"""(?P<year>[+-]?\d{{1,5}})(?:[-/](?P<month>\d\d?)(?:[-/](?P<day>\d\d?)
    (?:[T_\s]+(?P<hour>\d\d?)(?:[:_](?P<minute>\d\d?)(?:[:_](?P<second>\d\d?)(?:\.(?P<fraction>\d*))?)?)?)?
    {_ZONE})?)?"""
_COMPACT = rf"""(?P<year>\d{{4}})(?P<month>\d\d)(?P<day>\d\d)
    (?:[T_\s]?(?P<hour>\d\d)(?::?(?P<minute>\d\d)(?::?(?P<second>\d\d)(?:\.(?P<fraction>\d*))?)?)?)?{_ZONE}"""
_MONTH_NAMES = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")
_NAMED_MONTH = rf"^(\d\d?)[-\s]({'|'.join(_MONTH_NAMES)})[-\s](\d{{4}})"  # Ferret's 1-JAN-1950
_FLAGS = re.VERBOSE | re.IGNORECASE | re.ASCII
# Each field's name, least and greatest value, and length as a stamp.
_FIELDS = (
    ("month", 1, 12, MONTH),
    ("day", 1, 31, DAY),
    ("hour", 0, 24, HOUR),
    ("minute", 0, 59, MINUTE),
    ("second", 0, 60, SECOND),
)


@dataclass(frozen=True)
class Date:
    day: int  # the stamp of its midnight
    clock: int  # microseconds from that midnight, in UTC; a zone can take it outside the day
    span: int  # the length, as a stamp, of the last field that was written


def _with_month_number(found: re.Match[str]) -> str:
    return f"{found[3]}-{_MONTH_NAMES.index(found[2].lower()) + 1}-{found[1]}"


def parse_date(text: str) -> Date | None:
    text = re.sub(_NAMED_MONTH, _with_month_number, text.strip().removesuffix("(UTC)").strip(), flags=_FLAGS)
    found = re.fullmatch(_SEPARATED, text, _FLAGS) or re.fullmatch(_COMPACT, text, _FLAGS)
    if not found:
        return None
    day, clock, span = int(found["year"]) * YEAR, 0, YEAR
    for name, least, greatest, length in _FIELDS:
        if found[name] is None:
            break
        value, span = int(found[name]), length
        if not least <= value <= greatest:
            return None
        if length >= DAY:
            day += (value - 1) * length
        else:
            clock += value * length
    if digits := (found["fraction"] or "")[:6]:
        span = 10 ** (6 - len(digits))
        clock += int(digits) * span
    zone = int(found["zone_hour"] or 0) * HOUR + int(found["zone_minute"] or 0) * MINUTE
    if zone >= DAY:
        return None
    return Date(day, clock + zone if found["sign"] == "-" else clock - zone, span)

"""What the cells of a sheet's column mean. The whole column decides, never one cell."""

import math
import re
from contextlib import suppress
from datetime import datetime

from cubetally.config.specs import Label
from cubetally.inventory.labels import in_utc

NO_VALUE = ("", "na", "n/a", "#n/a", "nan", "null", "none", "-")
_PLAIN = re.compile(r"[-+]?(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][-+]?[0-9]+)?")
_MAY_BE_THOUSANDS = re.compile(r"[-+]?[1-9][0-9]{0,2}[.,][0-9]{3}")
_CODE = re.compile(r"[-+]?0[0-9]|\+|[0-9]+[eE][0-9]")  # 007 and 12E4 are names
# Spreadsheets rewrite ISO dates in their locale's order. Each pattern comes with the way back.
_DATES = [
    (re.compile(rf"\A{date}((?:[T ].+)?)\Z", re.ASCII), iso + r"\4")
    for date, iso in (
        (r"(\d{4})[-/](\d\d?)[-/](\d\d?)", r"\1-\2-\3"),
        (r"(\d\d?)[./](\d\d?)[./](\d{4})", r"\3-\2-\1"),
        (r"(\d\d?)/(\d\d?)/(\d{4})", r"\3-\1-\2"),
    )
]


def numbers_of(texts: list[str], separator: str) -> list[int | float | None]:
    """None for a cell that is no number, or that could be either of two."""
    texts = [text.replace("\N{MINUS SIGN}", "-") for text in texts]
    numeric = [text for text in texts if _PLAIN.fullmatch(text.replace(",", "."))]
    mark = _decimal_mark(numeric, separator)
    others = set(".,") - {mark}
    return [None if others.intersection(text) else _number(text.replace(",", ".")) for text in texts]


def _decimal_mark(numbers: list[str], separator: str) -> str | None:
    """None where 1.234 or 1,234 may be a thousand and more."""
    marked = [text for text in numbers if "." in text or "," in text]
    if sure := [text for text in marked if not _MAY_BE_THOUSANDS.fullmatch(text)]:
        return "," if "," in sure[0] else "."
    marks = {"," if "," in text else "." for text in marked}
    # Spreadsheets separate by semicolons where the comma is the decimal mark.
    if separator == ";" and marks == {"."} and len(marked) < len(numbers):
        return None
    return "," if separator == ";" and "," in marks else "."


def _number(text: str) -> int | float | None:
    if not _PLAIN.fullmatch(text) or not math.isfinite(float(text)):
        return None
    return int(text) if text.lstrip("+-").isdigit() else float(text)


def labels_of(texts: list[str], separator: str) -> list[Label]:
    numbers = [number for number in numbers_of(texts, separator) if number is not None and abs(number) < 2**63]
    if len(numbers) == len(texts) and not any(map(_CODE.match, texts)):
        typed: list[Label] = [*numbers] if all(type(n) is int for n in numbers) else [*map(float, numbers)]
        if len(set(typed)) == len(set(texts)):  # versions 1.1 and 1.10 differ
            return typed
    return [*(_times(texts) or texts)]


def _times(texts: list[str]) -> tuple[datetime, ...] | None:
    """None unless the column has exactly one reading: 01/02/2001 alone has two."""
    readings = set()
    for pattern, iso in _DATES:
        if all(pattern.fullmatch(text) for text in texts):
            padded = (re.sub(r"(?<![0-9.])(?=[0-9][-T :]|[0-9]$)", "0", pattern.sub(iso, text)) for text in texts)
            with suppress(ValueError, OverflowError):
                readings.add(tuple(in_utc(datetime.fromisoformat(text)) for text in padded))
    return readings.pop() if len(readings) == 1 else None

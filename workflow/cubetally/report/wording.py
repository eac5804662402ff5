"""Numbers and names as a person reads them at a glance."""

import math
import re

from cubetally.tables.display import printable

CONTROL = re.compile(r"[\x00-\x1f\x7f]")


def number(value: float, digits: int = 4) -> str:
    """Integers in full, floats to `digits` significant digits but with their whole part intact."""
    if isinstance(value, int):
        return f"{value:,}"
    if math.isnan(value):
        return "missing"
    return f"{value:,.0f}" if 10**digits <= abs(value) + 0.5 < 1e9 else f"{value:.{digits}g}"


def shortened(text: str, most: int) -> str:
    """One line. The middle goes, since paths and labels tend to differ at their ends."""
    text = CONTROL.sub(" ", printable(text))
    return text if len(text) <= most else f"{text[: most // 3]}…{text[most // 3 + 1 - most :]}"


def with_units(name: str, units: str | None) -> str:
    return shortened(name, 40) + (f" ({shortened(units, 24)})" if units and units != "1" else "")


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"

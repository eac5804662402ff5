"""Attributes as files hold them: of any type, and often not the one that CF asks for."""

import re
from typing import Any

import numpy as np

Attributes = dict[str, Any]
Number = int | float | np.float32  # a float32 keeps its type, for it is only the nearest to what its writer meant

_TYPE_SUFFIX = re.compile(r"(?<=[\d.])[bsfdl]$", re.IGNORECASE)  # as in CDL's "-9999.f"


def text(attrs: Attributes, name: str) -> str:
    """Empty if the attribute is absent or is not text."""
    value = attrs.get(name)
    if value is None:
        return ""
    if isinstance(value, list | tuple | np.ndarray):
        return " ".join(filter(None, map(_text, np.ravel(np.array(value, object)))))
    return _text(value)


def _text(value: object) -> str:
    if isinstance(value, bytes):
        value = value.decode(errors="replace")
    return value.strip("\0 \t\r\n") if isinstance(value, str) else ""


def words(attrs: Attributes, name: str) -> list[str]:
    return text(attrs, name).replace(",", " ").split()


def numbers(attrs: Attributes, name: str) -> list[Number]:
    """Numbers written as text count. Other text does not."""
    value = attrs.get(name)
    return [] if value is None else _numbers(value)


def _numbers(value: object) -> list[Number]:
    if isinstance(value, np.float32):
        return [value]
    if isinstance(value, float | np.floating):
        return [float(value)]
    if isinstance(value, int | np.integer):
        return [int(value)]
    if isinstance(value, list | tuple | np.ndarray):
        return [
            number for item in (value.flat if isinstance(value, np.ndarray) else value) for number in _numbers(item)
        ]
    found: list[Number] = []
    for word in _text(value).strip("[]()").replace(",", " ").split():
        bare = _TYPE_SUFFIX.sub("", word)
        try:
            found.append(int(bare) if bare.lstrip("+-").isdigit() else float(bare))
        except ValueError:
            return []
    return found

"""Reads attributes and text variables leniently, since files often use other types than CF asks for."""

import codecs
import re
from typing import Any

import numpy as np

from cubetally.expressions.values import Values
from cubetally.io.source import Array, Box

Attributes = dict[str, Any]
Number = int | float | np.float32  # a float32 keeps its type, for it is only the nearest to what its writer meant

_TYPE_SUFFIX = re.compile(r"(?<=[\d.])[bsfdl]$", re.IGNORECASE)  # as in CDL's "-9999.f"

TEXT_KINDS = "SUOT"  # NumPy's kinds of bytes and strings


def text(attrs: Attributes, name: str) -> str:
    """An attribute as stripped text. It is empty if the attribute is absent or is not text."""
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
    """The words of an attribute, which spaces or commas separate."""
    return text(attrs, name).replace(",", " ").split()


def numbers(attrs: Attributes, name: str) -> list[Number]:
    """The numbers in an attribute, also if they are written as text. Any other text gives an empty list."""
    return numbers_in(attrs.get(name))


def numbers_in(value: object) -> list[Number]:
    """As `numbers`, for a value. None holds none."""
    if value is None:
        return []
    if isinstance(value, np.float32):
        return [value]
    if isinstance(value, float | np.floating):
        return [float(value)]
    if isinstance(value, int | np.integer):
        return [int(value)]
    if isinstance(value, list | tuple | np.ndarray):
        items = value.flat if isinstance(value, np.ndarray) else value
        return [number for item in items for number in numbers_in(item)]
    found: list[Number] = []
    for word in _text(value).strip("[]()").replace(",", " ").split():
        bare = _TYPE_SUFFIX.sub("", word)
        try:
            found.append(int(bare) if bare.lstrip("+-").isdigit() else float(bare))
        except ValueError:
            return []
    return found


def read_text(array: Array, box: Box) -> Values:
    """The strings of a text variable within `box`. Empty strings and fill values are masked.

    If `box` lacks the array's last dimension, that dimension holds the characters of each string.
    """
    if len(box) == len(array.shape):
        stored = array.read(box)
    elif length := array.shape[-1]:
        stored = np.ascontiguousarray(array.read((*box, slice(0, length)))).view(f"S{length}")[..., 0]
    else:
        stored = np.zeros([span.stop - span.start for span in box], "S1")
    encoding = _encoding(array)
    markers = {text(array.attrs, "_FillValue"), text(array.attrs, "missing_value"), _text(array.fill_marker)}
    padding = "".join(marker for marker in markers if len(marker) == 1) if len(box) < len(array.shape) else ""
    items = stored.ravel().tolist()
    cleaned = {item: _decoded(item, encoding).partition("\0")[0].rstrip(padding).strip() for item in set(items)}
    data = np.array([cleaned[item] for item in items], str).reshape(stored.shape)
    mask = np.isin(data, ["", *markers])
    return Values(data, mask if mask.any() else None)


def _encoding(array: Array) -> str:
    try:
        return codecs.lookup(text(array.attrs, "_Encoding")).name
    except LookupError:
        return "utf-8"


def _decoded(item: object, encoding: str) -> str:
    if not isinstance(item, bytes):
        return "" if item is None else str(item)
    try:
        return item.decode(encoding)
    except (UnicodeError, LookupError):
        return item.decode("latin-1")

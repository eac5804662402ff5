"""Text variables: netCDF's arrays of characters, and strings of fixed or any length."""

import codecs

import numpy as np

from cubetally.cf.attributes import text
from cubetally.expressions.values import Values
from cubetally.storage.source import Array, Box

TEXT_KINDS = "SUOT"


def read_text(array: Array, box: Box) -> Values:
    """Where `box` lacks the array's last dimension, that one spells the text. Empty text is missing."""
    if len(box) == len(array.shape):
        stored = array.read(box)
    elif length := array.shape[-1]:
        stored = np.ascontiguousarray(array.read((*box, slice(0, length)))).view(f"S{length}")[..., 0]
    else:
        stored = np.zeros([span.stop - span.start for span in box], "S1")
    encoding = _encoding(array)
    markers = {text(array.attrs, "_FillValue"), text(array.attrs, "missing_value"), text({"": array.fill_marker}, "")}
    padding = "".join(marker for marker in markers if len(marker) == 1) if len(box) < len(array.shape) else ""
    items = stored.ravel().tolist()
    cleaned = {item: _decoded(item, encoding).partition("\0")[0].rstrip(padding).strip() for item in set(items)}
    data = np.array([cleaned[item] for item in items], str).reshape(stored.shape)
    gaps = np.isin(data, ["", *markers])
    return Values(data, gaps if gaps.any() else None)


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

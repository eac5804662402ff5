"""Writes netCDF attributes as strict JSON, which has neither NaN nor number types, and reads them back."""

import base64
import binascii
import math
import struct
from typing import Any

import numpy as np

FILL = "_FillValue"
NOT_FINITE = {"nan": "NaN", "inf": "Infinity", "-inf": "-Infinity"}  # as Zarr spells fill values
COMPUTED_WITH = {"missing_value", "scale_factor", "add_offset"}  # xarray ignores null in these, but trips over text
_DOUBLE = struct.Struct("<d")


def plain(value: Any) -> Any:
    """A value in JSON's types: arrays as lists, bytes as Latin-1 text, and NaN and infinities by their names."""
    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    if isinstance(value, list | tuple):
        return [plain(item) for item in value]
    if isinstance(value, bytes):
        return value.decode("latin-1")
    return NOT_FINITE[str(value)] if isinstance(value, float) and not math.isfinite(value) else value


def to_json(attrs: dict[str, Any], dtype: np.dtype | None, zarr_format: int) -> dict[str, Any]:
    """The attributes of a group, or of an array of `dtype`, as xarray expects them."""
    written = {name: plain(value) for name, value in attrs.items()}
    for name in written.keys() & COMPUTED_WITH:
        if np.asarray(attrs[name]).dtype.kind == "f":
            nulled = [None if number == "NaN" else number for number in plain(np.ravel(attrs[name]))]
            written[name] = nulled if np.ndim(attrs[name]) else nulled[0]
    if dtype is None or FILL not in attrs:
        return written
    fill = declared_fill(attrs, dtype)
    if fill is None or dtype.kind in "SO":  # xarray would refuse the whole store. The manifest keeps it
        del written[FILL]
    elif dtype.kind == "f" and zarr_format == 3:
        written[FILL] = base64.b64encode(_DOUBLE.pack(float(fill))).decode()
    else:
        written[FILL] = plain(fill)
    return written


def declared_fill(attrs: dict[str, Any], dtype: np.dtype) -> np.ndarray | None:
    """`_FillValue` as a 0-d array, if it is a value of the array's type."""
    given = np.ravel(attrs.get(FILL, ()))
    if given.size != 1 or given.dtype.kind not in {"S": "S", "O": "U"}.get(dtype.kind, "iuf"):
        return None
    with np.errstate(all="ignore"):
        fill = given.astype(dtype).reshape(())
    return fill if dtype.kind == "f" or fill == given[0] else None


def typed(attrs: dict[str, Any]) -> dict[str, Any]:
    """[type, value] for each attribute that `to_json` does not keep exactly."""
    kept = {}
    for name, value in attrs.items():
        if isinstance(value, np.ndarray | np.generic):
            kept[name] = [value.dtype.str, plain(value)]
        elif name == FILL:
            kept[name] = [type(value).__name__, plain(value)]
    return kept


def restored(written: dict[str, Any], kept: dict[str, Any], dtype: np.dtype | None, zarr_format: int) -> dict[str, Any]:
    """The source file's attributes, from a store's JSON attributes and what `typed` kept of them.

    An attribute that somebody has changed in the store stays as they left it.
    """
    originals = {name: _original(kind, value) for name, (kind, value) in kept.items()}
    expected = to_json(originals, dtype, zarr_format)
    unchanged = {name: value for name, value in originals.items() if written.get(name) == expected.get(name)}
    return from_json(written, dtype) | unchanged


def from_json(written: dict[str, Any], dtype: np.dtype | None) -> dict[str, Any]:
    """The attributes of an array of `dtype`, with xarray's encoding of a floating-point `_FillValue` undone."""
    fill = written.get(FILL)
    if dtype is None or dtype.kind != "f" or not isinstance(fill, str):
        return written
    try:
        number = float(fill) if fill in NOT_FINITE.values() else _DOUBLE.unpack(base64.b64decode(fill))[0]
    except (binascii.Error, struct.error):
        return written
    with np.errstate(over="ignore"):
        return written | {FILL: dtype.type(number)}


def _original(kind: str, value: Any) -> Any:
    if kind in ("str", "list"):
        return value
    if kind == "bytes":
        return value.encode("latin-1")
    if kind[1] == "S":
        return np.strings.encode(value, "latin-1").astype(kind)[()]
    return np.array(value, object).astype(kind)[()]

"""Makes the limits in a config comparable with data: numbers, periods of time, and longitudes modulo 360."""

import math
from decimal import Decimal, InvalidOperation

import numpy as np

from cubetally.cf import stamps
from cubetally.cf.dataset import VariableMeta
from cubetally.config.specs import Scalar
from cubetally.errors import UserError

TURN = 360
DECIMALS = 10  # of a degree: removes the rounding error of adding a turn
_FARTHEST = 10 * TURN


def as_number(typed: Scalar) -> int | float | None:
    """The number that a config value spells, or None. Whole numbers stay exact, however they are spelt."""
    if not isinstance(typed, str):
        return None if typed != typed else typed
    try:
        exact = Decimal(typed)
    except InvalidOperation:
        return None
    if exact.is_nan():
        return None
    return int(exact) if exact == exact.to_integral_value() and abs(float(exact)) < 1e40 else float(exact)


def number(typed: Scalar, place: str) -> int | float:
    """The number that a config value spells. Anything else is an error at `place`."""
    found = as_number(typed)
    if found is None:
        raise UserError(f"{place}: '{typed}' is not a number, but the values that it is compared with are numbers.")
    return found


def period(typed: Scalar, meta: VariableMeta, place: str) -> tuple[int, int]:
    """The first and last stamp of a period such as "2001-02"."""
    try:
        return stamps.period(typed, meta.calendar)
    except UserError as error:
        raise UserError(f"{place}: {error}") from None


def comparable(data: np.ndarray, meta: VariableMeta) -> np.ndarray:
    """Numbers at the precision at which they are known. Limits are then rounded to the same type."""
    if meta.axis == "lon" and data.dtype.kind != "f":
        return data.astype(np.float64)
    if meta.is_float32 and not meta.rounding and data.dtype.kind == "f":
        return rounded(data, np.dtype(np.float32))
    return data


def rounded(numbers: object, dtype: np.dtype) -> np.ndarray:
    """Numbers in a narrower type. Those that are too large for it become infinite."""
    with np.errstate(over="ignore"):
        return np.asarray(numbers).astype(dtype, copy=False)


def turns(longitudes: np.ndarray, west: float, east: float) -> range:
    """The numbers of whole turns by which west..east can be moved so as to meet some of the longitudes."""
    if not longitudes.size:
        return range(0)
    least, greatest = float(np.fmin.reduce(longitudes, None)), float(np.fmax.reduce(longitudes, None))
    if math.isnan(least):
        return range(0)
    least, greatest = max(least, -_FARTHEST), min(greatest, _FARTHEST)
    margin = 1e-3  # more than float32 rounding
    return range(math.ceil((least - margin - east) / TURN), math.floor((greatest + margin - west) / TURN) + 1)


def turned(degrees: np.ndarray | float, count: int) -> np.ndarray:
    """Longitudes moved east by `count` whole turns."""
    return np.round(np.add(degrees, count * TURN, dtype=np.float64), DECIMALS) if count else np.asarray(degrees)

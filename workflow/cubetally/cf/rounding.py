"""How far a packed or converted value may lie from the number that it stands for, through the file's own floats.

100 times a float32 0.01 is 0.99999998, and a float32 273.15 K is -0.000006 °C. Yet they mean 1 and 0.
"""

import math
from collections.abc import Collection
from typing import NamedTuple

import numpy as np

from cubetally.cf.units import Conversion

FLOAT32_ERROR = 2.0**-24  # relative, at most
FLOAT64_ERROR = 1e-14  # of a few operations, and of the factors of units, which have 15 digits
FLOAT32_MAX = float(np.finfo(np.float32).max)


class Rounding(NamedTuple):
    """The errors in one variable's decoded values. All but `relative` are in the units of those."""

    origin: float  # what a stored 0 decodes to
    step: float  # what a stored 1 adds to that
    relative: float  # of a value's distance from `origin`
    absolute: float
    stored: str  # "integer", "float32" or "float64"


def rounding_of(
    stored: np.dtype, scale: float, offset: float, conversion: Conversion | None, is_unpacked: bool = False
) -> Rounding | None:
    """The Rounding of `stored * scale + offset`, converted. None if the conversion is not linear.

    With `is_unpacked`, xarray has already done the first part, with results of the type `stored`.
    """
    conversion = conversion or Conversion()
    if conversion.nonlinear or not scale:
        return None
    factor = conversion.factor / conversion.divisor
    arithmetic = FLOAT64_ERROR + (2 * FLOAT32_ERROR if is_unpacked and stored == np.float32 else 0)
    absolute = abs(offset * factor) * (_error_of(offset) + arithmetic) + abs(conversion.offset) * FLOAT64_ERROR
    kind = "integer" if stored.kind != "f" else "float64" if is_unpacked else stored.name
    return Rounding(offset * factor + conversion.offset, scale * factor, _error_of(scale) + arithmetic, absolute, kind)


def converted(rounding: Rounding, conversion: Conversion) -> Rounding | None:
    """The Rounding of the same values in other units. None if the conversion is not linear."""
    if conversion.nonlinear:
        return None
    origin, step, relative, absolute, stored = rounding
    factor = conversion.factor / conversion.divisor
    absolute = absolute * abs(factor) + abs(conversion.offset) * FLOAT64_ERROR
    return Rounding(origin * factor + conversion.offset, step * factor, relative, absolute, stored)


def widest(roundings: Collection[Rounding]) -> Rounding:
    """A Rounding that allows for the errors of each of several."""
    if len(roundings) == 1:
        return next(iter(roundings))
    relative = max(each.relative + FLOAT32_ERROR * (each.stored == "float32") for each in roundings)
    absolute = max(each.absolute + abs(each.origin) * relative for each in roundings)
    return Rounding(0.0, 1.0, relative, absolute, "float64")


def _error_of(number: float) -> float:
    """The relative error of a scale or offset that has been a float32, whatever its type is now."""
    is_float32 = abs(number) <= FLOAT32_MAX and float(np.float32(number)) == number
    return FLOAT32_ERROR if is_float32 and float(str(np.float32(number))) != number else 0.0


def tolerance(rounding: Rounding | None, number: float) -> float:
    """How far from `number` a decoded value may be, and still count as equal to it."""
    if rounding is None or not math.isfinite(number):
        return 0.0
    origin, step, relative, absolute, stored = rounding
    error = abs(number - origin) * relative + absolute
    if stored == "integer":
        return min(error, abs(step) / 2)
    if stored == "float32" and (nearest := abs((number - origin) / step)) < FLOAT32_MAX:
        return error + abs(step) * float(np.spacing(np.float32(nearest))) / 2
    return error

"""Compares and converts units. cf-units is imported only when two spellings differ."""

import re
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import numpy as np

# UDUNITS reads "C" as coulomb and "deg C" not at all, but in data files both are temperatures.
_TEMPERATURE = re.compile(r"(?:(?i:deg(?:ree)?s?)|°)?[ _.]*(?P<scale>[CFK]|(?i:celsius|fahrenheit|kelvins?))")
_SPELLINGS = {
    **dict.fromkeys(("unitless", "dimensionless", "fraction", "(0 - 1)"), "1"),
    **dict.fromkeys(("m^2", "m**2"), "m2"),
    "deg": "degree",
    "mb": "mbar",
    "m of water equivalent": "m",
}
WATER_DENSITY = "1000 kg m-3"


@dataclass(frozen=True)
class Conversion:
    """A change of units: new = old * factor / divisor + offset, unless the units are not linear in each other."""

    factor: float = 1.0
    divisor: float = 1.0  # 70 / 100 is 0.7, and 70 * 0.01 is not
    offset: float = 0.0
    nonlinear: tuple[Any, Any] | None = None  # the two cf_units.Unit

    def apply(self, data: np.ndarray) -> None:
        """Convert float64 values in place."""
        if self.nonlinear:
            old, new = self.nonlinear
            data[...] = np.reshape(old.convert(data.reshape(-1), new), data.shape)
        if self.factor != 1:
            data *= self.factor
        if self.divisor != 1:
            data /= self.divisor
        if self.offset:
            data += self.offset


def same_units(a: str | None, b: str | None) -> bool:
    """Whether two spellings, such as `K` and `kelvin`, name one unit. Absent units are those of a pure number."""
    a, b = a or "1", b or "1"
    return a == b or conversion(a, b) == Conversion()


@lru_cache(maxsize=256)
def conversion(old: str, new: str) -> Conversion | None:
    """The conversion from `old` to `new` units, or None if either is no unit or they measure different things."""
    old, new = _respelt(old), _respelt(new)
    if old == new:
        return Conversion()
    import cf_units

    try:
        with cf_units.suppress_errors():
            source, target = cf_units.Unit(old), cf_units.Unit(new)
            far = 2.0**60
            offset, near, distant = source.convert(np.array([0.0, 1000.0, far]), target).tolist()
    except ValueError:
        return None
    factor = float(f"{(distant - offset) / far:.15g}")
    if not np.isfinite([factor, offset]).all() or not np.isclose(1000 * factor + offset, near, rtol=1e-9, atol=0):
        return Conversion(nonlinear=(source, target))
    offset = float(f"{offset:.14g}")
    divisor = float(f"{1 / factor:.14g}")
    if divisor > 1 and divisor.is_integer():
        return Conversion(divisor=divisor, offset=offset)
    return Conversion(factor=factor, offset=offset)


def is_kelvin(units: str) -> bool:
    """Whether the units are a spelling of kelvin."""
    return _respelt(units) == "K"


@lru_cache(maxsize=256)
def water_conversion(old: str, new: str) -> Conversion | None:
    """The conversion between a mass of water on an area and its depth, or their rates. None for other units."""
    for mass, depth in (("kg m-2", "m"), ("kg m-2 s-1", "m s-1")):
        if conversion(old, mass) and conversion(new, depth):
            return conversion(f"({_respelt(old)})/({WATER_DENSITY})", new)
        if conversion(old, depth) and conversion(new, mass):
            return conversion(f"({_respelt(old)}).({WATER_DENSITY})", new)
    return None


def _respelt(units: str) -> str:
    units = units.strip()
    if temperature := _TEMPERATURE.fullmatch(units):
        return {"C": "degC", "F": "degF", "K": "K"}[temperature["scale"][0].upper()]
    return _SPELLINGS.get(units.lower() if len(units) > 2 else units, units)

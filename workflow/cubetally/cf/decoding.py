"""Decodes stored numbers as CF says: `_Unsigned`, fill and missing values, the valid range, packing, and units."""

import json
import math
from collections.abc import Iterable
from dataclasses import dataclass, replace
from decimal import Decimal
from functools import lru_cache
from typing import Any

import numpy as np

from cubetally.cf.attributes import Attributes, Number, numbers, numbers_in, text
from cubetally.cf.markers import MarkerWatch, extremes_of
from cubetally.cf.rounding import FLOAT32_MAX, Rounding, converted, rounding_of
from cubetally.cf.units import Conversion
from cubetally.errors import UserError
from cubetally.expressions.values import Values
from cubetally.io.source import INTEGER_FILLS, Array

FLOAT_FILL = 9.969209968386869e36  # netCDF's default, the same for float and double
_HUGE = 1e10  # no measurement is this large and equal to a marker in its first seven digits by chance
_MOST_DECIMALS = 7  # a scale with more is not a round number
_BLOCK = 1 << 17  # cells at a time, so that the passes over them stay in the CPU's cache
_SAMPLED = 1 << 12  # cells that are looked at for undeclared markers, of a block of integers that has declared ones


@dataclass(frozen=True)
class Decoder:
    """Masks, unpacks and converts the stored numbers of one variable."""

    dtype: np.dtype  # of the stored values, after `_Unsigned`
    tests: tuple[tuple[np.ufunc, np.generic], ...]  # a cell that passes any of these comparisons is missing
    scale: float
    offset: float
    conversion: Conversion | None
    is_float32: bool  # the values are known to float32 precision only
    decimals: int | None = None  # to which unpacked values are rounded
    rounding: Rounding | None = None  # of values that are unpacked or converted, here or by xarray
    watch: MarkerWatch | None = None  # sees all stored values that are not missing

    @property
    def is_packed(self) -> bool:
        """Whether values are scaled or offset as they are unpacked."""
        return self.scale != 1 or self.offset != 0

    @property
    def rescales(self) -> bool:
        """Whether values are unpacked or converted to other units."""
        return self.is_packed or self.conversion is not None

    @property
    def gives_floats(self) -> bool:
        """Whether the decoded values are floats, with NaN for missing cells. Integers come with a mask."""
        return self.rescales or self.dtype.kind == "f"

    def is_verbatim(self, stored: np.dtype) -> bool:
        """Whether decoding leaves values of the type `stored` as they are, and masks none."""
        return stored == self.dtype and not self.tests and not self.rescales and not self.watch

    def for_coordinate(self) -> "Decoder":
        """A decoder that rounds unpacked values to the decimals of their scale and offset.

        35 times a scale of 0.01 is not 0.35 in binary, but a selection or a key needs it to be.
        """
        scale, offset = _as_written(self.scale), _as_written(self.offset)
        decimals = -min(int(number.as_tuple().exponent) for number in (scale, offset))
        if self.dtype.kind == "f" or not self.rescales or decimals > _MOST_DECIMALS:
            return self
        return replace(self, scale=float(scale), offset=float(offset), decimals=decimals)

    def __call__(self, stored: np.ndarray) -> Values:
        """Decode an array of any shape, which may be overwritten."""
        if self.watch and not (self.tests or self.gives_floats) and self.dtype != stored.dtype == np.uint8:
            self.watch.look(stored)
            return Values(stored)  # as `read_chunk` gives small counts
        data = stored.view(self.dtype) if stored.itemsize == self.dtype.itemsize else stored.astype(self.dtype)
        if not self.gives_floats:
            mask = self._mask(data)
            self._watch_unmasked(data, mask)
            return Values(data, mask)
        if self.rescales:
            result = np.empty(data.shape, np.float64)
        else:
            result = data = np.require(data, requirements=["C", "W"])
        source, target = data.reshape(-1), result.reshape(-1)
        for start in range(0, source.size, _BLOCK):
            block, into = source[start : start + _BLOCK], target[start : start + _BLOCK]
            if self.rescales:
                self._rescale(block, into)
            if (mask := self._mask(block)) is not None:
                np.copyto(into, np.nan, where=mask)
                if self.rescales:
                    self._watch_unmasked(block, mask)
                elif self.watch:
                    self.watch.look(into)
        return Values(result)

    def _mask(self, data: np.ndarray) -> np.ndarray | None:
        """Where stored values are missing. None if none is, and then the watch has seen them."""
        mask, tests = None, self.tests
        if self.watch and data.size:
            extremes = extremes_of(data)
            tests = tuple(test for test in tests if _may_pass(*test, *extremes))
        for compare, value in tests:
            found = np.asarray(compare(data, value))
            if found.any():
                mask = found if mask is None else np.logical_or(mask, found, out=mask)
        if self.watch and data.size and mask is None:
            self.watch.look(data, extremes)
        return mask

    def _watch_unmasked(self, data: np.ndarray, mask: np.ndarray | None) -> None:
        """Show the watch a sample of what a mask leaves. Picking out all would cost as much as decoding."""
        if self.watch and mask is not None:
            step = data.size // _SAMPLED | 1
            self.watch.look(data.flat[::step][~mask.flat[::step]])

    def _rescale(self, block: np.ndarray, into: np.ndarray) -> None:
        with np.errstate(all="ignore"):  # markers may overflow
            into[:] = block
            if self.scale != 1:
                into *= self.scale
            if self.offset:
                into += self.offset
            if self.decimals:
                into.round(self.decimals, out=into)
            if self.conversion:
                self.conversion.apply(into)


def _may_pass(compare: np.ufunc, value: np.generic, least: Any, greatest: Any) -> bool:
    """Whether any number in a range can pass a test."""
    return bool(
        least <= value <= greatest if compare is np.equal else compare(least, value) or compare(greatest, value)
    )


def _as_written(number: float) -> Decimal:
    is_float32 = abs(number) <= FLOAT32_MAX and float(np.float32(number)) == number and not number.is_integer()
    return Decimal(str(np.float32(number) if is_float32 else number))


def decoder_of(
    array: Array, more_markers: Iterable[Number], apply_limits: bool, conversion: Conversion | None = None
) -> Decoder:
    """The decoder that an array's attributes call for. Raises UserError if its packing is not usable.

    `more_markers` are further values that mean missing. `apply_limits` masks values outside the valid range.
    """
    attrs = array.attrs
    dtype = _effective_dtype(array)
    scale, offset = _packing(attrs, "scale_factor", 1), _packing(attrs, "add_offset", 0)
    packed = scale != 1 or offset != 0
    is_float32 = dtype == np.float32 or (packed and any(isinstance(part, np.float32) for part in (scale, offset)))
    markers = [*_declared_markers(array), *more_markers]
    lows, highs = _declared_limits(attrs) if apply_limits else ([], [])
    if dtype.kind == "f":
        if array.unpacked_with:
            markers += _as_unpacked(markers + numbers_in(array.packed_fill), dtype, *array.unpacked_with)
        tests = _float_tests(dtype, len(markers), len(lows), *markers, *lows, *highs)
    else:
        if packed:
            lows, highs = _packed_limits(lows, highs, scale, offset)
            markers = [_packed_marker(marker, scale, offset, dtype) for marker in markers]
        tests = _integer_tests(markers, lows, highs, dtype, array.dtype)
    rounding = None
    if array.unpacked_with and not packed:
        rounding = rounding_of(dtype, float(array.unpacked_with[0]), float(array.unpacked_with[1]), conversion, True)
    elif array.rounding and not packed:
        rounding = converted(Rounding(*json.loads(array.rounding)), conversion or Conversion())
    elif packed or conversion:
        rounding = rounding_of(dtype, float(scale), float(offset), conversion)
    return Decoder(dtype, tests, float(scale), float(offset), conversion, is_float32, rounding=rounding)


def _effective_dtype(array: Array) -> np.dtype:
    """The type as which the stored bytes are to be read, given `_Unsigned`."""
    dtype, attrs = array.dtype, array.attrs
    if dtype.kind == "f":
        return np.dtype(np.float32 if dtype.itemsize <= 4 else np.float64)
    if dtype.kind == "b":
        return np.dtype(np.uint8)
    unsigned = text(attrs, "_Unsigned").lower() or str(attrs.get("_Unsigned", "")).lower()
    if not unsigned and dtype == np.int8:
        # Before `_Unsigned`, the netCDF guide had writers mark unsigned bytes by limits of a wider type.
        lows, highs = _declared_limits(attrs)
        if lows and highs and min(lows) >= 0 and isinstance(highs[0], int) and 127 < highs[0] <= 255:
            unsigned = "true"
    kind = {"true": "u", "1": "u", "false": "i"}.get(unsigned, "u" if dtype.kind == "u" else "i")
    return np.dtype(f"{kind}{dtype.itemsize}")


def _packing(attrs: Attributes, name: str, default: int) -> Number:
    if name not in attrs:
        return default
    found = numbers(attrs, name)
    if len(set(found)) != 1 or not math.isfinite(found[0]):
        raise UserError(
            f"its {name}, {attrs[name]}, is not one finite number. Mend it with the dataset's `attributes`."
        )
    return found[0]


def _declared_markers(array: Array) -> list[Number]:
    """The values that mark a cell as missing: `_FillValue` or netCDF's default, `missing_value`, and Zarr's fill."""
    markers = numbers(array.attrs, "_FillValue")
    if not markers and array.from_netcdf and (default := INTEGER_FILLS.get(array.dtype.str[1:])):
        markers.append(default)
    if array.dtype.kind in "mM":
        markers.append(-(2**63))  # NaT
    return markers + numbers(array.attrs, "missing_value") + numbers_in(array.fill_marker)


def _declared_limits(attrs: Attributes) -> tuple[list[Number], list[Number]]:
    """The lower and the upper limits that `valid_range`, `valid_min` and `valid_max` give."""
    both = numbers(attrs, "valid_range")
    both = both if len(both) == 2 else []
    lows, highs = both[:1] + numbers(attrs, "valid_min")[:1], both[1:] + numbers(attrs, "valid_max")[:1]
    return [low for low in lows if math.isfinite(low)], [high for high in highs if math.isfinite(high)]


def _as_unpacked(markers: list[Number], dtype: np.dtype, scale: Any, offset: Any) -> list[Number]:
    """What xarray has made of stored markers that it did not know, by the same arithmetic."""
    with np.errstate(over="ignore"):
        values = np.array(markers, np.float64).astype(dtype)
        values *= scale
        values += offset
    return list(values.tolist())


def _packed_marker(marker: Number, scale: Number, offset: Number, dtype: np.dtype) -> Number:
    """A marker as a stored value. One that no stored integer can equal, such as -999.9, may be in unpacked units."""
    if (
        isinstance(marker, int)
        or not scale
        or (float(marker).is_integer() and abs(marker) <= 2 ** (8 * dtype.itemsize))
    ):
        return marker
    stored = (float(marker) - float(offset)) / float(scale)
    return round(stored) if math.isfinite(stored) and math.isclose(stored, round(stored), rel_tol=1e-6) else marker


def _packed_limits(
    lows: list[Number], highs: list[Number], scale: Number, offset: Number
) -> tuple[list[Number], list[Number]]:
    """The limits in stored units. Floating-point limits on packed integers are taken to be in unpacked units."""
    sides: dict[bool, list[Number]] = {False: [], True: []}
    for is_high, limits in ((False, lows), (True, highs)):
        for limit in limits:
            if isinstance(limit, int):
                sides[is_high].append(limit)
            elif scale:
                # 16000 times a float32 0.01 falls just short of 160, and is meant to be valid at that limit.
                rough = any(isinstance(number, np.float32) for number in (limit, scale, offset))
                error = (abs(float(limit)) + abs(float(offset))) * (2.0**-23 if rough else 2.0**-50)
                slack = min(error / abs(float(scale)), 0.5)
                stored = min(max((float(limit) - float(offset)) / float(scale), -1e30), 1e30)
                upper = is_high == bool(scale > 0)
                sides[upper].append(stored + slack if upper else stored - slack)
    return sides[False], sides[True]


@lru_cache(maxsize=64, typed=True)  # a float32 stands for more than the float that equals it
def _float_tests(
    dtype: np.dtype, marker_count: int, low_count: int, *given: Number
) -> tuple[tuple[np.ufunc, np.generic], ...]:
    """The comparisons that find the missing cells among floats, `given` the markers, lower limits and upper limits."""
    markers, limits = given[:marker_count], given[marker_count:]
    lows, highs = limits[:low_count], limits[low_count:]
    candidates = {
        FLOAT_FILL,
        *(candidate for marker in markers if marker == marker for candidate in _candidates(marker)),
    }
    with np.errstate(over="ignore"):
        low = dtype.type(max((min(_candidates(low)) for low in lows), default=-math.inf))
        high = dtype.type(min((max(_candidates(high)) for high in highs), default=math.inf))
        rounded = {dtype.type(marker) for marker in candidates if math.isinf(dtype.type(marker)) == math.isinf(marker)}
    tests: list[tuple[np.ufunc, np.generic]] = [(np.equal, one) for one in sorted(rounded) if low <= one <= high]
    if lows:
        tests.append((np.less, low))
    if highs:
        tests.append((np.greater, high))
    return tuple(tests)


def _candidates(number: Number) -> tuple[float, ...]:
    """The float64 values that an attribute may stand for, where it or the data has passed through float32."""
    if isinstance(number, np.float32):
        return float(number), float(str(number))
    if _HUGE < abs(number) <= FLOAT32_MAX:
        return float(number), float(np.float32(number))
    return (float(number),)


def _integer_tests(
    markers: list[Number], lows: list[Number], highs: list[Number], dtype: np.dtype, stored: np.dtype
) -> tuple[tuple[np.ufunc, np.generic], ...]:
    """The comparisons that find the missing cells among integers that are `stored` as one type and read as `dtype`."""
    if not (markers or lows or highs):
        return ()
    least, greatest = int(np.iinfo(dtype).min), int(np.iinfo(dtype).max)

    def meant(number: Number) -> Number:
        """Attributes have the stored type, so under `_Unsigned` a byte's -1 is 255."""
        if stored.kind in "iu" and stored != dtype and isinstance(number, int):
            limits = np.iinfo(stored)
            if limits.min <= number <= limits.max:
                return (number - least) % (greatest - least + 1) + least
        return number

    high = min([greatest, *(math.floor(meant(high)) for high in highs)])
    # A lower limit that would wrap past the upper one was meant as it stands.
    low = max([least, *(math.ceil(meant(low) if meant(low) <= high else low) for low in lows)])
    if low > high:
        return ((np.greater_equal, dtype.type(least)),)
    whole = {int(meant(int(marker))) for marker in markers if math.isfinite(marker) and marker == int(marker)}
    tests: list[tuple[np.ufunc, np.generic]] = [
        (np.equal, dtype.type(one)) for one in sorted(whole) if low <= one <= high
    ]
    if low > least:
        tests.append((np.less, dtype.type(low)))
    if high < greatest:
        tests.append((np.greater, dtype.type(high)))
    return tuple(tests)

"""Which values of a coordinate or label a `select` condition keeps."""

import math
from collections.abc import Collection, Iterable
from decimal import Decimal, InvalidOperation

import numpy as np

from cubetally.cf import stamps
from cubetally.cf.dataset import Variable, VariableMeta
from cubetally.config.specs import Condition, Range, Scalar
from cubetally.errors import UserError, listing
from cubetally.expressions.values import Values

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
    if meta.is_float32 and data.dtype.kind == "f":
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


def applies(tested: Variable, dims: Collection[str]) -> bool:
    """Whether a condition on `tested` narrows cells along `dims`: it is a single value, or lies along one of them."""
    return not tested.dims or any(dim in dims for dim in tested.dims)


def matches(values: Values, meta: VariableMeta, condition: Condition, place: str) -> np.ndarray:
    """Flags the values that meet a condition, whose key in the config is `place`. A missing value meets none."""
    if meta.kind == "text":
        kept = _text_matches(values.data, condition, place)
    else:
        data = comparable(values.data, meta)
        kept = np.zeros(data.shape, bool)
        for item in condition:
            span = item if isinstance(item, Range) else Range(item, item)
            if meta.axis == "lon":
                kept |= _eastward(data, span, place)
            else:
                kept |= _between(data, *_limits(span, meta, place))
    return np.asarray(kept if values.mask is None else kept & ~values.mask)


def extent(samples: Iterable[tuple[Values, VariableMeta]]) -> str:
    """The values that a coordinate has, in a few words."""
    texts: set[str] = set()
    times: list[int] = []
    numbers: list[int | float] = []
    units = set()
    for values, meta in samples:
        present = values.data[~values.missing()]
        if meta.kind == "text":
            texts.update(present.tolist())
        elif present.size:
            (times if meta.kind == "time" else numbers).extend(np.array([present.min(), present.max()]).tolist())
            units.add(meta.units)
    found = [listing(sorted(texts))] if texts else []
    if times:
        found.append(" to ".join(dict.fromkeys(stamps.formatted(np.array([min(times), max(times)])).tolist())))
    if numbers:
        ends = (str(end) if isinstance(end, int) else f"{end:.7g}" for end in (min(numbers), max(numbers)))
        unit = units.pop() if len(units) == 1 else None
        found.append(" to ".join(dict.fromkeys(ends)) + (f" {unit}" if unit and unit != "1" else ""))
    return "; ".join(found) or "no values"


def _limits(span: Range, meta: VariableMeta, place: str) -> tuple[int | float, int | float]:
    def limit(typed: Scalar | None, end: int) -> int | float:
        if typed is None:
            return (-math.inf, math.inf)[end]
        return period(typed, meta, place)[end] if meta.kind == "time" else number(typed, place)

    low, high = limit(span.low, 0), limit(span.high, 1)
    if low > high:
        raise UserError(
            f"{place}: min ({span.low}) is greater than max ({span.high}). Swap them, whichever way the axis runs. "
            "For a range that wraps around, give a list of two ranges."
        )
    return low, high


def _between(data: np.ndarray, low: int | float, high: int | float) -> np.ndarray:
    if data.dtype.kind == "f":
        return (data >= rounded(float(low), data.dtype)) & (data <= rounded(float(high), data.dtype))
    # Against Python's integers, NumPy compares integers exactly.
    low = math.ceil(low) if math.isfinite(low) else low
    high = math.floor(high) if math.isfinite(high) else high
    return np.asarray((data >= low) & (data <= high), bool)


def _eastward(longitudes: np.ndarray, span: Range, place: str) -> np.ndarray:
    if span.low is None or span.high is None:
        raise UserError(f"{place}: a range of longitudes needs both min and max. It runs eastward from min to max.")
    west, east = float(number(span.low, place)), float(number(span.high, place))
    if not abs(east - west) < TURN - 1e-9:
        return ~np.isnan(longitudes)
    wraps = int(east < west)
    kept = np.zeros(longitudes.shape, bool)
    for count in turns(longitudes, west, east + wraps * TURN):
        kept |= _between(longitudes, float(turned(west, count)), float(turned(east, count + wraps)))
    return kept


def _text_matches(texts: np.ndarray, condition: Condition, place: str) -> np.ndarray:
    if any(isinstance(item, Range) for item in condition):
        raise UserError(
            f"{place}: min and max do not apply to text. List the values instead. A label becomes a number "
            "with {name:int} in `labels`, and dates can be selected with `time`."
        )
    wanted = {item for item in condition if isinstance(item, str)}
    numbers = {item for item in condition if isinstance(item, int | float)}
    distinct = np.unique(texts).tolist()
    if set(distinct) <= set(stamps.SEASONS):
        wanted = {text.upper() for text in wanted}
    # YAML has read `member: 01` as a number by now, so any text that spells the number matches.
    chosen = [text for text in distinct if text in wanted or (numbers and as_number(text) in numbers)]
    return np.isin(texts, np.array(chosen, str))

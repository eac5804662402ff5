"""Which values of a coordinate or label a `select` condition keeps."""

import math
from collections.abc import Collection, Iterable

import numpy as np

from cubetally.cf import stamps
from cubetally.cf.dataset import Variable, VariableMeta
from cubetally.cf.rounding import tolerance
from cubetally.config.specs import Condition, Range, Scalar
from cubetally.errors import UserError, listing
from cubetally.expressions.values import Values
from cubetally.query.comparison import TURN, as_number, comparable, number, period, rounded, turned, turns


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
    if meta.rounding:
        return low - tolerance(meta.rounding, low), high + tolerance(meta.rounding, high)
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

"""What each operator and function does to arrays. Missing values spread, and integers never wrap."""

from dataclasses import dataclass, replace
from functools import reduce
from itertools import product
from typing import Any

import numpy as np

from cubetally.expressions.values import Tolerance, Values

Span = tuple[int, int]


@dataclass(frozen=True, slots=True)
class Operand:
    """An intermediate result of an expression, with what is known about it that decides the next result's type."""

    data: np.ndarray
    mask: np.ndarray | None = None  # broadcasts to `data`
    span: Span | None = None  # of integers only: the least and greatest value that their types allow
    is_constant: bool = False  # made of literals only
    is_scratch: bool = False  # made by the evaluator, which may overwrite it
    tolerance: Tolerance | None = None

    @classmethod
    def of(cls, values: Values) -> "Operand":
        """The operand for a variable's values, which are never overwritten."""
        data = np.asarray(values.data)
        if data.dtype.kind == "b":
            return cls(data.view(np.uint8), values.mask, (0, 1))
        if data.dtype.kind in "iu":
            limits = np.iinfo(data.dtype)
            return cls(data, values.mask, (limits.min, limits.max))
        operand = cls(data, values.mask, tolerance=values.tolerance)
        return cls(data, values.mask, operand.actual_span()) if data.dtype.kind == "O" else operand

    @classmethod
    def literal(cls, value: int | float | str) -> "Operand":
        """The operand for a number or text written in the expression."""
        return cls(np.asarray(value), span=(value, value) if isinstance(value, int) else None, is_constant=True)

    @property
    def is_text(self) -> bool:
        """Whether the operand holds text rather than numbers."""
        return self.data.dtype.kind in "UST"

    def actual_span(self) -> Span:
        """A range that holds 0 and every valid value. Masked fill values must not force Python ints on the rest."""
        valid = True if self.mask is None else ~self.mask
        return int(self.data.min(initial=0, where=valid)), int(self.data.max(initial=0, where=valid))

    def missing(self) -> np.ndarray | None:
        """True where a cell is missing; None if none can be."""
        if self.data.dtype.kind != "f":
            return self.mask
        mask = np.isnan(self.data)
        return mask if mask.any() else None

    def values(self) -> Values:
        """The operand as a result, with its mask in the shape of its data."""
        if self.mask is None:
            return Values(self.data)
        fits = self.mask.shape == self.data.shape
        return Values(self.data, np.asarray(self.mask) if fits else np.broadcast_to(self.mask, self.data.shape))


def _any_of(*masks: np.ndarray | None) -> np.ndarray | None:
    present = [mask for mask in masks if mask is not None]
    return reduce(np.logical_or, present) if present else None


# Integer results that could pass this size are computed as floats. The types decide, so that every block agrees.
EXACT_BITS = 1000

_ARITHMETIC: dict[str, np.ufunc] = {
    "+": np.add,
    "-": np.subtract,
    "*": np.multiply,
    "/": np.divide,
    "**": np.power,
    "neg": np.negative,
    "abs": np.absolute,
    "sqrt": np.sqrt,
    "exp": np.exp,
    "log": np.log,
    "log10": np.log10,
    "sin": np.sin,
    "cos": np.cos,
    "minimum": np.minimum,
    "maximum": np.maximum,
}
_TESTS: dict[str, np.ufunc] = {
    "==": np.equal,
    "!=": np.not_equal,
    "<": np.less,
    "<=": np.less_equal,
    ">": np.greater,
    ">=": np.greater_equal,
    "and": np.logical_and,
    "or": np.logical_or,
    "not": np.logical_not,
}
_MIRRORED = {"<": ">", "<=": ">=", ">": "<", ">=": "<="}
PASSING_ON = ("neg", "abs", "minimum", "maximum", "if", "fill")  # give an operand's values, but for the sign
_SPAN_OPERATORS: dict[str, Any] = {"+": int.__add__, "-": int.__sub__, "*": int.__mul__, "neg": int.__neg__}
_SPAN_OPERATORS |= {"minimum": min, "maximum": max}


def apply(operator: str, operands: list[Operand]) -> Operand:
    """The result of one operator or function. Call with NumPy's warnings off; scratch operands may be overwritten."""
    spans = [operand.span for operand in operands if operand.span]
    if operator in _TESTS:
        result = _test(operator, operands)
    elif operator == "if":
        result = _chosen(_truth(operands[0]), operands[0].missing(), operands[1:])
    elif operator == "fill":
        missing = operands[0].missing()
        result = _chosen(np.ones((), bool) if missing is None else ~missing, None, operands)
    elif len(spans) == len(operands) and (span := _result_span(operator, spans, operands[-1])):
        result = _on_integers(operator, operands, span)
    else:
        result = _on_floats(operator, operands)
    if operator in PASSING_ON and any(operand.tolerance for operand in operands):
        result = replace(result, tolerance=_passed_tolerance(operator, operands))
    if all(operand.is_constant for operand in operands) and result.mask is None:
        return Operand.literal(result.data.item())
    return result


def _test(operator: str, operands: list[Operand]) -> Operand:
    arrays: list[Any] = [operand.data for operand in operands]
    if operator in ("and", "or", "not"):
        arrays = [_truth(operand) for operand in operands]
    elif operands[0].is_constant != operands[1].is_constant:
        side = int(operands[1].is_constant)
        if (data := operands[1 - side]).tolerance and data.data.dtype.kind == "f":
            operator = operator if side else _MIRRORED.get(operator, operator)
            outcome = _within(operator, data.data, float(arrays[side]), data.tolerance(float(arrays[side])))
            return Operand(outcome.view(np.uint8), _any_of(*(operand.missing() for operand in operands)), (0, 1))
        arrays[side] = _in_precision_of(arrays[side].item(), arrays[1 - side].dtype)
    outcome = np.asarray(_TESTS[operator](*arrays), bool)
    return Operand(outcome.view(np.uint8), _any_of(*(operand.missing() for operand in operands)), (0, 1))


def _within(operator: str, data: np.ndarray, number: float, tolerance: float) -> np.ndarray:
    """A comparison with a number, to which all values within `tolerance` of it are equal."""
    low, high = np.float64(number - tolerance), np.float64(number + tolerance)
    if operator in ("==", "!="):
        equal = (data >= low) & (data <= high)
        return np.asarray(equal if operator == "==" else ~equal)
    return np.asarray(_TESTS[operator](data, low if operator in ("<", ">=") else high))


def _passed_tolerance(operator: str, operands: list[Operand]) -> Tolerance:
    signs = {"neg": (-1,), "abs": (-1, 1)}.get(operator, (1,))
    own = [operand.tolerance for operand in operands if operand.tolerance]
    return lambda number: max(tolerance(sign * number) for tolerance in own for sign in signs)


def _chosen(holds: np.ndarray, undefined: np.ndarray | None, choices: list[Operand]) -> Operand:
    """The first choice where `holds`, and elsewhere the second, or missing if there is none."""
    first, last = choices[0], choices[-1]
    if len(choices) == 1:
        undefined = _any_of(undefined, ~holds)
    if any(choice.mask is not None for choice in choices):
        masks = (False if choice.mask is None else choice.mask for choice in (first, last))
        undefined = _any_of(undefined, np.where(holds, *masks))
    if first.span and last.span:
        span = min(first.span[0], last.span[0]), max(first.span[1], last.span[1])
        dtype = np.dtype(np.uint8 if span[0] >= 0 and span[1] < 256 else np.int64 if _fit_int64(span) else object)
    else:
        # Keeping float32 lets `fill(x, 0) >= 0.1` compare as `x >= 0.1` does.
        stays_float32 = not all(choice.is_constant for choice in choices) and all(map(_fits_float32, choices))
        span, dtype = None, np.dtype(np.float32 if stays_float32 else np.float64)
    data = np.where(holds, first.data.astype(dtype, copy=False), last.data.astype(dtype, copy=False))
    if span is None and undefined is not None:
        return Operand(np.where(undefined, dtype.type(np.nan), data), is_scratch=True)
    return Operand(data, undefined, span, is_scratch=True)


def _fits_float32(operand: Operand) -> bool:
    if operand.is_constant:
        return bool(float(operand.data.astype(np.float32)) == operand.data.item())
    return operand.data.dtype == np.float32


def _truth(operand: Operand) -> np.ndarray:
    return operand.data.view(bool) if operand.span == (0, 1) and operand.data.itemsize == 1 else operand.data != 0


def _in_precision_of(literal: Any, dtype: np.dtype) -> Any:
    """A literal takes the precision of the floats that it is compared with, so that `x == 0.1` holds in float32."""
    if dtype.kind != "f":
        return literal
    limits = np.finfo(dtype)
    in_range = literal == 0 or float(limits.tiny) <= abs(literal) <= float(limits.max)
    return dtype.type(literal) if in_range else np.float64(literal)


def _result_span(operator: str, spans: list[Span], last: Operand) -> Span | None:
    """The range of an integer result; None if the result is a float."""
    largest = max(map(abs, spans[0]))
    if operator in _SPAN_OPERATORS:
        ends = [_SPAN_OPERATORS[operator](*corner) for corner in product(*spans)]
    elif operator == "abs":
        ends = [0, largest]
    elif operator == "**" and last.is_constant and 0 <= spans[1][0] * max(largest - 1, 1).bit_length() <= EXACT_BITS:
        reach = largest ** spans[1][0]
        ends = [-reach if spans[0][0] < 0 else 0, reach]
    else:
        return None
    return (min(ends), max(ends)) if max(map(abs, ends)).bit_length() <= EXACT_BITS else None


def _fit_int64(*spans: Span | None) -> bool:
    return all(span and span[0] >= -(2**63) and span[1] < 2**63 for span in spans)


def _on_integers(operator: str, operands: list[Operand], span: Span) -> Operand:
    fits = _fit_int64(span, *(operand.span for operand in operands))
    if not fits:
        spans = [
            operand.span if operand.is_constant and operand.span else operand.actual_span() for operand in operands
        ]
        fits = _fit_int64(_result_span(operator, spans, operands[-1]), *spans)
    if fits:
        data = _call(_ARITHMETIC[operator], operands, np.dtype(np.int64))
    else:
        data = np.asarray(_ARITHMETIC[operator](*(operand.data.astype(object) for operand in operands)), object)
    return Operand(data, _any_of(*(operand.mask for operand in operands)), span, is_scratch=True)


def _on_floats(operator: str, operands: list[Operand]) -> Operand:
    function, first, last = _ARITHMETIC[operator], operands[0], operands[-1]
    undefined = [operand.mask for operand in operands]
    if operator in ("/", "log", "log10"):
        undefined.append(last.data == 0)
    elif operator == "**" and last.is_constant and last.data == 2:
        function, operands = np.square, [first]
    elif operator == "**" and not (last.is_constant and last.data > 0):
        # NumPy has nan ** 0 == 1 ** nan == 1.
        undefined += [first.missing(), last.missing(), (first.data == 0) & (last.data < 0)]
    # A change of sign is exact, and keeping float32 lets `abs(x) <= 0.1` compare as `x <= 0.1` does.
    keeps_type = operator in ("neg", "abs") and first.data.dtype.kind == "f"
    data = _call(function, operands, np.dtype(first.data.dtype.type if keeps_type else np.float64))
    for mask in undefined:
        if mask is not None and np.any(mask):
            np.copyto(data, np.nan, where=mask)
    return Operand(data, is_scratch=True)


def _call(function: np.ufunc, operands: list[Operand], dtype: np.dtype) -> np.ndarray:
    """Calls a ufunc in `dtype`, without widened copies. The result goes into a scratch operand if one fits."""
    operands = [
        replace(operand, data=_without_objects(operand, dtype)) if operand.data.dtype == object else operand
        for operand in operands
    ]
    shape = np.broadcast_shapes(*(operand.data.shape for operand in operands))
    spare = (
        operand.data
        for operand in operands
        if operand.is_scratch and operand.data.shape == shape and operand.data.dtype == dtype
    )
    return np.asarray(
        function(*(operand.data for operand in operands), out=next(spare, None), dtype=dtype, casting="unsafe")
    )


def _without_objects(operand: Operand, dtype: np.dtype) -> np.ndarray:
    return (operand.data if operand.mask is None else np.where(operand.mask, 0, operand.data)).astype(dtype)

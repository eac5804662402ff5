"""What each operator and function does to arrays with gaps."""

from dataclasses import dataclass, replace
from functools import reduce
from itertools import product
from typing import Any

import numpy as np

from cubetally.expressions.values import Values

Span = tuple[int, int]


@dataclass(frozen=True, slots=True)
class Operand:
    data: np.ndarray
    mask: np.ndarray | None = None  # broadcasts to `data`
    span: Span | None = None  # of integers only: the least and greatest value that their types allow
    is_constant: bool = False  # made of literals only
    is_scratch: bool = False  # made by the evaluator, which may overwrite it

    @classmethod
    def of(cls, values: Values) -> "Operand":
        data = np.asarray(values.data)
        if data.dtype.kind == "b":
            return cls(data.view(np.uint8), values.mask, (0, 1))
        if data.dtype.kind in "iu":
            limits = np.iinfo(data.dtype)
            return cls(data, values.mask, (limits.min, limits.max))
        term = cls(data, values.mask)
        return cls(data, values.mask, term.actual_span()) if data.dtype.kind == "O" else term

    @classmethod
    def literal(cls, value: int | float | str) -> "Operand":
        return cls(np.asarray(value), span=(value, value) if isinstance(value, int) else None, is_constant=True)

    @property
    def is_text(self) -> bool:
        return self.data.dtype.kind in "UST"

    def actual_span(self) -> Span:
        """Holds 0 and every valid value. A fill value under a gap must not force Python integers on the rest."""
        valid = True if self.mask is None else ~self.mask
        return int(self.data.min(initial=0, where=valid)), int(self.data.max(initial=0, where=valid))

    def missing(self) -> np.ndarray | None:
        if self.data.dtype.kind != "f":
            return self.mask
        mask = np.isnan(self.data)
        return mask if mask.any() else None

    def values(self) -> Values:
        if self.mask is None:
            return Values(self.data)
        fits = self.mask.shape == self.data.shape
        return Values(self.data, np.asarray(self.mask) if fits else np.broadcast_to(self.mask, self.data.shape))


def either(*masks: np.ndarray | None) -> np.ndarray | None:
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
_CORNERS: dict[str, Any] = {"+": int.__add__, "-": int.__sub__, "*": int.__mul__, "neg": int.__neg__}
_CORNERS |= {"minimum": min, "maximum": max}


def apply(operator: str, terms: list[Operand]) -> Operand:
    """Call with NumPy's warnings off. Scratch terms may be overwritten."""
    spans = [term.span for term in terms if term.span]
    if operator in _TESTS:
        result = _test(operator, terms)
    elif len(spans) == len(terms) and (span := _result_span(operator, spans, terms[-1])):
        result = _on_integers(operator, terms, span)
    else:
        result = _on_floats(operator, terms)
    return (
        Operand.literal(result.data.item())
        if all(term.is_constant for term in terms) and result.mask is None
        else result
    )


def _test(operator: str, terms: list[Operand]) -> Operand:
    operands: list[Any] = [term.data for term in terms]
    if operator in ("and", "or", "not"):
        operands = [_truth(term) for term in terms]
    elif terms[0].is_constant != terms[1].is_constant:
        side = int(terms[1].is_constant)
        operands[side] = _met_by(operands[side].item(), operands[1 - side].dtype)
    outcome = np.asarray(_TESTS[operator](*operands), bool)
    return Operand(outcome.view(np.uint8), either(*(term.missing() for term in terms)), (0, 1))


def _truth(term: Operand) -> np.ndarray:
    return term.data.view(bool) if term.span == (0, 1) and term.data.itemsize == 1 else term.data != 0


def _met_by(literal: Any, dtype: np.dtype) -> Any:
    """A literal takes the precision of the floats that it is compared with, so that `x == 0.1` holds in float32."""
    if dtype.kind != "f":
        return literal
    limits = np.finfo(dtype)
    in_range = literal == 0 or float(limits.tiny) <= abs(literal) <= float(limits.max)
    return dtype.type(literal) if in_range else np.float64(literal)


def _result_span(operator: str, spans: list[Span], last: Operand) -> Span | None:
    """The range of an integer result; None if the result is a float."""
    largest = max(map(abs, spans[0]))
    if operator in _CORNERS:
        ends = [_CORNERS[operator](*corner) for corner in product(*spans)]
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


def _on_integers(operator: str, terms: list[Operand], span: Span) -> Operand:
    fits = _fit_int64(span, *(term.span for term in terms))
    if not fits:
        spans = [term.span if term.is_constant and term.span else term.actual_span() for term in terms]
        fits = _fit_int64(_result_span(operator, spans, terms[-1]), *spans)
    if fits:
        data = _call(_ARITHMETIC[operator], terms, np.dtype(np.int64))
    else:
        data = np.asarray(_ARITHMETIC[operator](*(term.data.astype(object) for term in terms)), object)
    return Operand(data, either(*(term.mask for term in terms)), span, is_scratch=True)


def _on_floats(operator: str, terms: list[Operand]) -> Operand:
    function, first, last = _ARITHMETIC[operator], terms[0], terms[-1]
    undefined = [term.mask for term in terms]
    if operator in ("/", "log", "log10"):
        undefined.append(last.data == 0)
    elif operator == "**" and last.is_constant and last.data == 2:
        function, terms = np.square, [first]
    elif operator == "**" and not (last.is_constant and last.data > 0):
        # NumPy has nan ** 0 == 1 ** nan == 1.
        undefined += [first.missing(), last.missing(), (first.data == 0) & (last.data < 0)]
    # A change of sign is exact, and keeping float32 lets `abs(x) <= 0.1` compare as `x <= 0.1` does.
    keeps_type = operator in ("neg", "abs") and first.data.dtype.kind == "f"
    data = _call(function, terms, np.dtype(first.data.dtype.type if keeps_type else np.float64))
    for mask in undefined:
        if mask is not None and np.any(mask):
            np.copyto(data, np.nan, where=mask)
    return Operand(data, is_scratch=True)


def _call(function: np.ufunc, terms: list[Operand], dtype: np.dtype) -> np.ndarray:
    """Operands are widened piecewise inside NumPy's loop, and the result goes into a scratch operand if one fits."""
    terms = [replace(term, data=_without_objects(term, dtype)) if term.data.dtype == object else term for term in terms]
    shape = np.broadcast_shapes(*(term.data.shape for term in terms))
    spare = (term.data for term in terms if term.is_scratch and term.data.shape == shape and term.data.dtype == dtype)
    return np.asarray(function(*(term.data for term in terms), out=next(spare, None), dtype=dtype, casting="unsafe"))


def _without_objects(term: Operand, dtype: np.dtype) -> np.ndarray:
    return (term.data if term.mask is None else np.where(term.mask, 0, term.data)).astype(dtype)

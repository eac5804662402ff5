"""A value on its way through an expression."""

from dataclasses import dataclass
from functools import reduce

import numpy as np

from cubetally.expressions.values import Values

Span = tuple[int, int]


@dataclass(frozen=True, slots=True)
class Term:
    data: np.ndarray
    gaps: np.ndarray | None = None  # broadcasts to `data`
    span: Span | None = None  # of integers only: the least and greatest value that their types allow
    is_constant: bool = False  # made of literals only
    is_scratch: bool = False  # made by the evaluator, which may overwrite it

    @classmethod
    def of(cls, values: Values) -> "Term":
        data = np.asarray(values.data)
        if data.dtype.kind == "b":
            return cls(data.view(np.uint8), values.gaps, (0, 1))
        if data.dtype.kind in "iu":
            limits = np.iinfo(data.dtype)
            return cls(data, values.gaps, (limits.min, limits.max))
        term = cls(data, values.gaps)
        return cls(data, values.gaps, term.actual_span()) if data.dtype.kind == "O" else term

    @classmethod
    def literal(cls, value: int | float | str) -> "Term":
        return cls(np.asarray(value), span=(value, value) if isinstance(value, int) else None, is_constant=True)

    @property
    def is_text(self) -> bool:
        return self.data.dtype.kind in "UST"

    def actual_span(self) -> Span:
        """Holds 0 and every valid value. A fill value under a gap must not force Python integers on the rest."""
        valid = True if self.gaps is None else ~self.gaps
        return int(self.data.min(initial=0, where=valid)), int(self.data.max(initial=0, where=valid))

    def missing(self) -> np.ndarray | None:
        if self.data.dtype.kind != "f":
            return self.gaps
        gaps = np.isnan(self.data)
        return gaps if gaps.any() else None

    def values(self) -> Values:
        if self.gaps is None:
            return Values(self.data)
        fits = self.gaps.shape == self.data.shape
        return Values(self.data, np.asarray(self.gaps) if fits else np.broadcast_to(self.gaps, self.data.shape))


def either(*masks: np.ndarray | None) -> np.ndarray | None:
    present = [mask for mask in masks if mask is not None]
    return reduce(np.logical_or, present) if present else None

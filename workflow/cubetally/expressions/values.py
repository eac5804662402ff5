"""The array type of the whole package: numbers or text, some of which may be missing."""

from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np

Tolerance = Callable[[float], float]  # how far from a number a value may be, and still count as equal to it


@dataclass(frozen=True, slots=True)
class Values:
    """An array and its missing cells. Floats mark those with NaN; integers, times and text with `mask`.

    Integers past 64 bits are Python ints in an object array. Text is a `U` array.
    """

    data: np.ndarray
    mask: np.ndarray | None = None  # True where missing, in the shape of `data`; None for floats, or if none is
    tolerance: Tolerance | None = field(default=None, kw_only=True)  # for comparisons in an expression

    def missing(self) -> np.ndarray:
        """True where a cell is missing, whatever the type."""
        if self.data.dtype.kind == "f":
            return np.isnan(self.data)
        return np.zeros(self.data.shape, bool) if self.mask is None else self.mask

    def has_value(self) -> bool:
        """Whether any cell is not missing. The first one usually tells."""
        if self.data.dtype.kind != "f":
            return self.data.size > 0 and (self.mask is None or not self.mask.all())
        return not (np.isnan(self.data.flat[:1]).all() and np.isnan(self.data).all())

    def floats(self) -> np.ndarray:
        """The values as float64, with NaN where they are missing. May be `data` itself."""
        data = self.data.astype(np.float64, copy=False)
        return data if self.mask is None else np.where(self.mask, np.nan, data)

    def masked(self, lost: np.ndarray) -> "Values":
        """The values, missing also where `lost` is True."""
        if not lost.any():
            return self
        if self.data.dtype.kind == "f":
            return Values(np.where(lost, self.data.dtype.type(np.nan), self.data))
        return Values(self.data, np.asarray(self.missing() | lost))

    def rearranged(self, change: Callable[[np.ndarray], np.ndarray]) -> "Values":
        """The values after `change` has indexed, reshaped or broadcast the data and the mask alike."""
        return Values(np.asarray(change(self.data)), None if self.mask is None else np.asarray(change(self.mask)))

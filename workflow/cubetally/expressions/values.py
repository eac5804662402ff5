"""An array with gaps."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True, slots=True)
class Values:
    """Floats mark a gap with NaN, and have no `gaps`. Integers, times and text use `gaps`, if they have any.

    Integers past 64 bits are Python ints in an object array. Text is a `U` array.
    """

    data: np.ndarray
    mask: np.ndarray | None = None  # bool, of the shape of `data`

    def missing(self) -> np.ndarray:
        if self.data.dtype.kind == "f":
            return np.isnan(self.data)
        return np.zeros(self.data.shape, bool) if self.mask is None else self.mask

    def floats(self) -> np.ndarray:
        """As float64, with NaN in the gaps. May be `data` itself."""
        data = self.data.astype(np.float64, copy=False)
        return data if self.mask is None else np.where(self.mask, np.nan, data)

    def rearranged(self, change: Callable[[np.ndarray], np.ndarray]) -> "Values":
        """Index, reshape or broadcast the data and the gaps alike."""
        return Values(np.asarray(change(self.data)), None if self.mask is None else np.asarray(change(self.mask)))

"""Notices, while a variable is read, values that look like markers of missing data and are not declared as such.

Only the least and greatest value of each block are looked at, which decoding needs anyway.
"""

import math
import threading
from collections.abc import Collection
from typing import Any

import numpy as np

from cubetally.cf.rounding import FLOAT32_MAX

_NINES = (999.9, 999.99, 9999, 9999.9, 9999.99, 99999, 99999.9, 999999, 9999999, 99999999, 999999999)
_HUGE = (1e10, 1e15, 1e20, 9.999e20, 1e30, 1e32, 9e33, 9.99e33, 1e34, 1e35, 1e36, 9.97e36, 9.99e36, 1e37, 1e38, 3.4e38)
_LOW = (-99, -99.9, -99.99, -999, -999.999, -7777, -8888, -9998, -9.99e8)
_NAMED = {*_LOW, *(sign * number for number in (*_NINES, *_HUGE, FLOAT32_MAX) for sign in (-1, 1))}
USUAL_MARKERS = frozenset(_NAMED | {float(np.float32(number)) for number in _NAMED})
TYPE_LIMITS = frozenset({-32768, -32767, 32767, -(2**31), 1 - 2**31, 2**31 - 1})  # which packed values reach by design
HUGE_GAP = 1e-4  # a huge number is no marker if data come within this factor of it


class MarkerWatch:
    """The suspect values that a variable was seen to hold, and the range of its others. Safe from several threads.

    `fill` is a Zarr fill value that may be meant as a marker.
    """

    def __init__(self, suspects: Collection[float], fill: float | None = None) -> None:
        self._suspects, self._fill = suspects, fill
        self._seen: set[float] = set()
        self.least, self.greatest = math.inf, -math.inf
        self._lock = threading.Lock()

    def look(self, values: np.ndarray, extremes: tuple[Any, Any] | None = None) -> None:
        """Take note of some stored values, none of which is a declared marker. NaN is passed over."""
        if not values.size:
            return
        low, high = map(float, extremes or extremes_of(values))
        while found := [end for end, side in ((low, -1), (high, 1)) if self._is_suspect(end, side)]:
            self._seen.add(found[0])
            values = values[values != values.dtype.type(found[0] if values.dtype.kind == "f" else int(found[0]))]
            if not values.size:
                return
            low, high = map(float, extremes_of(values))
        if low < self.least or high > self.greatest:
            with self._lock:
                self.least, self.greatest = min(self.least, low), max(self.greatest, high)

    def markers(self) -> list[float]:
        """The suspect values that lie far from all others. Data that merely reach such a value come near it too."""
        return sorted(filter(self._is_apart, self._seen.copy()))

    def _is_suspect(self, value: float, side: int) -> bool:
        if value == self._fill:  # once it is known to be data, it is not worth another pass
            return bool(value) or self.least > self.greatest or self._is_far_from_zero()
        return value * side > 0 and value in self._suspects

    def _is_apart(self, value: float) -> bool:
        if self.least > self.greatest:
            return value != 0
        if value == 0:
            return self._is_far_from_zero() and (self.least < self.greatest or abs(self.least) > 100)  # no mask
        if value == self._fill:
            return not self.least <= value <= self.greatest
        nearest = self.least if value < 0 else self.greatest
        return nearest / value < (HUGE_GAP if abs(value) >= _HUGE[0] else 0.5)

    def _is_far_from_zero(self) -> bool:
        return 2 * (self.greatest - self.least) < max(self.least, -self.greatest)


class UnpackedWatch(MarkerWatch):
    """A watch of values that xarray has unpacked, which also looks at the integers that they were stored as."""

    def __init__(self, suspects: Collection[float], fill: float | None, scale: float, offset: float) -> None:
        super().__init__(suspects, fill)
        self._scale, self._offset = scale, offset
        self._stored = MarkerWatch(USUAL_MARKERS.intersection(suspects))

    def look(self, values: np.ndarray, extremes: tuple[Any, Any] | None = None) -> None:
        if values.size:
            super().look(values, extremes := extremes or extremes_of(values))
            ends = self._packed(np.array(extremes))
            self._stored.look(ends if USUAL_MARKERS.isdisjoint(ends.tolist()) else self._packed(values))

    def markers(self) -> list[float]:
        return self._stored.markers() or super().markers()

    def _packed(self, values: np.ndarray) -> np.ndarray:
        return np.asarray(np.rint((values.astype(np.float64) - self._offset) / self._scale))


def extremes_of(values: np.ndarray) -> tuple[Any, Any]:
    """The least and the greatest of some values, of which there is at least one. NaN if all are."""
    return np.fmin.reduce(values, None), np.fmax.reduce(values, None)

"""Sums, minima and maxima over a window that moves along the first axis."""

from collections.abc import Callable
from math import prod
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from cubetally.expressions.values import Values
from cubetally.statistics import compilation, integers, kernels
from cubetally.statistics.cells import native

TILE = 256  # series that are taken through all steps together, so that both passes stay in the processor's cache


def rolling(statistic: str, values: Values, steps: np.ndarray, length: int) -> Values:
    """The "sum", "mean", "min" or "max" of each `length` consecutive positions; missing if one of them is.

    Position i of the result is the window that begins at i. `steps` numbers the positions, and decides the order of
    additions in the compiled loop, so that a window has the same bits in every block.
    """
    data = native(values.data)
    dtype = data.dtype
    if statistic in ("sum", "mean"):
        if dtype.kind == "f":
            dtype = np.dtype(np.float64)
        else:
            largest = 256**data.itemsize if data.itemsize < 8 else integers.magnitude(data)
            dtype = np.dtype(np.int64 if dtype.kind != "O" and largest * length < integers.LIMIT else object)
            data = data.astype(dtype) if data.itemsize == 8 else data
    result = Values(
        _reduced("sum" if statistic == "mean" else statistic, data, dtype, steps, length),
        None if values.mask is None else _reduced("max", values.mask.view(np.uint8), np.uint8, steps, length) > 0,
    )
    return Values(result.floats() / length) if statistic == "mean" else result


def _reduced(statistic: str, data: np.ndarray, dtype: Any, steps: np.ndarray, length: int) -> np.ndarray:
    ufunc, step = _OPERATIONS[statistic]
    if data.size * length < 4 * kernels.FEWEST_CELLS or dtype == object:  # noqa: E721
        with np.errstate(all="ignore"):
            return ufunc.reduce(sliding_window_view(data, length, 0), -1, dtype)
    result, phases = np.empty(data.shape, dtype), (steps % length).astype(np.int64)
    source, width = np.require(data, requirements=("C", "A")), prod(data.shape[1:])
    compilation.call(_loop, (step,), source, result, np.empty(TILE, dtype), phases, len(data), width, length)
    return result[: len(data) - length + 1]


def _loop(step: Callable) -> Callable:
    """Van Herk's method, which takes the same time for any length.

    The steps are cut into stretches of `length`. A window is the end of one stretch and the beginning of the next.
    """

    def loop(data, result, running, phases, count, width, length):  # type: ignore[no-untyped-def]
        for tile in range((width + TILE - 1) // TILE):
            first = tile * TILE
            lanes = TILE if width - first > TILE else width - first
            for back in range(count):
                at = (count - 1 - back) * width + first
                if back == 0 or phases[count - 1 - back] == length - 1:
                    for lane in range(lanes):
                        running[lane] = data[at + lane]
                        result[at + lane] = running[lane]
                else:
                    for lane in range(lanes):
                        running[lane] = step(running[lane], data[at + lane])
                        result[at + lane] = running[lane]
            for last in range(count):
                at = last * width + first
                if last == 0 or phases[last] == 0:
                    for lane in range(lanes):
                        running[lane] = data[at + lane]
                else:
                    for lane in range(lanes):
                        running[lane] = step(running[lane], data[at + lane])
                if last >= length - 1 and phases[last] != length - 1:
                    at -= (length - 1) * width
                    for lane in range(lanes):
                        result[at + lane] = step(result[at + lane], running[lane])

    return loop


def _add(a: Any, b: Any) -> Any:
    return a + b


def _lesser(a: Any, b: Any) -> Any:
    return a if (a < b) | (a != a) else b


def _greater(a: Any, b: Any) -> Any:
    return a if (a > b) | (a != a) else b


_OPERATIONS: dict[str, tuple[np.ufunc, Callable]] = {
    "sum": (np.add, _add),
    "min": (np.minimum, _lesser),
    "max": (np.maximum, _greater),
}

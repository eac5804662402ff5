"""Exact sums, sums of squares and extremes of a chunk of integers along some adjacent axes, in one compiled pass.

The states of count, sum, mean, var, std, min and max follow from such a summary, which is far smaller than the chunk.
A reader can make it while it decompresses, without ever holding the chunk: see `io.blosc_blocks`.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from cubetally.statistics import compilation

VECTOR = 32  # cells that the processor takes at a time
MOST_LANES = 512
CELLS_PER_LANE = 24  # what makes adding up the lanes cheap beside the loop
MOST_PER_LANE = 2**15  # cells, so that the sum in a lane of twice their width cannot wrap


@dataclass(frozen=True)
class SummaryRequest:
    """The axes `first` to `last` of a C-ordered chunk, and what is wanted along them beside the sum."""

    shape: tuple[int, ...]
    first: int
    last: int
    squares: bool
    extremes: bool

    @cached_property
    def count(self) -> int:
        """The cells behind each number of the summary."""
        return math.prod(self.shape[self.first : self.last + 1])

    @cached_property
    def period(self) -> int:
        """The cells after which the chunk's memory comes back to the same number of the summary."""
        return math.prod(self.shape[self.last + 1 :])

    @cached_property
    def lanes(self) -> int:
        """How many running sums the loop keeps side by side: whole periods, and whole vectors if that is affordable."""
        lanes = math.lcm(self.period, VECTOR)
        lanes = lanes if lanes <= MOST_LANES else self.period
        while 2 * lanes <= min(MOST_LANES, self.count * self.period // CELLS_PER_LANE):
            lanes *= 2
        return lanes

    @cached_property
    def summary_shape(self) -> tuple[int, ...]:
        return tuple(1 if self.first <= axis <= self.last else length for axis, length in enumerate(self.shape))


@dataclass(frozen=True)
class Summary:
    """The arrays have the chunk's rank, and length 1 along the summarised axes. Those not asked for are meaningless."""

    count: int
    total: np.ndarray
    squares: np.ndarray
    low: np.ndarray
    high: np.ndarray

    def rearranged(self, change: Callable[[np.ndarray], np.ndarray]) -> "Summary":
        return Summary(self.count, *map(change, (self.total, self.squares, self.low, self.high)))


def can_summarize(dtype: np.dtype, squares: bool) -> bool:
    """Whether the sums that are wanted of this type stay within 64 bits."""
    return dtype.kind in "iu" and dtype.itemsize in ((2,) if squares else (2, 4))


def summarize(chunk: np.ndarray, request: SummaryRequest) -> Summary:
    """The summary of a decoded chunk."""
    chunk = np.ascontiguousarray(chunk)
    summary, arguments = new_summary(request, chunk.dtype)
    compilation.call(_loop, (add_cells, request.squares, request.extremes), chunk, chunk.size, *arguments)
    return summary


def new_summary(request: SummaryRequest, dtype: np.dtype) -> tuple[Summary, tuple[Any, ...]]:
    """The summary of no cells, and the `state` with which `add_cells` fills it."""
    shape, limits, lanes = request.summary_shape, np.iinfo(dtype), request.lanes
    total = np.zeros(shape, np.int64)
    squares = np.zeros(shape, np.int64) if request.squares else total
    low, high = (
        np.full(shape if request.extremes else (1,) * len(shape), end, dtype) for end in (limits.max, limits.min)
    )
    running = np.empty(lanes, f"i{2 * dtype.itemsize}"), np.empty(lanes, np.int64), np.empty(2 * lanes, dtype)
    state = request.count * request.period, request.period, lanes, *running, total, squares, low, high
    return Summary(request.count, total, squares, low, high), state


def _loop(add: Callable, with_squares: bool, with_extremes: bool) -> Callable:
    def loop(values, size, length, period, lanes, sums, powers, ends, total, squares, low, high):  # type: ignore[no-untyped-def]
        state = (length, period, lanes, sums, powers, ends, total, squares, low, high)
        add(values, size, 0, False, with_squares, with_extremes, state)

    return loop


def add_cells(
    values: Any, size: int, position: int, all_zero: bool, with_squares: bool, with_extremes: bool, state: Any
) -> None:
    """Adds `size` cells that lie from `position` on in the chunk. Runs compiled; `values` is not read if `all_zero`."""
    length, period, lanes, sums, powers, ends, total, squares, low, high = state
    done = 0
    while done < size and (with_extremes or not all_zero):
        row, within = (position + done) // length * period, (position + done) % length
        cells = min(size - done, length - within, lanes * MOST_PER_LANE)
        used = min(cells, period if all_zero else lanes)
        for lane in range(used):
            sums[lane] = 0
        for lane in range(used if with_squares else 0):
            powers[lane] = 0
        for lane in range(used if with_extremes else 0):
            ends[lane] = ends[lanes + lane] = 0 if all_zero else values[done + lane]
        # A loop for each statistic, because with few arrays the compiler can tell that they do not overlap.
        for turn in range(0 if all_zero else (cells + lanes - 1) // lanes):
            start = done + turn * lanes
            run = min(lanes, done + cells - start)
            for lane in range(run):
                sums[lane] += values[start + lane]
            for lane in range(run if with_squares else 0):
                powers[lane] += np.int64(values[start + lane]) * np.int64(values[start + lane])
            for lane in range(run if with_extremes else 0):
                ends[lane] = min(ends[lane], values[start + lane])
            for lane in range(run if with_extremes else 0):
                ends[lanes + lane] = max(ends[lanes + lane], values[start + lane])
        place = within % period
        for lane in range(used):
            total[row + place] += sums[lane]
            if with_squares:
                squares[row + place] += powers[lane]
            if with_extremes:
                low[row + place] = min(low[row + place], ends[lane])
                high[row + place] = max(high[row + place], ends[lanes + lane])
            place = place + 1 if place + 1 < period else 0
        done += cells

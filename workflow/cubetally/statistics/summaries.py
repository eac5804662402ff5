"""Exact sums, sums of squares and extremes of a chunk of integers along some adjacent axes, in one compiled pass.

The states of count, sum, mean, var, std, min and max follow from such a summary, which is far smaller than the chunk.
A reader can make it while it decompresses, without ever holding the chunk: see `io.blosc_blocks`.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, cached_property
from typing import Any

import numpy as np

from cubetally.statistics import compilation

VECTOR = 32  # cells that the processor takes at a time
MOST_LANES = 512
TURNS = 4  # cells that are added to a lane at a time
CELLS_PER_LANE = 24  # what makes adding up the lanes cheap beside the loop
MOST_PER_LANE = 2**15  # cells, so that the sum in a lane of twice their width cannot wrap
MOST_BYTES_PER_LANE = 2**7  # likewise
MOST_CELLS = 2**31 - 1  # behind a number of a summary, so that it cannot wrap


@dataclass(frozen=True)
class SummaryRequest:
    """The axes `first` to `last` of a C-ordered chunk, and what is wanted along them beside the sum."""

    shape: tuple[int, ...]
    first: int
    last: int
    squares: bool
    extremes: bool
    span: range | None = None  # the positions along the axis `first` that count, if not all

    @cached_property
    def count(self) -> int:
        """The cells behind each number of the summary."""
        return len(self.span or range(self.shape[self.first])) * math.prod(self.shape[self.first + 1 : self.last + 1])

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
    def sizes(self) -> np.ndarray:
        """For the loop, which sees the chunk as rows: a row's cells, the range of those that count, period, lanes."""
        span, stride = self.span or range(self.shape[self.first]), math.prod(self.shape[self.first + 1 :])
        row = self.shape[self.first] * stride
        return np.array([row, span.start * stride, span.stop * stride, self.period, self.lanes], np.int64)

    @cached_property
    def summary_shape(self) -> tuple[int, ...]:
        """The chunk's shape, with length 1 along the summarised axes."""
        return tuple(1 if self.first <= axis <= self.last else length for axis, length in enumerate(self.shape))


@dataclass(frozen=True)
class Summary:
    """The arrays have the chunk's rank, and length 1 along the summarised axes. Those not asked for are meaningless."""

    count: int
    total: np.ndarray
    squares: np.ndarray
    low: np.ndarray
    high: np.ndarray

    @classmethod
    def of_constant(cls, value: np.ndarray, count: int, shape: tuple[int, ...]) -> "Summary":
        """The summary of this shape with `count` cells of one value, at most `MOST_CELLS`, behind each number."""
        square = value.item() ** 2 if can_summarize(value.dtype, squares=True) else 0
        numbers = np.int64(count * value.item()), np.int64(count * square), value, value
        return cls(count, *(np.broadcast_to(number, shape) for number in numbers))

    @property
    def nbytes(self) -> int:
        """The memory that the summary takes, at most."""
        return sum(array.nbytes for array in (self.total, self.squares, self.low, self.high))

    def rearranged(self, change: Callable[[np.ndarray], np.ndarray]) -> "Summary":
        """The summary with `change` applied to each array."""
        return Summary(self.count, *map(change, (self.total, self.squares, self.low, self.high)))

    def along(self, axes: tuple[int, ...]) -> "Summary":
        """The summary along these axes too."""
        if (more := math.prod(self.total.shape[axis] for axis in axes)) == 1:
            return self
        total, squares = (array.sum(axes, keepdims=True) for array in (self.total, self.squares))
        low, high = self.low.min(axes, keepdims=True), self.high.max(axes, keepdims=True)
        return Summary(self.count * more, total, squares, low, high)

    def __add__(self, other: "Summary") -> "Summary":
        """The summary of the cells of both. Their counts must come to `MOST_CELLS` at most."""
        low, high = np.minimum(self.low, other.low), np.maximum(self.high, other.high)
        return Summary(self.count + other.count, self.total + other.total, self.squares + other.squares, low, high)


def can_summarize(dtype: np.dtype, squares: bool) -> bool:
    """Whether the sums that are wanted of this type stay within 64 bits."""
    return dtype.kind in "iu" and dtype.itemsize in ((2,) if squares else (2, 4))


def summarize(chunk: np.ndarray, request: SummaryRequest) -> Summary:
    """The summary of a decoded chunk."""
    chunk = np.ascontiguousarray(chunk)
    summary, state = new_summary(request, chunk.dtype, chunk.itemsize)
    add = adder(request.squares, request.extremes, chunk.itemsize)
    compilation.call(_loop, (add,), chunk, chunk.size, *state)
    return summary


def new_summary(request: SummaryRequest, dtype: np.dtype, width: int) -> tuple[Summary, tuple[np.ndarray, ...]]:
    """The summary of no cells, and the `state` with which an `adder` of values of `width` bytes fills it."""
    shape, limits, lanes = request.summary_shape, np.iinfo(dtype), request.lanes
    unused = (1,) * len(shape)
    total, squares = np.zeros(shape, np.int64), np.zeros(shape if request.squares else unused, np.int64)
    low, high = (np.full(shape if request.extremes else unused, end, dtype) for end in (limits.max, limits.min))
    running = np.empty(lanes, f"i{2 * width}"), np.empty(lanes, np.int64), np.empty(2 * lanes, dtype)
    return Summary(request.count, total, squares, low, high), (request.sizes, *running, total, squares, low, high)


def _loop(add: Callable) -> Callable:
    def loop(values, size, sizes, sums, powers, ends, total, squares, low, high):  # type: ignore[no-untyped-def]
        add(values, 0, size, 0, 1, (sizes, sums, powers, ends, total, squares, low, high))

    return loop


def any_counts(position: int, size: int, sizes: Any) -> bool:
    """Whether any of `size` cells from `position` on is in a request's span. Runs compiled."""
    length, begin, end = sizes[0], sizes[1], sizes[2]
    within = position % length
    return bool(within + size > (begin if within < end else length + begin))


@cache
def adder(with_squares: bool, with_extremes: bool, width: int) -> Callable:
    """The function with which a compiled loop adds values of `width` bytes to a summary."""
    most_per_lane = MOST_PER_LANE if width > 1 else MOST_BYTES_PER_LANE

    def add(values: Any, first: int, size: int, position: int, factor: int, state: Any) -> None:
        """Adds the `size` values from `first` on, which lie from `position` on in the chunk.

        They count `factor` times in the total, as a higher byte must. With 0 they are taken for zeros, and not read.
        """
        sizes, sums, powers, ends, total, squares, low, high = state
        length, begin, end, period, lanes = sizes[0], sizes[1], sizes[2], sizes[3], sizes[4]

        def add_to_lanes(start: int, run: int, turns: int) -> None:
            """A loop for each statistic, because with few arrays the compiler can tell that they do not overlap."""
            for lane in range(run):
                some = sums[lane]
                for turn in range(turns):
                    some += values[start + turn * lanes + lane]
                sums[lane] = some
            if with_squares:
                for lane in range(run):
                    power = powers[lane]
                    for turn in range(turns):
                        value = np.int64(values[start + turn * lanes + lane])
                        power += value * value
                    powers[lane] = power
            if with_extremes:
                for lane in range(run):
                    least, greatest = ends[lane], ends[lanes + lane]
                    for turn in range(turns):
                        least = min(least, values[start + turn * lanes + lane])
                        greatest = max(greatest, values[start + turn * lanes + lane])
                    ends[lane], ends[lanes + lane] = least, greatest

        done = 0
        while done < size and (with_extremes or factor):
            row, within = (position + done) // length * period, (position + done) % length
            if not begin <= within < end:
                done += (begin if within < begin else length) - within
                continue
            cells = min(size - done, end - within, lanes * most_per_lane)
            if with_extremes and not factor:  # zeros change only the extremes
                column = within % period
                for _ in range(min(cells, period)):
                    place, column = row + column, column + 1 if column + 1 < period else 0
                    low[place], high[place] = min(low[place], 0), max(high[place], 0)
                done += cells
                continue
            used = min(cells, lanes)
            for lane in range(used):
                sums[lane] = 0
            if with_squares:
                for lane in range(used):
                    powers[lane] = 0
            if with_extremes:
                for lane in range(used):
                    ends[lane] = ends[lanes + lane] = values[first + done + lane]
            start, stop = first + done, first + done + cells
            while start + TURNS * lanes <= stop:
                add_to_lanes(start, lanes, TURNS)
                start += TURNS * lanes
            while start < stop:
                add_to_lanes(start, min(lanes, stop - start), 1)
                start += lanes
            column = within % period
            for offset in range(min(used, period)):
                some, power, least, greatest = 0, 0, ends[offset], ends[lanes + offset]
                lane = offset
                while lane < used:
                    some += sums[lane]
                    if with_squares:
                        power += powers[lane]
                    if with_extremes:
                        least, greatest = min(least, ends[lane]), max(greatest, ends[lanes + lane])
                    lane += period
                place, column = row + column, column + 1 if column + 1 < period else 0
                total[place] += factor * some
                if with_squares:
                    squares[place] += power
                if with_extremes:
                    low[place], high[place] = min(low[place], least), max(high[place], greatest)
            done += cells

    return add

"""The states of var and std, and of cov, corr and the least-squares line.

Squares are summed about the mean, so a large offset costs no digits.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np

from cubetally.statistics.cells import Cells, zeroed
from cubetally.statistics.fixed_size import FixedSizeState
from cubetally.statistics.groups import Groups
from cubetally.statistics.kernels import Cell, Kernel, Slots
from cubetally.statistics.summaries import Summary

ZERO = np.zeros(1)


@dataclass(frozen=True, eq=False)
class Moments(FixedSizeState):
    """Each row's weight, mean, and sum of squares about that mean."""

    name = "moments"
    additive = ("weight", "squares")
    summary_parts = ("count", "total", "squares")

    weight: np.ndarray
    mean: np.ndarray  # 0 where there is no weight
    squares: np.ndarray  # the sum of w (x - mean)²

    @classmethod
    def of_cells(cls, cells: Cells) -> Self:
        valid = cells.valid()
        return cls(cells.valid_weights(valid), zeroed(cells.operands[0].data, valid), ZERO)

    @classmethod
    def chunk_compiled(cls, kernel: Kernel) -> Self:
        return cls(*kernel.run(_update, *[np.float64(0)] * 3))

    @classmethod
    def of_summary(cls, summary: Summary) -> Self:
        # The squares are first centred on a whole number near the mean, which is exact.
        count, centre = summary.count, summary.total // summary.count
        rest = summary.total - centre * count
        squares = summary.squares - centre * (summary.total + rest) - rest * (rest / count)
        return cls(np.full(len(squares), float(count)), summary.total / count, squares)

    def combine_by(self, groups: Groups) -> Self:
        weight = groups.sum(self.weight)
        mean, offsets = _centred(self.mean, self.weight, _divisor(weight), groups)
        return type(self)(weight, mean, groups.sum(self.weight * offsets * offsets + self.squares))


@dataclass(frozen=True, eq=False)
class Comoments(FixedSizeState):
    """The moments of two operands, a and b, and their products, over the cells that are valid in both."""

    name = "comoments"
    operands = 2
    additive = ("weight", "squares_a", "squares_b", "products")

    weight: np.ndarray
    mean_a: np.ndarray
    mean_b: np.ndarray
    squares_a: np.ndarray
    squares_b: np.ndarray
    products: np.ndarray  # the sum of w (a - mean_a) (b - mean_b)

    @classmethod
    def of_cells(cls, cells: Cells) -> Self:
        valid = cells.valid()
        a, b = (zeroed(operand.data, valid) for operand in cells.operands)
        return cls(cells.valid_weights(valid), a, b, ZERO, ZERO, ZERO)

    @classmethod
    def chunk_compiled(cls, kernel: Kernel) -> Self:
        return cls(*kernel.run(_update_pair, *[np.float64(0)] * 6))

    def combine_by(self, groups: Groups) -> Self:
        weight = groups.sum(self.weight)
        divisor = _divisor(weight)
        mean_a, a = _centred(self.mean_a, self.weight, divisor, groups)
        mean_b, b = _centred(self.mean_b, self.weight, divisor, groups)
        weighted_a = self.weight * a
        squares_a = groups.sum(weighted_a * a + self.squares_a)
        squares_b = groups.sum(self.weight * b * b + self.squares_b)
        return type(self)(weight, mean_a, mean_b, squares_a, squares_b, groups.sum(weighted_a * b + self.products))


def _divisor(weight: np.ndarray) -> np.ndarray:
    """The weight, or 1 where there is none, so that an empty row's mean is 0."""
    return weight + (weight == 0)


def _centred(
    means: np.ndarray, weights: np.ndarray, divisor: np.ndarray, groups: Groups
) -> tuple[np.ndarray, np.ndarray]:
    """Each group's mean, and its members' offsets from it. A second pass makes the mean of equal values exact."""
    mean = groups.sum(weights * means) / divisor
    mean += groups.sum(weights * (means - groups.spread(mean))) / divisor
    return mean, means - groups.spread(mean)


def _update(slots: Slots, at: int, cell: Cell) -> None:
    """Welford's update, in West's form for weights."""
    x, _, weight, valid, _ = cell
    before, mean = slots[0][at], slots[1][at]
    weight = weight if valid else 0.0
    offset = x - mean if valid else 0.0
    after = before + weight
    shift = offset * (weight / (after if after > 0 else 1.0))
    slots[0][at] = after
    slots[1][at] = mean + shift
    slots[2][at] += before * offset * shift


def _update_pair(slots: Slots, at: int, cell: Cell) -> None:
    """The same update for two operands."""
    a, b, weight, valid, _ = cell
    before, mean_a, mean_b = slots[0][at], slots[1][at], slots[2][at]
    weight = weight if valid else 0.0
    a_offset, b_offset = (a - mean_a, b - mean_b) if valid else (0.0, 0.0)
    after = before + weight
    share = weight / (after if after > 0 else 1.0)
    slots[0][at] = after
    slots[1][at] = mean_a + share * a_offset
    slots[2][at] = mean_b + share * b_offset
    slots[3][at] += before * share * a_offset * a_offset
    slots[4][at] += before * share * b_offset * b_offset
    slots[5][at] += before * share * a_offset * b_offset

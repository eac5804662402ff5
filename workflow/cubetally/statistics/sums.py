"""The states of count, missing, coverage, sum and mean."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from cubetally.expressions.values import Values
from cubetally.statistics import integers
from cubetally.statistics.cells import Cells, zeroed
from cubetally.statistics.fixed_size import FixedSizeState
from cubetally.statistics.groups import Groups
from cubetally.statistics.integers import HALF_BITS, LOW_HALF
from cubetally.statistics.kernels import Cell, Kernel, Slots
from cubetally.statistics.summaries import Summary


@dataclass(frozen=True, eq=False)
class Counts(FixedSizeState):
    """How many of each row's cells have a value, and how many there are, missing ones included."""

    name = "counts"
    additive = ("valid", "existing")
    summary_parts = ("count",)

    valid: np.ndarray
    existing: np.ndarray

    @classmethod
    def prepared(cls, cells: Cells, axes: tuple[int, ...]) -> Cells:
        operand = cells.operands[0]
        if operand.data.dtype.kind != "f":  # only the mask matters, so without one the block is constant
            zeros = np.broadcast_to(np.uint8(0), operand.data.shape)
            cells = replace(cells, operands=(Values(zeros, operand.mask),))
        return cells.prepared(axes)

    @classmethod
    def of_cells(cls, cells: Cells) -> Self:
        return cls(cells.valid(), np.ones(1, bool) if cells.keep is None else cells.keep)

    @classmethod
    def chunk_compiled(cls, kernel: Kernel) -> Self:
        if kernel.cells.keep is None and not kernel.scatters:
            return cls(kernel.run(_count_valid, np.int64(0))[0], kernel.depths())
        return cls(*kernel.run(_count_both, np.int64(0), np.int64(0)))

    @classmethod
    def of_summary(cls, summary: Summary) -> Self:
        return cls(*[np.full(len(summary.total), summary.count)] * 2)

    def combine_by(self, groups: Groups) -> Self:
        return type(self)(groups.sum(self.valid), groups.sum(self.existing))


def _count_valid(slots: Slots, at: int, cell: Cell) -> None:
    slots[0][at] += cell[3]


def _count_both(slots: Slots, at: int, cell: Cell) -> None:
    slots[0][at] += cell[3]
    slots[1][at] += cell[4]


@dataclass(frozen=True, eq=False)
class Sums(FixedSizeState):
    """The number of each row's valid cells, the sum of their weights, and the weighted sum of their values."""

    name = "sums"
    additive = ("count", "weight", "total")
    summary_parts = ("count", "total")

    count: np.ndarray
    weight: np.ndarray
    total: np.ndarray  # exact for integers without weights

    @classmethod
    def of_cells(cls, cells: Cells) -> Self:
        data, valid = cells.operands[0].data, cells.valid()
        if cells.weights is None:
            return cls(valid, valid, data if valid.all() else np.where(valid, data, 0))
        weights = cells.valid_weights(valid)
        return cls(valid, weights, weights * zeroed(data, valid))

    @classmethod
    def chunk_compiled(cls, kernel: Kernel) -> Self:
        cells, zero = kernel.cells, np.int64(0)
        operand = cells.operands[0]
        if cells.weights is not None:
            return cls(*kernel.run(_add_weighted, zero, np.float64(0), np.float64(0)))
        if operand.data.dtype.kind == "f":
            count, total = kernel.run(_add_valid, zero, np.float64(0))
        elif operand.data.itemsize == 8:
            count, high, low = kernel.run(_add_halves, zero, zero, zero)
            total = integers.from_halves(high, low)
        elif operand.mask is None and cells.keep is None and not kernel.scatters:
            (total,) = kernel.run(_add, np.int32(0) if kernel.has_small_sums() else zero)
            total, count = total.astype(np.int64, copy=False), kernel.depths()
        else:
            count, total = kernel.run(_add_valid, zero, zero)
        return cls(count, count.astype(np.float64), total)

    @classmethod
    def of_summary(cls, summary: Summary) -> Self:
        count = np.full(len(summary.total), summary.count)
        return cls(count, count.astype(np.float64), summary.total)

    def combine_by(self, groups: Groups) -> Self:
        count = groups.sum(self.count)
        weight = count if self.weight is self.count else groups.sum(self.weight)
        return type(self)(count, integers.as_floats(weight), groups.sum(self.total))


def _add(slots: Slots, at: int, cell: Cell) -> None:
    slots[0][at] += cell[0]


def _add_valid(slots: Slots, at: int, cell: Cell) -> None:
    x, _, _, valid, _ = cell
    slots[0][at] += valid
    slots[1][at] += x if valid else False  # unlike 0, this leaves the type of x as it is


def _add_halves(slots: Slots, at: int, cell: Cell) -> None:
    x, _, _, valid, _ = cell
    slots[0][at] += valid
    slots[1][at] += np.int64(x >> HALF_BITS) * valid
    slots[2][at] += (np.int64(x) & LOW_HALF) * valid


def _add_weighted(slots: Slots, at: int, cell: Cell) -> None:
    x, _, weight, valid, _ = cell
    slots[0][at] += valid
    slots[1][at] += weight if valid else 0.0
    slots[2][at] += weight * x if valid else 0.0

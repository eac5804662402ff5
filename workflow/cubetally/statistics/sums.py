"""The states of count, missing, sum and mean."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from cubetally.expressions.values import Values
from cubetally.statistics import integers
from cubetally.statistics.cells import Cells, zeroed
from cubetally.statistics.groups import Groups
from cubetally.statistics.integers import HALF_BITS, LOW_HALF
from cubetally.statistics.kernels import Cell, Slots, Tally
from cubetally.statistics.rowwise import RowwiseState, result


@dataclass(frozen=True, eq=False)
class Counts(RowwiseState):
    name = "counts"
    additive = ("valid", "existing")

    valid: np.ndarray
    existing: np.ndarray

    @classmethod
    def prepared(cls, cells: Cells, axes: tuple[int, ...]) -> Cells:
        operand = cells.operands[0]
        if operand.data.dtype.kind != "f":  # only the gaps matter, so without any the block is constant
            zeros = np.broadcast_to(np.uint8(0), operand.data.shape)
            cells = replace(cells, operands=(Values(zeros, operand.mask),))
        return cells.prepared(axes)

    @classmethod
    def of_cells(cls, cells: Cells) -> Self:
        return cls(cells.valid(), np.ones(1, bool) if cells.keep is None else cells.keep)

    @classmethod
    def tallied(cls, tally: Tally) -> Self:
        if tally.cells.keep is None and not tally.scatters:
            return cls(tally.run(_count_valid, np.int64(0))[0], tally.depths())
        return cls(*tally.run(_count_both, np.int64(0), np.int64(0)))

    def pooled(self, groups: Groups) -> Self:
        return type(self)(groups.sum(self.valid), groups.sum(self.existing))

    def count(self) -> Values:
        return Values(self.valid)

    def missing(self) -> Values:
        return Values(self.existing - self.valid)


def _count_valid(slots: Slots, at: int, cell: Cell) -> None:
    slots[0][at] += cell[3]


def _count_both(slots: Slots, at: int, cell: Cell) -> None:
    slots[0][at] += cell[3]
    slots[1][at] += cell[4]


@dataclass(frozen=True, eq=False)
class Sums(RowwiseState):
    name = "sums"
    additive = ("count", "weight", "total")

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
    def tallied(cls, tally: Tally) -> Self:
        cells, zero = tally.cells, np.int64(0)
        operand = cells.operands[0]
        if cells.weights is not None:
            return cls(*tally.run(_add_weighted, zero, np.float64(0), np.float64(0)))
        if operand.data.dtype.kind == "f":
            count, total = tally.run(_add_valid, zero, np.float64(0))
        elif operand.data.itemsize == 8:
            count, high, low = tally.run(_add_halves, zero, zero, zero)
            total = integers.from_halves(high, low)
        elif operand.mask is None and cells.keep is None and not tally.scatters:
            (total,) = tally.run(_add, np.int32(0) if tally.has_small_sums() else zero)
            total, count = total.astype(np.int64, copy=False), tally.depths()
        else:
            count, total = tally.run(_add_valid, zero, zero)
        return cls(count, count.astype(np.float64), total)

    def pooled(self, groups: Groups) -> Self:
        count = groups.sum(self.count)
        weight = count if self.weight is self.count else groups.sum(self.weight)
        return type(self)(count, integers.as_floats(weight), groups.sum(self.total))

    def sum(self) -> Values:
        return result(self.total, self.count > 0)

    def mean(self) -> Values:
        return result(integers.as_floats(self.total) / self.weight, self.weight > 0)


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

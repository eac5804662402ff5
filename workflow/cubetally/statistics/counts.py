"""count and missing."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from cubetally.expressions.values import Values
from cubetally.statistics.cells import Cells
from cubetally.statistics.groups import Groups
from cubetally.statistics.kernels.tally import Cell, Slots, Tally
from cubetally.statistics.rowwise import RowwiseState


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
            cells = replace(cells, operands=(Values(zeros, operand.gaps),))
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

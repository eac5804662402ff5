"""The states of argmax and argmin."""

from dataclasses import dataclass
from typing import ClassVar, Self

import numpy as np

from cubetally.statistics.cells import Cells
from cubetally.statistics.extremes import bounds
from cubetally.statistics.fixed_size import FixedSizeState
from cubetally.statistics.groups import Groups
from cubetally.statistics.kernels import Cell, Kernel, Slots


@dataclass(frozen=True, eq=False)
class ArgMax(FixedSizeState):
    """The greatest value of the first operand in each row, and the least value of the second among its cells."""

    name = "argmax"
    operands = 2
    seeks_greatest: ClassVar[bool] = True

    extreme: np.ndarray
    place: np.ndarray
    seen: np.ndarray  # 1 if the row has a valid cell; otherwise the others mean nothing

    @classmethod
    def of_cells(cls, cells: Cells) -> Self:
        return cls(cells.operands[0].data, cells.operands[1].data, cells.valid().view(np.uint8))

    @classmethod
    def chunk_compiled(cls, kernel: Kernel) -> Self:
        zeros = (operand.data.dtype.type(0) for operand in kernel.cells.operands)
        return cls(*kernel.run(_raise if cls.seeks_greatest else _lower, *zeros, np.uint8(0)))

    def combine_by(self, groups: Groups) -> Self:
        seen = self.seen > 0
        bottom, top = bounds(self.extreme, self.extreme)
        operation, worst = (np.maximum, bottom) if self.seeks_greatest else (np.minimum, top)
        extreme = groups.reduce(operation, np.where(seen, self.extreme, worst), worst)
        last = bounds(self.place, self.place)[1]
        places = np.where(seen & (self.extreme == groups.spread(extreme)), self.place, last)
        return type(self)(extreme, groups.reduce(np.minimum, places, last), groups.reduce(np.maximum, self.seen, 0))


@dataclass(frozen=True, eq=False)
class ArgMin(ArgMax):
    """As `ArgMax`, for the least value of the first operand."""

    name = "argmin"
    seeks_greatest = False


def _raise(slots: Slots, at: int, cell: Cell) -> None:
    x, y, _, valid, _ = cell
    extreme, place, seen = slots[0][at], slots[1][at], slots[2][at]
    wins = valid & ((seen == 0) | (x > extreme) | ((x == extreme) & (y < place)))
    slots[0][at] = x if wins else extreme
    slots[1][at] = y if wins else place
    slots[2][at] = seen | valid


def _lower(slots: Slots, at: int, cell: Cell) -> None:
    x, y, _, valid, _ = cell
    extreme, place, seen = slots[0][at], slots[1][at], slots[2][at]
    wins = valid & ((seen == 0) | (x < extreme) | ((x == extreme) & (y < place)))
    slots[0][at] = x if wins else extreme
    slots[1][at] = y if wins else place
    slots[2][at] = seen | valid

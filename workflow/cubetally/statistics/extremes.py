"""The state of min and max."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from cubetally.statistics import integers
from cubetally.statistics.cells import Cells
from cubetally.statistics.fixed_size import FixedSizeState
from cubetally.statistics.groups import Groups
from cubetally.statistics.kernels import Cell, Kernel, Slots
from cubetally.statistics.summaries import Summary


@dataclass(frozen=True, eq=False)
class Extremes(FixedSizeState):
    """The least and the greatest value of each row, in the type of the data.

    A row has cells if `low <= high`, which stays so in any wider type.
    """

    name = "extremes"
    summary_parts = ("low", "high")

    low: np.ndarray
    high: np.ndarray

    @classmethod
    def of_cells(cls, cells: Cells) -> Self:
        operand = cells.operands[0]
        if cells.keep is None and operand.mask is None:
            return cls(operand.data, operand.data)
        valid = cells.valid()
        return cls(np.where(valid, operand.data, 1), np.where(valid, operand.data, 0))

    @classmethod
    def chunk_compiled(cls, kernel: Kernel) -> Self:
        data = kernel.cells.operands[0].data
        bottom, top = map(data.dtype.type, bounds(data, data))
        return cls(*kernel.run(_widen, top, bottom))

    @classmethod
    def of_summary(cls, summary: Summary) -> Self:
        return cls(summary.low, summary.high)

    def combine_by(self, groups: Groups) -> Self:
        low, high = self.low, self.high
        bottom, top = bounds(low, high)
        if low is not high and not (seen := low <= high).all():
            low, high = np.where(seen, low, top), np.where(seen, high, bottom)
        least, greatest = (np.fmin, np.fmax) if low.dtype.kind == "f" else (np.minimum, np.maximum)
        return type(self)(groups.reduce(least, low, top), groups.reduce(greatest, high, bottom))


def bounds(low: np.ndarray, high: np.ndarray) -> tuple[Any, Any]:
    """Two different numbers that enclose all the values."""
    if low.dtype.kind == "f":
        return -np.inf, np.inf
    if low.dtype.kind == "O":
        reach = max(integers.magnitude(low), integers.magnitude(high)) + 1
        return np.array(-reach, object), np.array(reach, object)
    return np.iinfo(low.dtype).min, np.iinfo(low.dtype).max


def _widen(slots: Slots, at: int, cell: Cell) -> None:
    x, _, _, valid, _ = cell
    low, high = slots[0][at], slots[1][at]
    slots[0][at] = x if valid & (x < low) else low
    slots[1][at] = x if valid & (x > high) else high

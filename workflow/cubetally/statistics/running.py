"""A state that takes block after block in place. With many rows, that is much quicker than merging a state for each."""

import numpy as np

from cubetally.statistics.cells import Cells
from cubetally.statistics.kernels.tally import Carry, Tally, compiles
from cubetally.statistics.rowwise import RowwiseState


class RunningState:
    def __init__(self, kind: type[RowwiseState], axes: tuple[int, ...]) -> None:
        self._kind, self._axes, self._carry = kind, axes, Carry()
        self._slots: tuple[RowwiseState, tuple[int, ...], tuple[int, ...]] | None = None

    def add(self, cells: Cells) -> bool:
        """False if the block does not suit the loop that took the earlier ones, and is left to the caller."""
        with np.errstate(all="ignore"):
            cells = self._kind.prepared(cells, self._axes)
            if not compiles(cells) or (cells.repeats > 1 and self._kind.additive):
                return False
            tally = Tally(cells, self._axes, None, 0)
            if not tally.resume(self._carry) or (state := self._kind.tallied(tally)) is None:
                return False
        self._slots = state, tally.walk.slots, cells.positions(self._axes)
        return True

    def finish(self, rows: np.ndarray | None, size: int) -> RowwiseState | None:
        """As `State.lift` of all the blocks that were taken; None if none was."""
        if self._slots is None:
            return None
        state, slots, positions = self._slots
        with np.errstate(all="ignore"):
            return state.by_position(slots, self._axes, positions).by_row(rows, size)

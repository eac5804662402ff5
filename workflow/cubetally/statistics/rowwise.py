"""The base of states that hold a fixed few numbers for each row, and their accumulation in place."""

import math
from abc import abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, fields
from typing import ClassVar, Self

import numpy as np

from cubetally.expressions.values import Values
from cubetally.statistics import integers
from cubetally.statistics.cells import Cells
from cubetally.statistics.groups import AlongAxes, ByRow, Groups, Stacked
from cubetally.statistics.kernels import Carry, Tally, compiles, pays
from cubetally.statistics.state import State, aligned, destinations

TILE = 16_384  # members merged at a time, so that temporaries stay in the processor's cache


@dataclass(frozen=True, eq=False)
class RowwiseState(State):
    """A subclass is a frozen dataclass of arrays that defines `of_cells` and `pooled`, and for speed `tallied`."""

    additive: ClassVar[tuple[str, ...]] = ()  # the fields that double when every cell is counted twice

    @classmethod
    @abstractmethod
    def of_cells(cls, cells: Cells) -> Self:
        """The state of each cell on its own, in arrays that broadcast to the block's shape."""

    @abstractmethod
    def pooled(self, groups: Groups) -> Self:
        """The state of each group, from the states of its members."""

    @classmethod
    def tallied(cls, tally: Tally) -> Self | None:
        """The state of each slot, from a compiled loop. Without one, NumPy takes large blocks too."""
        return None

    @classmethod
    def prepared(cls, cells: Cells, axes: tuple[int, ...]) -> Cells:
        return cells.prepared(axes)

    @classmethod
    def lift(cls, cells: Cells, axes: tuple[int, ...], rows: np.ndarray | None, size: int) -> Self:
        with np.errstate(all="ignore"):
            cells = cls.prepared(cells, axes)
            positions = cells.positions(axes)
            tally = Tally(cells, axes, rows, size) if pays(cells, axes, rows) else None
            if tally is None or (state := cls.tallied(tally)) is None:
                state = cls.of_cells(cells).pooled(AlongAxes(cells.shape, axes, positions))
            elif tally.scatters:
                rows = None
            else:
                state = state.by_position(tally.walk.slots, axes, positions)
            state = state.by_row(rows, size)
            return state if cells.repeats == 1 else state._repeated(cells.repeats)

    def by_position(self, slots: tuple[int, ...], axes: tuple[int, ...], positions: tuple[int, ...]) -> Self:
        """From the state of a tally's slots."""
        return self._changed(np.ravel) if slots == positions else self.pooled(AlongAxes(slots, axes, positions))

    def by_row(self, rows: np.ndarray | None, size: int) -> Self:
        return self if rows is None else self.pooled(ByRow(rows, size))

    @classmethod
    def merge(cls, states: Sequence[Self], rows: Sequence[np.ndarray | None], size: int) -> Self:
        if not states:
            return cls.empty(size)
        with np.errstate(all="ignore"):
            if aligned(states, rows, size):
                if len(states) == 1:
                    return states[0]
                if size > 4 * len(states):
                    return cls._merge_aligned(states, size)
            return cls._joined(states).pooled(ByRow(destinations(states, rows), size))

    def take(self, rows: np.ndarray | slice) -> Self:
        return self._changed(lambda array: array[rows])

    def arrays(self) -> dict[str, np.ndarray]:
        return {name: integers.to_bytes(a) if a.dtype.kind == "O" else a for name, a in vars(self).items()}

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, np.ndarray]) -> Self:
        return cls(**{name: integers.from_bytes(a) if a.ndim == 2 else a for name, a in arrays.items()})

    @classmethod
    def row_bytes(cls, cells_per_row: float) -> float:
        return 8.0 * len(fields(cls))

    def __len__(self) -> int:
        return len(next(iter(vars(self).values())))

    def _changed(self, change: Callable[[np.ndarray], np.ndarray]) -> Self:
        return type(self)(*map(change, vars(self).values()))

    def _repeated(self, repeats: int) -> Self:
        scaled = {name: integers.times(getattr(self, name), repeats) for name in self.additive}
        return type(self)(**vars(self) | scaled)

    @classmethod
    def _joined(cls, states: Iterable[Self]) -> Self:
        return cls(*map(integers.concatenated, zip(*(vars(state).values() for state in states), strict=True)))

    @classmethod
    def _merge_aligned(cls, states: Sequence[Self], size: int) -> Self:
        groups, width = Stacked(len(states)), max(math.ceil(TILE / len(states)), 1024)
        tiles = []
        for start in range(0, size, width):
            stack = cls._joined(state.take(slice(start, start + width)) for state in states)
            tiles.append(stack._changed(lambda array: array.reshape(len(states), -1)).pooled(groups))
        return cls._joined(tiles)


def result(values: np.ndarray, defined: np.ndarray) -> Values:
    """A finished column: float64, int64 or Python ints, missing where it is not `defined`."""
    if values.dtype.kind == "f":
        return Values(np.where(defined, values, np.nan) + np.float64(0))  # the sum also turns -0.0 into 0.0
    if defined.all():
        return Values(integers.narrowed(values))
    return Values(integers.narrowed(np.where(defined, values, 0)), ~defined)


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

"""The base of states that hold a fixed few numbers for each row, which are all but quantiles and spells."""

import math
from abc import abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, fields
from typing import ClassVar, Self

import numpy as np

from cubetally.statistics import integers
from cubetally.statistics.cells import Cells
from cubetally.statistics.groups import AlongAxes, ByRow, Groups, Stacked
from cubetally.statistics.kernels import Kernel, SlotArrays, is_compilable, is_worth_compiling
from cubetally.statistics.state import State, aligned, destinations
from cubetally.statistics.summaries import Summary

TILE = 16_384  # members combined at a time, so that temporaries stay in the processor's cache


@dataclass(frozen=True, eq=False)
class FixedSizeState(State):
    """A state whose fields are arrays with one element for each row.

    A subclass is a frozen dataclass that defines `of_cells` and `combine_by`, from which both `chunk` and `combine`
    follow. For speed it may define `chunk_compiled`.
    """

    additive: ClassVar[tuple[str, ...]] = ()  # the fields that double when every cell is counted twice
    summary_parts: ClassVar[tuple[str, ...]] = ()  # what `of_summary` reads, if the state follows from a `Summary`

    @classmethod
    @abstractmethod
    def of_cells(cls, cells: Cells) -> Self:
        """The state of each cell on its own, in arrays that broadcast to the block's shape."""

    @abstractmethod
    def combine_by(self, groups: Groups) -> Self:
        """The state of each group, from the states of its members."""

    @classmethod
    def chunk_compiled(cls, kernel: Kernel) -> Self | None:
        """The state of each of the kernel's slots. None, the default, leaves large blocks to NumPy too."""
        return None

    @classmethod
    def of_summary(cls, summary: Summary) -> Self:
        """The state of each number of a summary. Only states that name their `summary_parts` have it."""
        raise NotImplementedError

    @classmethod
    def prepared(cls, cells: Cells, axes: tuple[int, ...]) -> Cells:
        """The cells as this state needs them. A subclass may drop what it does not look at."""
        return cells.prepared(axes)

    @classmethod
    def chunk(cls, cells: Cells, axes: tuple[int, ...], rows: np.ndarray | None, size: int) -> Self:
        with np.errstate(all="ignore"):
            cells = cls.prepared(cells, axes)
            positions = cells.positions(axes)
            kernel = Kernel(cells, axes, rows, size) if is_worth_compiling(cells, axes, rows) else None
            if kernel is None or (state := cls.chunk_compiled(kernel)) is None:
                state = cls.of_cells(cells).combine_by(AlongAxes(cells.shape, axes, positions))
            elif kernel.scatters:
                rows = None
            else:
                state = state.by_position(kernel.plan.slots, axes, positions)
            state = state.by_row(rows, size)
            return state if cells.repeats == 1 else state._repeated(cells.repeats)

    def by_position(self, slots: tuple[int, ...], axes: tuple[int, ...], positions: tuple[int, ...]) -> Self:
        """Combines the state of a kernel's slots into that of each position along the axes that are not reduced."""
        return self._mapped(np.ravel) if slots == positions else self.combine_by(AlongAxes(slots, axes, positions))

    def by_row(self, rows: np.ndarray | None, size: int) -> Self:
        """Combines the state of each position into that of its row, with the arguments of `chunk`."""
        return self if rows is None else self.combine_by(ByRow(rows, size))

    @classmethod
    def _combine(cls, states: Sequence[Self], rows: Sequence[np.ndarray | None], size: int) -> Self:
        with np.errstate(all="ignore"):
            if aligned(states, rows, size) and size > 4 * len(states):
                return cls._combine_aligned(states, size)
            joined, places = cls._joined(states), destinations(states, rows)
            if len(places) == size > TILE:  # states of different rows, as of a grid's tiles, need only be put in order
                order = np.full(size + 1, -1)
                order[places] = np.arange(size)
                if order[-1] < 0 <= order[:-1].min():
                    return joined.take(order[:-1])
            return joined.combine_by(ByRow(places, size))

    def take(self, rows: np.ndarray | slice) -> Self:
        return self._mapped(lambda array: array[rows])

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

    def _mapped(self, change: Callable[[np.ndarray], np.ndarray]) -> Self:
        return type(self)(*map(change, vars(self).values()))

    def _repeated(self, repeats: int) -> Self:
        scaled = {name: integers.times(getattr(self, name), repeats) for name in self.additive}
        return type(self)(**vars(self) | scaled)

    @classmethod
    def _joined(cls, states: Iterable[Self]) -> Self:
        return cls(*map(integers.concatenated, zip(*(vars(state).values() for state in states), strict=True)))

    @classmethod
    def _combine_aligned(cls, states: Sequence[Self], size: int) -> Self:
        """Combines states that have the same rows, a range of rows at a time."""
        groups, width = Stacked(len(states)), max(math.ceil(TILE / len(states)), 1024)
        tiles = []
        for start in range(0, size, width):
            stack = cls._joined(state.take(slice(start, start + width)) for state in states)
            tiles.append(stack._mapped(lambda array: array.reshape(len(states), -1)).combine_by(groups))
        return cls._joined(tiles)


class RunningState:
    """A state that is updated in place by block after block of the same positions, such as the time steps of a map.

    This spares making and combining a large state for each block.
    """

    def __init__(self, kind: type[FixedSizeState], axes: tuple[int, ...]) -> None:
        self._kind, self._axes, self._slots = kind, axes, SlotArrays()
        # The state of the slots, their shape, and the shape of the positions.
        self._latest: tuple[FixedSizeState, tuple[int, ...], tuple[int, ...]] | None = None

    def add(self, cells: Cells) -> bool:
        """Adds a block. False if it does not suit the kernel of the earlier ones, and is left to the caller."""
        with np.errstate(all="ignore"):
            cells = self._kind.prepared(cells, self._axes)
            if not is_compilable(cells) or (cells.repeats > 1 and self._kind.additive):
                return False
            kernel = Kernel(cells, self._axes, None, 0)
            if not kernel.resume(self._slots) or (state := self._kind.chunk_compiled(kernel)) is None:
                return False
        self._latest = state, kernel.plan.slots, cells.positions(self._axes)
        return True

    def by_row(self, rows: np.ndarray | None, size: int) -> FixedSizeState | None:
        """What `State.chunk` would give for all the blocks that were added; None if none was."""
        if self._latest is None:
            return None
        state, slots, positions = self._latest
        with np.errstate(all="ignore"):
            return state.by_position(slots, self._axes, positions).by_row(rows, size)

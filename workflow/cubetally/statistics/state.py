"""The interface of every state: what is kept of the cells seen so far, for each row of a table."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import ClassVar, Self

import numpy as np

from cubetally.expressions.values import Values
from cubetally.statistics.cells import Cells


class State(ABC):
    """An immutable summary of the cells of each of n rows.

    A row's bits depend only on what went into that row and in which order, so a table may be combined a range of rows
    at a time.
    """

    name: ClassVar[str]  # stored in partials
    operands: ClassVar[int] = 1  # how many it summarises, such as 2 for a covariance

    @classmethod
    @abstractmethod
    def chunk(cls, cells: Cells, axes: tuple[int, ...], rows: np.ndarray | None, size: int) -> Self:
        """The state of `size` rows that a block of cells gives when it is reduced over `axes`.

        Position i of the other axes, in C order, goes into row `rows[i]`. Rows may repeat, and -1 drops a position.
        Without `rows`, position i is row i.
        """

    @classmethod
    def combine(cls, states: Sequence[Self], rows: Sequence[np.ndarray | None], size: int) -> Self:
        """One state of `size` rows, in which row j of `states[i]` has gone into row `rows[i][j]`.

        Rows may repeat, and -1 drops one. Where `rows[i]` is None, that state's rows keep their numbers.
        """
        if not states:
            return cls.empty(size)
        if len(states) == 1 and aligned(states, rows, size):
            return states[0]
        return cls._combine(states, rows, size)

    @classmethod
    @abstractmethod
    def _combine(cls, states: Sequence[Self], rows: Sequence[np.ndarray | None], size: int) -> Self:
        """As `combine`, for at least one state."""

    @abstractmethod
    def take(self, rows: np.ndarray | slice) -> Self:
        """The state of the given rows, which may repeat. A slice copies no cells."""

    @abstractmethod
    def arrays(self) -> dict[str, np.ndarray]:
        """The state as plain numeric arrays, for storing."""

    @classmethod
    @abstractmethod
    def from_arrays(cls, arrays: Mapping[str, np.ndarray]) -> Self:
        """The inverse of `arrays`. Uses them in place, even if they are read-only."""

    @classmethod
    @abstractmethod
    def row_bytes(cls, cells_per_row: float) -> float:
        """An estimate of the state's size for one row, on the high side."""

    @abstractmethod
    def __len__(self) -> int: ...

    @property
    def nbytes(self) -> int:
        """The size of the state's arrays."""
        return sum(array.nbytes for array in self.arrays().values())

    @classmethod
    def empty(cls, size: int) -> Self:
        """A state of rows without cells. Combining with it changes nothing, not even integers to floats."""
        nothing = Values(np.empty(0, np.uint8))
        return cls.chunk(Cells((0,), (nothing,) * cls.operands), (), np.empty(0, np.intp), size)


def destinations(states: Sequence[State], rows: Sequence[np.ndarray | None]) -> np.ndarray:
    """The `rows` argument of `State.combine` as one array."""
    parts = [np.arange(len(state)) if part is None else part for state, part in zip(states, rows, strict=True)]
    return parts[0] if len(parts) == 1 else np.concatenate(parts)


def aligned(states: Sequence[State], rows: Sequence[np.ndarray | None], size: int) -> bool:
    """Whether every state given to `State.combine` already has just the rows of the result."""
    return all(part is None for part in rows) and all(len(state) == size for state in states)

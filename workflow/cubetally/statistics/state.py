"""What every statistic's state can do."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import ClassVar, Self

import numpy as np

from cubetally.expressions.values import Values
from cubetally.statistics.cells import Cells


class State(ABC):
    """An immutable summary of the cells of each of n rows.

    A row's bits depend only on what went into that row and in which order, so a table may be merged in tiles.
    """

    name: ClassVar[str]  # stored in partials
    operands: ClassVar[int] = 1

    @classmethod
    @abstractmethod
    def lift(cls, cells: Cells, axes: tuple[int, ...], rows: np.ndarray | None, size: int) -> Self:
        """Reduce over `axes`. Position i of the other axes, in C order, goes into row `rows[i]` of `size`.

        Rows may repeat, and -1 drops a position. Without `rows`, position i is row i.
        """

    @classmethod
    @abstractmethod
    def merge(cls, states: Sequence[Self], rows: Sequence[np.ndarray | None], size: int) -> Self:
        """Row j of `states[i]` goes into row `rows[i][j]`. Rows may repeat, -1 drops one, and None keeps them."""

    @abstractmethod
    def take(self, rows: np.ndarray | slice) -> Self:
        """These rows, which may repeat. A slice copies no cells."""

    @abstractmethod
    def arrays(self) -> dict[str, np.ndarray]:
        """The state as plain numeric arrays."""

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
        return sum(array.nbytes for array in self.arrays().values())

    @classmethod
    def empty(cls, size: int) -> Self:
        """Rows without cells. Merging them changes nothing, not even integers to floats."""
        nothing = Values(np.empty(0, np.uint8))
        return cls.lift(Cells((0,), (nothing,) * cls.operands), (), np.empty(0, np.intp), size)


def destinations(states: Sequence[State], rows: Sequence[np.ndarray | None]) -> np.ndarray:
    """The `rows` of a merge as one array."""
    parts = [np.arange(len(state)) if part is None else part for state, part in zip(states, rows, strict=True)]
    return parts[0] if len(parts) == 1 else np.concatenate(parts)


def aligned(states: Sequence[State], rows: Sequence[np.ndarray | None], size: int) -> bool:
    """Whether every state of a merge has just the rows of the result."""
    return all(part is None for part in rows) and all(len(state) == size for state in states)

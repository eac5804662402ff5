"""Grouped NumPy reductions, which let a state define `combine_by` once for cells, blocks and files."""

import math
from abc import ABC, abstractmethod
from functools import reduce

import numpy as np

from cubetally.statistics import integers


class Groups(ABC):
    """An assignment of members, which are cells or rows of states, to the rows of a result."""

    members: int  # no row has more

    @abstractmethod
    def reduce(
        self, operation: np.ufunc, values: np.ndarray, identity: object, dtype: type | None = None
    ) -> np.ndarray:
        """A value for each row, from a value for each member. A row without members gets `identity`."""

    @abstractmethod
    def spread(self, values: np.ndarray) -> np.ndarray:
        """For each member, the value of its row."""

    def sum(self, values: np.ndarray) -> np.ndarray:
        """The sum of each row's members: in float64, or exactly for integers and booleans."""
        if values.dtype.kind == "f":
            return self.reduce(np.add, values, 0, np.float64)
        if values.dtype.kind == "O":
            return integers.narrowed(self.reduce(np.add, values, 0))
        largest = 256**values.itemsize if values.itemsize < 8 else integers.magnitude(values)
        if largest * self.members < integers.LIMIT:
            return self.reduce(np.add, values, 0, np.int64)
        halves = values >> integers.HALF_BITS, values & integers.LOW_HALF
        return integers.from_halves(*(self.reduce(np.add, half, 0, np.int64) for half in halves))


class AlongAxes(Groups):
    """Members are the cells of a block, and rows are the positions along its other axes."""

    def __init__(self, shape: tuple[int, ...], axes: tuple[int, ...], positions: tuple[int, ...]) -> None:
        self.shape, self.axes, self.positions = shape, axes, positions
        self.members = max(math.prod(shape[axis] for axis in axes), 1)

    def reduce(
        self, operation: np.ufunc, values: np.ndarray, identity: object, dtype: type | None = None
    ) -> np.ndarray:
        if values.shape != self.shape:
            values = np.broadcast_to(values, self.shape)
        return operation.reduce(values, self.axes, dtype, keepdims=True, initial=identity).ravel()

    def spread(self, values: np.ndarray) -> np.ndarray:
        return values.reshape(self.positions)


class ByRow(Groups):
    """Member i belongs to row `rows[i]`, or to none if that is -1."""

    def __init__(self, rows: np.ndarray, size: int) -> None:
        self.rows, self.size, self.members = rows, size, len(rows)

    def reduce(
        self, operation: np.ufunc, values: np.ndarray, identity: object, dtype: type | None = None
    ) -> np.ndarray:
        reduced = np.full(self.size + 1, identity, dtype or values.dtype)  # -1 lands in the spare row
        operation.at(reduced, self.rows, values.astype(reduced.dtype, copy=False))
        return reduced[:-1]

    def spread(self, values: np.ndarray) -> np.ndarray:
        return values[self.rows] if self.size else np.zeros(self.members, values.dtype)


class Stacked(Groups):
    """Members are whole states with the same rows, along the first axis. Gives the same bits as `ByRow`, faster."""

    def __init__(self, members: int) -> None:
        self.members = members

    def reduce(
        self, operation: np.ufunc, values: np.ndarray, identity: object, dtype: type | None = None
    ) -> np.ndarray:
        return reduce(operation, values.astype(dtype or values.dtype, copy=False))

    def spread(self, values: np.ndarray) -> np.ndarray:
        return values

"""The input of `State.chunk`: a dense block of cells."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from cubetally.errors import UserError
from cubetally.expressions.values import Values
from cubetally.statistics.integers import as_floats


@dataclass(frozen=True)
class Cells:
    """A block's operands and weights, and which of its cells are selected.

    Every array has the rank of `shape`, with length 1 where it broadcasts. Any may be a view; none is written to.
    """

    shape: tuple[int, ...]
    operands: tuple[Values, ...]
    weights: np.ndarray | None = None  # NaN leaves the cell out
    keep: np.ndarray | None = None  # where False, the cell does not exist: it is not even missing
    repeats: int = 1  # the block stands for this many identical blocks
    exact: bool = False  # quantiles stay exact however many cells a row has

    def valid(self) -> np.ndarray:
        """Where a cell exists and has all its operands and its weight. Broadcasts to `shape`."""
        numbers = [operand.data for operand in self.operands] + [self.weights]
        masks = [array == array for array in numbers if array is not None and array.dtype.kind == "f"]
        masks += [~operand.mask for operand in self.operands if operand.mask is not None]
        valid = masks.pop() if masks else np.ones((1,) * len(self.shape), bool)
        for mask in masks if self.keep is None else [*masks, self.keep]:
            valid = valid & mask
        return valid

    def valid_weights(self, valid: np.ndarray) -> np.ndarray:
        """Each cell's weight in float64: 1 without weights, and 0 where it is not valid."""
        return valid.astype(np.float64) if self.weights is None else zeroed(self.weights, valid)

    def positions(self, axes: tuple[int, ...]) -> tuple[int, ...]:
        """The shape that remains when `axes` are reduced to length 1."""
        return tuple(1 if axis in axes else length for axis, length in enumerate(self.shape))

    def prepared(self, axes: tuple[int, ...]) -> "Cells":
        """The same cells in native types, with checked weights.

        An axis among `axes` along which nothing varies shrinks to length 1, and its length goes into `repeats`.
        """
        shapes = [(1,) * max(len(self.shape), 1)]

        def compact(array: np.ndarray) -> np.ndarray:
            array = _unbroadcast(array)
            shapes.append(array.shape)
            return array

        operands = tuple(Values(native(compact(each.data)), _optional(compact, each.mask)) for each in self.operands)
        weights, keep = _optional(native, _optional(compact, self.weights)), _optional(compact, self.keep)
        shape, repeats = list(self.shape or (1,)), int(self.repeats)
        for axis in axes:
            if shape[axis] > 1 and all(each[axis] == 1 for each in shapes):
                repeats *= int(shape[axis])
                shape[axis] = 1
        cells = Cells(tuple(shape), operands, weights, keep, repeats, self.exact)
        cells._check_weights()
        return cells

    def _check_weights(self) -> None:
        weights = self.weights
        if weights is None or not math.prod(self.shape):
            return
        if np.fmin.reduce(weights, None) < 0 or np.fmax.reduce(weights, None) == np.inf:
            bad = ((weights < 0) | np.isinf(weights)) & self.valid()
            if bad.any():
                example = np.broadcast_to(weights, bad.shape)[bad][0]
                raise UserError(
                    f"weights must not be negative or infinite, but a cell has the weight {example:g}. "
                    "Leave such cells out with `where`, or list the value under `missing_values`."
                )


def zeroed(array: np.ndarray, valid: np.ndarray) -> np.ndarray:
    """The array in float64, with 0 where a cell is not valid."""
    return as_floats(array if valid.all() else np.where(valid, array, 0))


def _optional(change: Callable[[np.ndarray], np.ndarray], array: np.ndarray | None) -> np.ndarray | None:
    return None if array is None else change(array)


def _unbroadcast(array: np.ndarray) -> np.ndarray:
    if not array.ndim:
        return np.reshape(array, 1)
    if 0 in array.strides:
        return array[tuple(slice(None if stride else 1) for stride in array.strides)]
    return array


def native(array: np.ndarray) -> np.ndarray:
    """The array in a type that compiled loops take, and in this machine's byte order."""
    dtype = array.dtype
    if dtype.kind == "b":
        return array.view(np.uint8)
    if dtype.kind == "f" and dtype.itemsize not in (4, 8):
        return array.astype(np.float32 if dtype.itemsize < 4 else np.float64)
    return array if dtype.isnative else array.astype(dtype.newbyteorder("="))

"""The compiled loop that adds every cell of a large block to a slot, by a state's own step.

A slot is one running state, and `loop_plan` says which cell goes to which. A step is a plain function
`step(slots, at, cell)` that Numba can compile. `slots` starts with the arrays that were asked for, `at` is the place to
update in them, and `cell` is `(a, b, weight, valid, exists)`: the two operands (both the same if there is one), the
weight (1.0 if there is none), whether the cell counts, and whether `keep` holds it. A step vectorises if it chooses
between values, rather than between statements.
"""

import math
from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from functools import reduce
from typing import Any

import numpy as np

from cubetally.statistics import compilation
from cubetally.statistics.cells import Cells
from cubetally.statistics.loop_plan import Strides, plan_loop

Slots = Any  # a tuple of pointers
Cell = tuple[Any, Any, float, bool, bool]
Step = Callable[[Slots, int, Cell], None]

FEWEST_CELLS = 2**17  # NumPy takes smaller blocks, so that small runs load no compiled code
SHALLOW = 8  # with fewer cells to a position, they go straight to their rows
TILE = 1024  # slots that every run visits before the next are begun, so that they stay in the first-level cache
MOST_ARRAYS = 6
CACHE_LINE = 64
UNUSED = np.zeros(1, np.uint8)


def is_compilable(cells: Cells) -> bool:
    """Whether the block is large enough for a kernel, and holds no Python integers."""
    return math.prod(cells.shape) >= FEWEST_CELLS and all(each.data.dtype != object for each in cells.operands)


def is_worth_compiling(cells: Cells, axes: tuple[int, ...], rows: np.ndarray | None) -> bool:
    """Whether a kernel reduces this block. Kernels round differently from NumPy, so the block alone decides."""
    reduces = rows is not None or any(cells.shape[axis] > 1 for axis in axes)
    return reduces and is_compilable(cells)


@dataclass
class SlotArrays:
    """The arrays that a kernel updates. The kernel of a later block may go on with them."""

    layout: Hashable = None  # all that decides the step and the order of the slots; None if they serve one block
    arrays: list[np.ndarray] = field(default_factory=list)
    depths: np.ndarray | int = 0  # the cells that each slot has received


def loop_inputs(cells: Cells) -> list[np.ndarray | None]:
    """The arrays `a`, `b`, `weights`, `mask` and `keep` that a compiled loop takes; None for those that are absent."""
    masks = [operand.mask for operand in cells.operands if operand.mask is not None]
    return [
        cells.operands[0].data,
        cells.operands[1].data if len(cells.operands) > 1 else None,
        None if cells.weights is None else cells.weights.astype(np.float64, copy=False),
        reduce(np.logical_or, masks).view(np.uint8) if masks else None,
        None if cells.keep is None else cells.keep.view(np.uint8),
    ]


class Kernel:
    """The compiled loop, set up for one block of prepared cells and the arguments of `State.chunk`.

    Where few cells share a position, the kernel `scatters`: it adds each cell straight to its row, and the slots are
    the rows. Otherwise the slots lie on the block's axes, in the shape `plan.slots`.
    """

    def __init__(self, cells: Cells, axes: tuple[int, ...], rows: np.ndarray | None, size: int) -> None:
        self.cells, self._size, self._slots = cells, size, SlotArrays()
        self.scatters = rows is not None and math.prod(cells.shape[axis] for axis in axes) < SHALLOW
        inputs = [
            *loop_inputs(cells),
            _checked(rows, size).reshape(cells.positions(axes)) if rows is not None and self.scatters else None,
        ]
        inputs = [array if array is None or array.flags.aligned else array.copy() for array in inputs]
        self.plan = plan_loop(cells.shape, () if self.scatters else axes, tuple(map(_strides, inputs)))
        self._present = tuple(array is not None for array in inputs[1:])
        self._inputs = [
            UNUSED if array is None else array if copy is None else _copied(array, copy, self.plan.order)
            for array, copy in zip(inputs, self.plan.copies, strict=True)
        ]

    def resume(self, slots: SlotArrays) -> bool:
        """Makes `run` add to the slots of earlier blocks. False if those are laid out differently."""
        layout = (tuple(array.dtype for array in self._inputs), self._present, self.plan.order, self.plan.slots)
        if slots.layout not in (None, layout):
            return False
        self._slots, slots.layout = slots, layout
        return True

    def run(self, step: Step, *starts: np.generic) -> list[np.ndarray]:
        """An array of slots for each starting value, in its type, after `step` has seen every cell."""
        count = self._size + 1 if self.scatters else math.prod(self.plan.slots)
        slots = self._slots.arrays = self._slots.arrays or [_filled(count, start) for start in starts]
        self._slots.depths = self._slots.depths + self.plan.depths
        spare = [UNUSED] * (MOST_ARRAYS - len(slots))
        length, period = self.plan.length, self.plan.period
        is_tiled = period == length and not self.scatters  # each slot still gets its cells in the same order
        runs = self.plan.runs, len(self.plan.runs), length, period, TILE if is_tiled else period
        compilation.call(_loop, (step, *self._present), *runs, *self._inputs, *slots, *spare)
        return [array[1:] if self.scatters else self.plan.arranged(array) for array in slots]  # row -1 is slot 0

    def has_small_sums(self) -> bool:
        """Whether no slot's sum of the integers can leave int32, of which a vector holds twice as many."""
        is_only_block = self._slots.layout is None
        return is_only_block and int(self.plan.depths.max()) * 256 ** self.cells.operands[0].data.itemsize < 2**31

    def depths(self) -> np.ndarray:
        """After `run`, how many cells each slot has received, unless the kernel scatters."""
        return np.full(self.plan.slots, self._slots.depths)


def _loop(step: Step, paired: bool, weighted: bool, has_mask: bool, has_keep: bool, scatters: bool) -> Callable:
    """The loop for one step and one set of inputs. Numba drops the branches for those that are absent."""

    def loop(runs, count, length, period, tile, a, b, weights, mask, keep, rows, s0, s1, s2, s3, s4, s5):  # type: ignore[no-untyped-def]
        slots = (s0, s1, s2, s3, s4, s5)
        for turn in range(count * ((period + tile - 1) // tile)):
            run, done = turn % count, turn // count * tile
            first_slot, in_a, in_b = runs[7 * run] + done, runs[7 * run + 1], runs[7 * run + 2]
            in_weights, in_mask, in_keep = runs[7 * run + 3], runs[7 * run + 4], runs[7 * run + 5]
            in_rows = runs[7 * run + 6]
            while done < length:
                for lane in range(tile if tile < length - done else length - done):
                    at = done + lane
                    x = a[in_a + at]
                    y = b[in_b + at] if paired else x
                    weight = weights[in_weights + at] if weighted else 1.0
                    exists = keep[in_keep + at] != 0 if has_keep else True
                    has_value = mask[in_mask + at] == 0 if has_mask else True
                    valid = exists & has_value & (x == x) & (y == y) & (weight == weight)
                    slot = rows[in_rows + at] + 1 if scatters else first_slot + lane
                    step(slots, slot, (x, y, weight, valid, exists))
                done += period

    return loop


def _filled(count: int, start: np.generic) -> np.ndarray:
    """A new array that begins on a cache line: a vector that straddles two is stored at half the speed."""
    room = np.empty(count + CACHE_LINE // start.itemsize, start.dtype)
    array = room[-room.ctypes.data % CACHE_LINE // start.itemsize :][:count]
    array.fill(start)
    return array


def _checked(rows: np.ndarray, size: int) -> np.ndarray:
    """The rows as int64, refused if any is out of range, since the loop has no bounds checks."""
    if rows.min() < -1 or rows.max() >= size:
        raise IndexError(f"rows must lie between -1 and {size - 1}")
    return rows.astype(np.int64, copy=False)


def _strides(array: np.ndarray | None) -> Strides | None:
    if array is None:
        return None
    return tuple(step // array.itemsize if n > 1 else 0 for n, step in zip(array.shape, array.strides, strict=True))


def _copied(array: np.ndarray, shape: tuple[int, ...], order: tuple[int, ...]) -> np.ndarray:
    return np.ascontiguousarray(np.broadcast_to(array, shape).transpose(order))

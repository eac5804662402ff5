"""Adds every cell of a block to a slot, by a state's `step`.

A step is a plain function `step(slots, at, cell)` that Numba can compile. `slots` starts with the arrays that were
asked for, `at` is the place to update in them, and `cell` is `(a, b, weight, valid, exists)`: the two operands (both
the same if there is one), the weight (1.0 if there is none), whether the cell counts, and whether `keep` holds it.
A step vectorises if it chooses between values, rather than between statements.
"""

import math
from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from functools import lru_cache, reduce
from typing import Any

import numpy as np

from cubetally.statistics import compilation
from cubetally.statistics.cells import Cells

# Cuts a block into runs of adjacent cells, each of which is added cell by cell to a run of adjacent slots.
#
# That one loop vectorises without reordering any sum, whichever axes are reduced. Where the last axes are short or are
# themselves reduced, a row has several slots, which NumPy pools afterwards.

SHORTEST_RUN = 256
VECTOR = 64  # cells that the processor takes in one turn of a loop, at most
WIDEST_PERIOD = 512  # slots that stay in the first-level cache
CELLS_PER_SLOT = 128  # what makes the pooling cheap beside the loop
FEWEST_CELLS_PER_SLOT = 8  # below this, transposing the block is cheaper

Shape = tuple[int, ...]
Strides = tuple[int, ...]  # in cells; 0 along an axis of length 1


@dataclass(frozen=True, eq=False)
class Walk:
    order: tuple[int, ...]  # of the axes, from the outermost
    copies: tuple[Shape | None, ...]  # the shape in which an input must be copied, laid out in that order
    slots: Shape
    length: int  # of every run
    period: int  # a run returns to its first slot after this many cells
    runs: np.ndarray  # a row for each: its first slot, and its first cell in each input
    depths: np.ndarray  # the cells that each slot receives; broadcasts to `slots`

    def arranged(self, flat: np.ndarray) -> np.ndarray:
        """The slots on the block's axes."""
        return _arranged(flat, self.slots, self.order)


@lru_cache(maxsize=64)
def walk(shape: Shape, reduced: tuple[int, ...], inputs: tuple[Strides | None, ...]) -> Walk:
    """Follows the largest input through memory. Inputs that are None are absent."""
    present = [strides for strides in inputs if strides is not None]
    guide = max(present, key=lambda strides: math.prod(n for n, step in zip(shape, strides, strict=True) if step))
    order = sorted(range(len(shape)), key=lambda axis: (shape[axis] > 1, -abs(guide[axis] or math.inf)))
    inner, slots = _slots(shape, reduced, order, present)
    rows = math.prod(length for axis, length in enumerate(shape) if axis not in reduced)
    if math.prod(slots) > max(rows, math.prod(shape) // FEWEST_CELLS_PER_SLOT):
        order.sort(key=lambda axis: (shape[axis] > 1, axis not in reduced))
        inner, slots = _slots(shape, reduced, order, present)

    copies: list[Shape | None] = []
    steps = [_packed(slots, order)]
    for strides in inputs:
        if strides is None or _is_run(strides, shape, inner):
            copies.append(None)
            steps.append(strides or (0,) * len(shape))
        else:
            copy = tuple(length if strides[axis] or axis in inner else 1 for axis, length in enumerate(shape))
            copies.append(copy)
            steps.append(_packed(copy, order))

    length, period = (math.prod(lengths[axis] for axis in inner) for lengths in (shape, slots))
    outer = [axis for axis in order if axis not in inner]
    repeats = math.prod(shape[axis] for axis in outer if axis in reduced)
    runs = np.zeros((1, len(steps)), np.int64)
    for axis in outer:
        moves = np.outer(np.arange(shape[axis]), [each[axis] for each in steps])
        runs = (runs[:, None] + moves).reshape(-1, len(steps))

    depths = np.full((1,) * len(shape), repeats * (length // period))
    if length % period:
        lanes = tuple(count if axis in inner else 1 for axis, count in enumerate(slots))
        depths = depths + repeats * _arranged(np.arange(period) < length % period, lanes, tuple(order))
    return Walk(tuple(order), tuple(copies), slots, length, period, runs, depths)


def _slots(shape: Shape, reduced: tuple[int, ...], order: list[int], inputs: list[Strides]) -> tuple[list[int], Shape]:
    """The axes that a run spans, and the shape of the slots."""
    inner = order[-1:]
    for axis in reversed(order[:-1]):
        is_short = math.prod(shape[each] for each in inner) < SHORTEST_RUN
        is_alike = (axis in reduced) == (inner[0] in reduced)
        continues = is_alike and all(_is_run(strides, shape, [axis, *inner]) for strides in inputs)
        if shape[axis] == 1 or not (is_short or continues):
            break
        inner.insert(0, axis)
    folded = next((at for at, axis in enumerate(inner) if axis not in reduced), len(inner))
    slots = [1 if axis in reduced and axis not in inner[folded:] else length for axis, length in enumerate(shape)]
    if folded:
        width = math.prod(shape[axis] for axis in inner[folded:])
        affordable = math.prod(shape) // (math.prod(slots) * CELLS_PER_SLOT)
        lanes = max(min(affordable, WIDEST_PERIOD // width), VECTOR // width, 1)
        whole_vectors = VECTOR // math.gcd(width, VECTOR)
        lanes -= lanes % min(whole_vectors, 2 ** (lanes.bit_length() - 1))
        slots[inner[0]] = min(lanes, math.prod(shape[axis] for axis in inner[:folded]))
    return inner, tuple(slots)


def _is_run(strides: Strides, shape: Shape, inner: list[int]) -> bool:
    packed = _packed(shape, inner)
    return all(strides[axis] == packed[axis] for axis in inner)


def _packed(shape: Shape, order: list[int]) -> Strides:
    strides, step = [0] * len(shape), 1
    for axis in reversed(order):
        strides[axis] = step if shape[axis] > 1 else 0
        step *= shape[axis]
    return tuple(strides)


def _arranged(flat: np.ndarray, shape: Shape, order: tuple[int, ...]) -> np.ndarray:
    return flat.reshape([shape[axis] for axis in order]).transpose([*map(order.index, range(len(order)))])


Slots = Any  # a tuple of pointers
Cell = tuple[Any, Any, float, bool, bool]
Step = Callable[[Slots, int, Cell], None]

FEWEST_CELLS = 2**17  # NumPy takes smaller blocks, so that small runs load no compiled code
SHALLOW = 8  # with fewer cells to a position, they go straight to their rows
TILE = 1024  # slots that every run visits before the next are begun, so that they stay in the first-level cache
MOST_ARRAYS = 6
CACHE_LINE = 64
UNUSED = np.zeros(1, np.uint8)


def compiles(cells: Cells) -> bool:
    return math.prod(cells.shape) >= FEWEST_CELLS and all(each.data.dtype != object for each in cells.operands)


def pays(cells: Cells, axes: tuple[int, ...], rows: np.ndarray | None) -> bool:
    """Kernels round differently from NumPy, so this depends on the block alone."""
    reduces = rows is not None or any(cells.shape[axis] > 1 for axis in axes)
    return reduces and compiles(cells)


@dataclass
class Carry:
    """The slots that one tally leaves to the next."""

    form: Hashable = None  # all that decides a state's step and the slots' layout
    slots: list[np.ndarray] = field(default_factory=list)
    depths: np.ndarray | int = 0


class Tally:
    """Prepared cells, laid out for the loop. The slots are the rows if `scatters`, and else lie on the block's axes."""

    def __init__(self, cells: Cells, axes: tuple[int, ...], rows: np.ndarray | None, size: int) -> None:
        self.cells, self._size, self._carry = cells, size, Carry()
        self.scatters = rows is not None and math.prod(cells.shape[axis] for axis in axes) < SHALLOW
        mask = [operand.mask for operand in cells.operands if operand.mask is not None]
        inputs = [
            cells.operands[0].data,
            cells.operands[1].data if len(cells.operands) > 1 else None,
            None if cells.weights is None else cells.weights.astype(np.float64, copy=False),
            reduce(np.logical_or, mask).view(np.uint8) if mask else None,
            None if cells.keep is None else cells.keep.view(np.uint8),
            _checked(rows, size).reshape(cells.positions(axes)) if rows is not None and self.scatters else None,
        ]
        inputs = [array if array is None or array.flags.aligned else array.copy() for array in inputs]
        self.walk = walk(cells.shape, () if self.scatters else axes, tuple(map(_strides, inputs)))
        self._present = tuple(array is not None for array in inputs[1:])
        self._inputs = [
            UNUSED if array is None else array if copy is None else _copied(array, copy, self.walk.order)
            for array, copy in zip(inputs, self.walk.copies, strict=True)
        ]

    def resume(self, carry: Carry) -> bool:
        """Go on from the slots of earlier tallies, if theirs were laid out alike."""
        form = (tuple(array.dtype for array in self._inputs), self._present, self.walk.order, self.walk.slots)
        if carry.form not in (None, form):
            return False
        self._carry, carry.form = carry, form
        return True

    def run(self, step: Step, *starts: np.generic) -> list[np.ndarray]:
        """An array of slots for each starting value, in its type, after `step` has seen every cell."""
        count = self._size + 1 if self.scatters else math.prod(self.walk.slots)
        slots = self._carry.slots = self._carry.slots or [_filled(count, start) for start in starts]
        self._carry.depths = self._carry.depths + self.walk.depths
        spare = [UNUSED] * (MOST_ARRAYS - len(slots))
        length, period = self.walk.length, self.walk.period
        is_tiled = period == length and not self.scatters  # each slot still gets its cells in the same order
        plan = self.walk.runs, len(self.walk.runs), length, period, TILE if is_tiled else period
        compilation.call(_loop, (step, *self._present), *plan, *self._inputs, *slots, *spare)
        return [array[1:] if self.scatters else self.walk.arranged(array) for array in slots]  # row -1 is slot 0

    def has_small_sums(self) -> bool:
        """Whether no slot's sum of the integers can leave int32, of which a vector holds twice as many."""
        is_last = self._carry.form is None
        return is_last and int(self.walk.depths.max()) * 256 ** self.cells.operands[0].data.itemsize < 2**31

    def depths(self) -> np.ndarray:
        """After `run`, how many cells each slot has received, unless the tally scatters."""
        return np.full(self.walk.slots, self._carry.depths)


def _loop(step: Step, paired: bool, weighted: bool, gappy: bool, masked: bool, scatters: bool) -> Callable:
    def loop(runs, count, length, period, tile, a, b, weights, mask, keep, rows, s0, s1, s2, s3, s4, s5):  # type: ignore[no-untyped-def]
        slots = (s0, s1, s2, s3, s4, s5)
        for turn in range(count * ((period + tile - 1) // tile)):
            run, done = turn % count, turn // count * tile
            first_slot, in_a, in_b = runs[7 * run] + done, runs[7 * run + 1], runs[7 * run + 2]
            in_weights, in_gaps, in_keep = runs[7 * run + 3], runs[7 * run + 4], runs[7 * run + 5]
            in_rows = runs[7 * run + 6]
            while done < length:
                for lane in range(tile if tile < length - done else length - done):
                    at = done + lane
                    x = a[in_a + at]
                    y = b[in_b + at] if paired else x
                    weight = weights[in_weights + at] if weighted else 1.0
                    exists = keep[in_keep + at] != 0 if masked else True
                    filled = mask[in_gaps + at] == 0 if gappy else True
                    valid = exists & filled & (x == x) & (y == y) & (weight == weight)
                    slot = rows[in_rows + at] + 1 if scatters else first_slot + lane
                    step(slots, slot, (x, y, weight, valid, exists))
                done += period

    return loop


def _filled(count: int, start: np.generic) -> np.ndarray:
    """Begins on a cache line, since a vector that straddles two is stored at half the speed."""
    room = np.empty(count + CACHE_LINE // start.itemsize, start.dtype)
    array = room[-room.ctypes.data % CACHE_LINE // start.itemsize :][:count]
    array.fill(start)
    return array


def _checked(rows: np.ndarray, size: int) -> np.ndarray:
    """The loop has no bounds checks."""
    if rows.min() < -1 or rows.max() >= size:
        raise IndexError(f"rows must lie between -1 and {size - 1}")
    return rows.astype(np.int64, copy=False)


def _strides(array: np.ndarray | None) -> Strides | None:
    if array is None:
        return None
    return tuple(step // array.itemsize if n > 1 else 0 for n, step in zip(array.shape, array.strides, strict=True))


def _copied(array: np.ndarray, shape: tuple[int, ...], order: tuple[int, ...]) -> np.ndarray:
    return np.ascontiguousarray(np.broadcast_to(array, shape).transpose(order))

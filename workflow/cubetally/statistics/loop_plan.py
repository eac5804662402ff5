"""Works out the order in which a kernel visits a block's cells, and the slot that each is added to.

A slot is one running state: one element of each of the arrays that a kernel updates. The block is cut into runs of
adjacent cells, each of which is added cell by cell to a run of adjacent slots. That one loop vectorises without
reordering any sum, whichever axes are reduced. Where the last axes are short or are themselves reduced, a row has
several slots, which NumPy combines afterwards.
"""

import math
from dataclasses import dataclass
from functools import lru_cache

import numpy as np

SHORTEST_RUN = 256
VECTOR = 64  # cells that the processor takes in one turn of a loop, at most
WIDEST_PERIOD = 512  # slots that stay in the first-level cache
CELLS_PER_SLOT = 128  # what makes combining the slots cheap beside the loop
FEWEST_CELLS_PER_SLOT = 8  # below this, transposing the block is cheaper

Shape = tuple[int, ...]
Strides = tuple[int, ...]  # in cells; 0 along an axis of length 1


@dataclass(frozen=True, eq=False)
class LoopPlan:
    """The runs of one block, for given strides of its inputs."""

    order: tuple[int, ...]  # of the axes, from the outermost
    copies: tuple[Shape | None, ...]  # the shape in which an input must be copied, laid out in that order
    slots: Shape
    length: int  # of every run
    period: int  # a run returns to its first slot after this many cells
    runs: np.ndarray  # a row for each: its first slot, and its first cell in each input
    depths: np.ndarray  # the cells that each slot receives; broadcasts to `slots`

    def arranged(self, flat: np.ndarray) -> np.ndarray:
        """A flat array of slots, put on the block's axes."""
        return _arranged(flat, self.slots, self.order)


@lru_cache(maxsize=64)
def plan_loop(shape: Shape, reduced: tuple[int, ...], inputs: tuple[Strides | None, ...]) -> LoopPlan:
    """The plan for reducing a block over the axes `reduced`. It follows the largest input through memory.

    `inputs` holds the strides of each input, or None for one that is absent.
    """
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
    return LoopPlan(tuple(order), tuple(copies), slots, length, period, runs, depths)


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
    leading = next((at for at, axis in enumerate(inner) if axis not in reduced), len(inner))
    slots = [1 if axis in reduced and axis not in inner[leading:] else length for axis, length in enumerate(shape)]
    if leading:
        width = math.prod(shape[axis] for axis in inner[leading:])
        affordable = math.prod(shape) // (math.prod(slots) * CELLS_PER_SLOT)
        lanes = max(min(affordable, WIDEST_PERIOD // width), VECTOR // width, 1)
        whole_vectors = VECTOR // math.gcd(width, VECTOR)
        lanes -= lanes % min(whole_vectors, 2 ** (lanes.bit_length() - 1))
        slots[inner[0]] = min(lanes, math.prod(shape[axis] for axis in inner[:leading]))
    return inner, tuple(slots)


def _is_run(strides: Strides, shape: Shape, inner: list[int]) -> bool:
    """Whether cells with these strides are adjacent in memory along the axes `inner`."""
    packed = _packed(shape, inner)
    return all(strides[axis] == packed[axis] for axis in inner)


def _packed(shape: Shape, order: list[int]) -> Strides:
    """The strides of a contiguous array whose axes lie in this order."""
    strides, step = [0] * len(shape), 1
    for axis in reversed(order):
        strides[axis] = step if shape[axis] > 1 else 0
        step *= shape[axis]
    return tuple(strides)


def _arranged(flat: np.ndarray, shape: Shape, order: tuple[int, ...]) -> np.ndarray:
    return flat.reshape([shape[axis] for axis in order]).transpose([*map(order.index, range(len(order)))])

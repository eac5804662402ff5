"""Reduces a block through a sparse matrix, which gives each cell a share in any number of columns."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from cubetally.statistics import compilation
from cubetally.statistics.cells import Cells
from cubetally.statistics.fixed_size import FixedSizeState
from cubetally.statistics.kernels import MOST_ARRAYS, UNUSED, Kernel, Step, is_compilable, loop_inputs
from cubetally.statistics.state import State


@dataclass(frozen=True, eq=False)
class Entries:
    """The entries of the matrix: cell `cells[i]` counts in column `columns[i]`, with the share `shares[i]`."""

    cells: np.ndarray  # flat positions along the axes that the matrix spans
    columns: np.ndarray
    shares: np.ndarray
    groups: np.ndarray  # what each column stands for

    @classmethod
    def of(cls, cells: np.ndarray, groups: np.ndarray, shares: np.ndarray, bound: int) -> "Entries":
        """With a column for each of the groups that occur, which lie below `bound`."""
        occurs = np.zeros(bound, bool)
        occurs[groups] = True
        columns = (np.cumsum(occurs) - 1)[groups]
        return cls(cells.astype(np.uint32), columns.astype(np.uint32), shares, np.flatnonzero(occurs))

    def apart(self) -> "Entries":
        """With a column for each entry."""
        return replace(self, columns=np.arange(len(self.cells), dtype=np.uint32), groups=self.groups[self.columns])


@dataclass(frozen=True, eq=False)
class SparseMap:
    """Entries, laid over some axes of a block. The result has length 1 along those, and the columns as a last axis."""

    entries: Entries
    spans: dict[int, int]  # the length of each axis that the entries' cells lie along, in ascending order of axes
    key_shape: tuple[int, ...]  # the block's, with length 1 along the axes where no key varies

    @property
    def reduced(self) -> tuple[int, ...]:
        """The block's axes along which no key varies."""
        return tuple(axis for axis, length in enumerate(self.key_shape) if length == 1)

    @property
    def firsts(self) -> np.ndarray:
        """For each position along the axes that are not spanned, the place of its first column in the flat result."""
        kept = self.outer(self.key_shape)
        return np.arange(math.prod(kept)).reshape(kept) * len(self.entries.groups)

    def gathered(self, array: np.ndarray) -> np.ndarray:
        """An array that broadcasts against the block, with the value of each entry's cell along a new last axis."""
        flat = self.flattened(array)
        return flat if flat.shape[-1] == 1 else flat.take(self.entries.cells, axis=-1)

    def flattened(self, array: np.ndarray) -> np.ndarray:
        """The array with the spanned axes moved into one last axis, of length 1 if it varies along none of them."""
        if all(array.shape[axis] == 1 for axis in self.spans):
            return array[..., np.newaxis]
        whole = np.broadcast_to(array, [self.spans.get(axis, length) for axis, length in enumerate(array.shape)])
        moved = np.moveaxis(whole, list(self.spans), range(-len(self.spans), 0))
        return moved.reshape(*self.outer(array.shape), -1)

    def outer(self, shape: tuple[int, ...]) -> tuple[int, ...]:
        """The shape with length 1 along the spanned axes."""
        return tuple(1 if axis in self.spans else length for axis, length in enumerate(shape))

    def any(self, flags: np.ndarray) -> np.ndarray:
        """For each column, whether one of its cells is flagged anywhere along the reduced axes."""
        flags = self.gathered(np.asarray(flags.any(self.reduced, keepdims=True)))
        if flags.shape[-1] == 1:
            return flags
        found = np.zeros((math.prod(flags.shape[:-1]), len(self.entries.groups)), bool)
        for into, own in zip(found, flags.reshape(len(found), -1), strict=True):
            into[self.entries.columns[own]] = True
        return found.reshape(*flags.shape[:-1], -1)

    def chunk(self, kind: type[State], cells: Cells, rows: np.ndarray | None, size: int) -> State:
        """As `State.chunk`, with `rows` for the positions of the result. Shares multiply any weights."""
        entries, outer = self.entries, self.outer(cells.shape)
        if issubclass(kind, FixedSizeState) and cells.repeats == 1 and is_compilable(cells):
            with np.errstate(all="ignore"):
                state = kind.chunk_compiled(SparseKernel(kind.prepared(cells, ()), self))
                if state is not None:
                    return state.by_row(rows, size)
        copies = replace(
            cells,
            shape=(*outer, len(entries.cells)),
            operands=tuple(operand.rearranged(self.gathered) for operand in cells.operands),
            weights=None if cells.weights is None else self.gathered(_ranked(cells.weights, outer)) * entries.shares,
            keep=None if cells.keep is None else self.gathered(cells.keep),
        )
        return kind.chunk(copies, self.reduced, self._entry_rows(rows), size)

    def shared_out(self, state: FixedSizeState, weighted: bool, rows: np.ndarray | None, size: int) -> FixedSizeState:
        """What `chunk` gives, from the state of each position in `key_shape`. Shares scale its sums of weights."""
        positions = np.arange(math.prod(self.key_shape)).reshape(self.key_shape)
        sources = np.broadcast_to(self.gathered(positions), (*self.firsts.shape, len(self.entries.cells)))
        copies = state.take(sources.ravel())
        shares = np.broadcast_to(self.entries.shares, sources.shape).ravel()
        sums = {name: getattr(copies, name) for name in state.additive if weighted}
        with np.errstate(all="ignore"):
            copies = replace(copies, **{name: own * shares for name, own in sums.items() if own.dtype.kind == "f"})
            return copies.by_row(self._entry_rows(rows), size)

    def _entry_rows(self, rows: np.ndarray | None) -> np.ndarray:
        places = (self.firsts[..., np.newaxis] + self.entries.columns).ravel()
        return places if rows is None else rows[places]


class SparseKernel(Kernel):
    """The compiled loop that adds each entry's cell to its column's slot, for every position along the other axes."""

    def __init__(self, cells: Cells, mapping: SparseMap) -> None:
        firsts = mapping.firsts
        self.cells, self.scatters, self._entries = cells, True, mapping.entries
        self._size = firsts.size * len(mapping.entries.groups)
        inputs = loop_inputs(cells)
        self._present = tuple(array is not None for array in inputs[1:])
        outer = mapping.outer(cells.shape)
        self._inputs = [
            UNUSED if array is None else np.require(mapping.flattened(_ranked(array, outer)), requirements=["C", "A"])
            for array in inputs
        ]
        starts = [np.arange(0, each.size, each.shape[-1]).reshape(each.shape[:-1]) for each in self._inputs]
        self._runs = np.stack([np.broadcast_to(each, outer).ravel() for each in (firsts, *starts)], axis=1)
        self._steps = np.array([each.shape[-1] > 1 for each in self._inputs], np.int64)

    def run(self, step: Step, *starts: np.generic) -> list[np.ndarray]:
        slots, entries = [np.full(self._size, start) for start in starts], self._entries
        runs = self._runs, len(self._runs), self._steps
        matrix = entries.cells, entries.columns, entries.shares, len(entries.cells)
        spare = [UNUSED] * (MOST_ARRAYS - len(slots))
        compilation.call(_loop, (step, *self._present), *runs, *matrix, *self._inputs, *slots, *spare)
        return slots


def _loop(step: Step, paired: bool, weighted: bool, has_mask: bool, has_keep: bool) -> Callable:
    """The loop for one step and one set of inputs. An input's `steps` is 0 if all its cells have one value."""

    def loop(runs, count, steps, cells, columns, shares, entries, a, b, weights, mask, keep, s0, s1, s2, s3, s4, s5):  # type: ignore[no-untyped-def]
        slots = (s0, s1, s2, s3, s4, s5)
        a_step, b_step, weights_step, mask_step, keep_step = steps[0], steps[1], steps[2], steps[3], steps[4]
        for run in range(count):
            first_slot, in_a, in_b = runs[6 * run], runs[6 * run + 1], runs[6 * run + 2]
            in_weights, in_mask, in_keep = runs[6 * run + 3], runs[6 * run + 4], runs[6 * run + 5]
            for entry in range(entries):
                cell = np.int64(cells[entry])
                x = a[in_a + cell * a_step]
                y = b[in_b + cell * b_step] if paired else x
                weight = weights[in_weights + cell * weights_step] * shares[entry] if weighted else 1.0
                exists = keep[in_keep + cell * keep_step] != 0 if has_keep else True
                has_value = mask[in_mask + cell * mask_step] == 0 if has_mask else True
                valid = exists & has_value & (x == x) & (y == y) & (weight == weight)
                step(slots, first_slot + np.int64(columns[entry]), (x, y, weight, valid, exists))

    return loop


def _ranked(array: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    """A single value with the rank of `shape`, and any other array as it is."""
    return array if np.ndim(array) == len(shape) else np.reshape(array, (1,) * len(shape))

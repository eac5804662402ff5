"""The state of longest_spell, spells and spell_steps."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple, Self

import numpy as np

from cubetally.expressions.evaluator import holds
from cubetally.statistics import compilation, kernels, ragged
from cubetally.statistics.cells import Cells
from cubetally.statistics.groups import ByRow
from cubetally.statistics.state import State

TILE = 1024  # series that are taken through all steps together


class Stretches(NamedTuple):
    """Runs of consecutive steps that have been seen, each of one series, with the spells at their two ends."""

    series: np.ndarray
    first: np.ndarray  # the number of its first step
    length: np.ndarray
    leading: np.ndarray  # the steps at its start in which the condition holds; `length` if it holds in all
    trailing: np.ndarray

    def take(self, index: np.ndarray | slice) -> "Stretches":
        """The stretches at these places."""
        return Stretches(*(array[index] for array in self))


class Tally(NamedTuple):
    """Of the spells that have ended, for each row: the longest, and the number and the steps of the long enough."""

    longest: np.ndarray
    number: np.ndarray
    steps: np.ndarray

    @classmethod
    def of_spells(cls, lengths: np.ndarray, least: int) -> "Tally":
        """Each spell as a row of its own."""
        counts = lengths >= max(least, 1)
        return cls(lengths, counts, lengths * counts)

    @classmethod
    def by_row(cls, parts: Sequence[tuple["Tally", np.ndarray]], size: int) -> "Tally":
        """One tally from several, each given with the rows that its own go to."""
        groups = ByRow(np.concatenate([rows for _, rows in parts]), size)
        longest, number, steps = map(np.concatenate, zip(*(tally for tally, _ in parts), strict=True))
        return cls(groups.reduce(np.maximum, longest, 0, np.int64), groups.sum(number), groups.sum(steps))


@dataclass(frozen=True, eq=False)
class Spells(State):
    """A row's spells that have ended, and the stretches at whose ends a spell may yet go on.

    Stretches know their series and their steps, so states combine in any order: those that meet are joined. The
    operands are the condition, the number of each cell's step, that of its series, and the least length that counts.
    """

    name = "spells"
    operands = 4

    ended: Tally
    offsets: np.ndarray  # of each row's stretches
    stretches: Stretches
    least: int  # 0 in a state that has seen no cell

    @classmethod
    def chunk(cls, cells: Cells, axes: tuple[int, ...], rows: np.ndarray | None, size: int) -> Self:
        condition, steps, series, least = cells.operands
        true = holds(condition) if cells.keep is None else holds(condition) & cells.keep
        size = math.prod(cells.positions(axes)) if rows is None else size
        row_of = (np.arange(size) if rows is None else rows).reshape(cells.positions(axes))
        for mask in (steps.mask, series.mask):
            row_of = row_of if mask is None else np.where(mask, -1, row_of)
        shortest = int(least.data.max(initial=0))
        arrays = (true, steps.data, series.data, row_of)
        along = [axis for axis, length in enumerate(steps.data.shape) if length > 1]
        if len(along) == 1 and series.data.shape[along[0]] == 1 and kernels.is_compilable(cells):
            shape = (cells.shape[along[0]], *np.delete(cells.shape, along[0]))
            state = cls._scanned(shape, [np.moveaxis(array, along[0], 0) for array in arrays], size, shortest)
            if state is not None:
                return state
        order = [*(axis for axis in range(len(cells.shape)) if axis not in along), *along]
        true, first, ids, row_of = (np.broadcast_to(array, cells.shape).transpose(order).ravel() for array in arrays)
        ends = true.astype(np.int32)
        each = Stretches(ids.astype(np.int64), first.astype(np.int64), np.ones(len(ends), np.int32), ends, ends)
        return cls._joined([], [(each, row_of)], size, shortest)

    @classmethod
    def _scanned(cls, shape: tuple[int, ...], arrays: Sequence[np.ndarray], size: int, least: int) -> Self | None:
        """As `chunk`, by the compiled loop, with time as the first axis. None if hardly any steps are consecutive."""
        true, steps, series, row_of = arrays
        steps = steps.ravel()
        if steps[0] > steps[-1]:
            true, steps, row_of = true[::-1], steps[::-1], row_of[::-1]
        breaks = np.diff(steps) != 1
        if len(row_of) > 1:
            breaks |= (row_of[1:] != row_of[:-1]).reshape(len(breaks), -1).any(axis=1)
        if 2 * np.count_nonzero(breaks) > len(steps):
            return None
        true = np.ascontiguousarray(np.broadcast_to(true, shape)).view(np.uint8).reshape(len(steps), -1)
        ids, width = np.broadcast_to(series[0], shape[1:]).ravel(), true.shape[1]
        ended, stretches = [], []
        for start, stop in pairwise([0, *(np.flatnonzero(breaks) + 1).tolist(), len(steps)]):
            leading, trailing, *tally = found = np.zeros((5, width), np.int32)
            compilation.call(_loop, (), true[start:stop], stop - start, width, max(least, 1), *found)
            rows = np.broadcast_to(row_of[min(start, len(row_of) - 1)], shape[1:]).ravel()
            first, length = np.full(width, steps[start], np.int64), np.full(width, stop - start, np.int32)
            ended.append((Tally(*tally), rows))
            stretches.append((Stretches(ids, first, length, leading, trailing), rows))
        return cls._joined(ended, stretches, size, least)

    @classmethod
    def _combine(cls, states: Sequence[Self], rows: Sequence[np.ndarray | None], size: int) -> Self:
        ended, stretches = [], []
        for state, own in zip(states, rows, strict=True):
            targets = np.arange(len(state)) if own is None else own
            ended.append((state.ended, targets))
            stretches.append((state.stretches, np.repeat(targets, np.diff(state.offsets))))
        return cls._joined(ended, stretches, size, max(state.least for state in states))

    @classmethod
    def _joined(
        cls, ended: list[tuple[Tally, np.ndarray]], parts: list[tuple[Stretches, np.ndarray]], size: int, least: int
    ) -> Self:
        """The state of these tallies and stretches, each given with its rows. Stretches that meet become one."""
        stretches = Stretches(*map(np.concatenate, zip(*(part for part, _ in parts), strict=True)))
        stretches, rows = _in_order(stretches, np.concatenate([own for _, own in parts]))
        series, first, length, leading, trailing = stretches
        begins = np.ones(len(rows), bool)
        begins[1:] = (rows[1:] != rows[:-1]) | (series[1:] != series[:-1]) | (first[1:] != first[:-1] + length[:-1])
        closed, closed_rows = length[:0], rows[:0]
        if not begins.all():
            # Each stretch has two ends. A spell goes on from one to the next if the condition holds all through it.
            is_broken = leading < length
            ends = np.column_stack([leading, trailing * is_broken]).ravel()
            starts = np.column_stack([begins, is_broken]).ravel()
            spells, spell_of = np.add.reduceat(ends, np.flatnonzero(starts), dtype=np.int32), np.cumsum(starts) - 1
            heads = np.flatnonzero(begins)
            at_head, at_tail = spell_of[2 * heads], spell_of[2 * np.append(heads[1:], len(rows)) - 1]
            has_ended = spells > 0
            has_ended[at_head] = has_ended[at_tail] = False
            closed, closed_rows = spells[has_ended], rows[np.flatnonzero(starts)[has_ended] // 2]
            lengths = np.add.reduceat(length, heads, dtype=np.int32)
            stretches = Stretches(series[heads], first[heads], lengths, spells[at_head], spells[at_tail])
            rows = rows[heads]
        tally = Tally.by_row([*ended, (Tally.of_spells(closed, least), closed_rows)], size)
        return cls(tally, ragged.offsets_of(np.bincount(rows, minlength=size)), stretches, least)

    def tally(self) -> Tally:
        """Of all spells, now that no more steps will come."""
        _, _, length, leading, trailing = self.stretches
        rows = np.repeat(np.arange(len(self)), np.diff(self.offsets))
        ends = [(Tally.of_spells(each, self.least), rows) for each in (leading, trailing * (leading < length))]
        return Tally.by_row([(self.ended, np.arange(len(self))), *ends], len(self))

    def take(self, rows: np.ndarray | slice) -> Self:
        starts = self.offsets[:-1][rows]
        lengths = self.offsets[1:][rows] - starts
        stretches = self.stretches.take(ragged.ranges(starts, lengths)[1])
        ended = Tally(*(each[rows] for each in self.ended))
        return type(self)(ended, ragged.offsets_of(lengths), stretches, self.least)

    def arrays(self) -> dict[str, np.ndarray]:
        fixed = {"offsets": self.offsets, "least": np.array([self.least])}
        return fixed | self.ended._asdict() | self.stretches._asdict()

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, np.ndarray]) -> Self:
        ended, stretches = (kind(*(arrays[name] for name in kind._fields)) for kind in (Tally, Stretches))
        return cls(ended, arrays["offsets"], stretches, int(arrays["least"][0]))  # type: ignore[arg-type]

    @classmethod
    def row_bytes(cls, cells_per_row: float) -> float:
        return 36 + 28 * (1 + cells_per_row / 256)

    def __len__(self) -> int:
        return len(self.offsets) - 1


def _in_order(stretches: Stretches, rows: np.ndarray) -> tuple[Stretches, np.ndarray]:
    """The stretches that have a row, and their rows, sorted by row, series and step."""
    order = ragged.order_by(rows)
    stretches, rows = stretches.take(order), rows[order]
    series, first = stretches.series, stretches.first
    follows = (series[1:] > series[:-1]) | ((series[1:] == series[:-1]) & (first[1:] > first[:-1]))
    if (follows | (rows[1:] > rows[:-1])).all():
        return stretches, rows
    return stretches.take(np.lexsort((first, series, rows))), rows


def _loop() -> Callable:
    def loop(true, count, width, least, leading, trailing, longest, number, steps):  # type: ignore[no-untyped-def]
        zero, one, enough = np.int32(0), np.int32(1), np.int32(least)
        for tile in range((width + TILE - 1) // TILE):
            first = tile * TILE
            lanes = TILE if width - first > TILE else width - first
            for step in range(count):
                so_far = np.int32(step)
                for lane in range(lanes):
                    at = first + lane
                    goes_on, run = true[step * width + at] != 0, trailing[at]
                    is_leading = run == so_far
                    ended = zero if goes_on | is_leading else run
                    trailing[at] = np.int32(run + one) if goes_on else zero
                    leading[at] += one if goes_on & is_leading else zero
                    longest[at] = ended if ended > longest[at] else longest[at]
                    number[at] += one if ended >= enough else zero
                    steps[at] += ended if ended >= enough else zero

    return loop

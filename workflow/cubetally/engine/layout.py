"""Which row each position of a dense part goes to."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass

import numpy as np

from cubetally.engine.partial import Keys, Partial
from cubetally.query.accumulators import Accumulator
from cubetally.query.groupers.base import EncodedGroups
from cubetally.query.rows import number_rows
from cubetally.statistics.cells import Cells
from cubetally.statistics.state import State


@dataclass(frozen=True, eq=False)
class RowLayout:
    """Cells are first gathered into groups. A group is a row, unless subsets or regions overlap."""

    axes: tuple[int, ...]  # to reduce over
    groups: np.ndarray | None  # of each position along the other axes; None if each is its own, in order
    group_count: int
    keys: Keys
    size: int
    copies: tuple[np.ndarray, np.ndarray] | None = None  # groups, and the rows that they count in

    @classmethod
    def of(cls, encoded: Mapping[str, EncodedGroups], rank: int) -> "RowLayout":
        codes = [key.codes for key in encoded.values()]
        shape = np.broadcast_shapes((1,) * rank, *(key.shape for key in codes))
        axes = tuple(axis for axis, length in enumerate(shape) if length == 1)
        if not encoded:
            return cls(axes, None, 1, (), 1)
        bounds = [len(f.levels) + 1 if f.members is None else len(f.members) for f in encoded.values()]
        groups, group_count, columns = number_rows(codes, bounds)
        size, copies = group_count, None
        if any(key.members is not None for key in encoded.values()):
            sources = np.arange(group_count)
            for at, key in enumerate(encoded.values()):
                if key.members is not None:
                    copied, levels = _memberships(key.members, columns[at])
                    sources, columns = sources[copied], [column[copied] for column in columns]
                    columns[at] = levels
            rows, size, columns = number_rows(columns, [len(key.levels) + 1 for key in encoded.values()])
            copies = (sources, rows)
        keys = tuple(key.with_codes(column) for key, column in zip(encoded.values(), columns, strict=True))
        is_in_order = group_count == len(groups) and bool((groups[1:] > groups[:-1]).all())
        return cls(axes, None if is_in_order else groups, group_count, keys, size, copies)

    def lift(self, accumulators: Iterable[tuple[Accumulator, Cells]]) -> dict[str, State]:
        """The groups' states."""
        return {
            accumulator.name: accumulator.lifter.lift(cells, self.axes, self.groups, self.group_count)
            for accumulator, cells in accumulators
        }

    def partial(self, lifted: Callable[[], dict[str, State]], keep: np.ndarray | None) -> Partial | None:
        """`lifted` gives the groups' states. Only a row that has a cell to keep exists."""
        present = None if keep is None else self._rows_with(keep)
        if not self.size or (present is not None and not present.any()):
            return None
        states = lifted()
        if self.copies:
            sources, rows = self.copies
            states = {
                accumulator: type(s).merge([s.take(sources)], [rows], self.size) for accumulator, s in states.items()
            }
        partial = Partial(self.keys, self.size, states)
        return partial if present is None or present.all() else partial.take(np.flatnonzero(present))

    def _rows_with(self, keep: np.ndarray) -> np.ndarray:
        """`keep` has the full length along every axis that is not reduced."""
        present = keep.any(self.axes).reshape(-1)
        if self.groups is not None:
            present = _flagged(self.groups[present], self.group_count)
        return _flagged(self.copies[1][present[self.copies[0]]], self.size) if self.copies else present


def _flagged(places: np.ndarray, size: int) -> np.ndarray:
    flags = np.zeros(size + 1, bool)  # the last takes the -1s
    flags[places] = True
    return flags[:-1]


def _memberships(members: np.ndarray, patterns: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """`np.nonzero(members[patterns])`, without building that matrix."""
    counts = members.sum(axis=1)
    repeats = counts[patterns]
    copied = np.repeat(np.arange(len(patterns)), repeats)
    shifts = (np.cumsum(counts) - counts)[patterns] - (np.cumsum(repeats) - repeats)
    return copied, np.nonzero(members)[1][np.arange(len(copied)) + shifts[copied]]

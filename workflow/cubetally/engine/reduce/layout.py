"""Works out which of a query's cells are selected, and in which row of the table each counts.

`QueryLayout` does so for a whole file, as far as its coordinates tell. `RowLayout` is the answer for one part.
"""

from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cache, cached_property
from itertools import product
from math import ceil, prod
from typing import NamedTuple

import numpy as np

from cubetally.cf.dataset import Variable
from cubetally.engine.partial import Keys, Partial
from cubetally.engine.reduce.block_grid import BlockGrid, Part, Segment, any_per_step, cut, segments
from cubetally.engine.reduce.reading import SmallVariables
from cubetally.expressions.values import Values
from cubetally.query.accumulators import Accumulator
from cubetally.query.binding import BoundQuery
from cubetally.query.groupers.base import EncodedGroups, ResolvedGrouper
from cubetally.query.predicates import Predicate
from cubetally.query.rows import number_rows
from cubetally.statistics.cells import Cells
from cubetally.statistics.fixed_size import RunningState
from cubetally.statistics.ragged import offsets_of, ranges
from cubetally.statistics.sparse import SparseMap
from cubetally.statistics.state import State

LONG_STRIDE = 1024  # cells per step of an axis, from which splitting it by key keeps memory access fast
MANY_ROWS = 16384  # in one block: from here on, as in a map, states are too large to make anew for each part
FEW_COPIES = 4  # of each cell, through its shares, that a block of the usual size has room for
FEW_VARIABLES = 8  # likewise. One that is computed counts twice, for it may hold a halo
SMALLEST_PART = 256  # cells

Read = Callable[[Variable], Values]  # a variable's values in one block or part, on the grid's axes


@dataclass(frozen=True, eq=False)
class RowLayout:
    """The rows that the cells of one part go to.

    The part is reduced over the axes along which no key varies. Each position along the other axes belongs to one
    group. A group is a row, unless subsets or regions overlap: then it is copied into each row that it counts in.
    Where cells have shares, the columns of their matrix take the place of the horizontal axes, as a last axis.
    """

    axes: tuple[int, ...]  # to reduce over
    groups: np.ndarray | None  # of each position along the other axes; None if each is its own, in order
    group_count: int
    keys: Keys  # of the rows
    size: int  # the number of rows
    copies: tuple[np.ndarray, np.ndarray] | None = None  # groups, and the rows that they count in
    sparse: SparseMap | None = None

    @classmethod
    def of(cls, encoded: Mapping[str, EncodedGroups], rank: int) -> "RowLayout":
        """The layout of a part with `rank` axes, from the codes of each key, which broadcast against the part."""
        if any(key.shares for key in encoded.values()):
            sparse, columns_encoded = _through_shares(encoded)
            return replace(cls.of(columns_encoded, rank + 1), sparse=sparse)
        codes = [key.codes for key in encoded.values()]
        shape = np.broadcast_shapes((1,) * rank, *(key.shape for key in codes))
        axes = tuple(axis for axis, length in enumerate(shape) if length == 1)
        if not encoded:
            return cls(axes, None, 1, (), 1)
        bounds = [len(key.levels) + 1 if key.members is None else len(key.members) for key in encoded.values()]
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

    def chunk(self, cells: Iterable[tuple[Accumulator, Cells]]) -> dict[str, State]:
        """The state of each group, for each accumulator's cells."""
        if sparse := self.sparse:
            return {
                accumulator.name: sparse.chunk(accumulator.kind, own, self.groups, self.group_count)
                for accumulator, own in cells
            }
        return {
            accumulator.name: accumulator.chunk(own, self.axes, self.groups, self.group_count)
            for accumulator, own in cells
        }

    @property
    def block_axes(self) -> tuple[int, ...]:
        """The axes of the part itself that are reduced over."""
        return self.sparse.reduced if self.sparse else self.axes

    def running_positions(self, shape: tuple[int, ...]) -> int:
        """How many positions a running state would hold for a part of this shape. 0 if it would not pay.

        It does not if they are few, or if they far outnumber the groups. Shares are then applied once, and not at
        each step, so there it pays if a position has several steps.
        """
        positions = prod(length for axis, length in enumerate(shape) if axis not in self.block_axes)
        pays = prod(shape) >= 2 * positions if self.sparse else positions <= 2 * self.group_count
        return positions if pays and positions >= MANY_ROWS else 0

    def of_running(self, running: RunningState, weighted: bool) -> State | None:
        """The state of each group, from a running state. None if that has seen no cell."""
        if self.sparse is None:
            return running.by_row(self.groups, self.group_count)
        state = running.by_row(None, 0)
        return None if state is None else self.sparse.shared_out(state, weighted, self.groups, self.group_count)

    def partial(self, states: dict[str, State]) -> Partial:
        """The partial of all rows, from the states of the groups."""
        if self.copies:
            sources, rows = self.copies
            states = {name: state.combine([state.take(sources)], [rows], self.size) for name, state in states.items()}
        return Partial(self.keys, self.size, states)

    def rows_with(self, keep: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
        """Whether each row has a cell that `keep` holds, in a part of this shape."""
        if self.sparse:
            keep, shape = self.sparse.any(keep), (*self.sparse.outer(shape), len(self.sparse.entries.groups))
        lengths = [keep.shape[axis] if axis in self.axes else length for axis, length in enumerate(shape)]
        present = np.broadcast_to(keep, lengths).any(self.axes).reshape(-1)
        if self.groups is not None:
            present = _flagged(self.groups[present], self.group_count)
        return _flagged(self.copies[1][present[self.copies[0]]], self.size) if self.copies else present


class RowBounds(NamedTuple):
    """What the cells of a box come to at most."""

    rows: int
    copies: int  # of one cell, where groups overlap
    pairs: int  # of a group and a row that it is copied into; 0 if groups do not overlap


class QueryLayout:
    """A query's conditions and keys, laid over its grid of blocks.

    Those on small variables, such as coordinates, are evaluated once, here, so that blocks without a selected cell are
    never read. Those on the data are evaluated for each part.
    """

    def __init__(self, query: BoundQuery, block_cells: int, small: SmallVariables) -> None:
        self._shares = {name: key.grouper.shares for name, key in query.keys.items() if key.grouper.shares}
        self._copies = prod(shares.per_cell for shares in self._shares.values())
        if self._copies > FEW_COPIES:  # as on a finer grid, whose rows far outnumber the cells
            block_cells = max(block_cells // self._copies, 1)
        large = sum(1 if each.stored else 2 for each in query.variables() if prod(each.shape) > block_cells // 8)
        block_cells = max(block_cells // max(ceil(large / FEW_VARIABLES), 1), 1)
        self._query, self._block_cells = query, block_cells
        self.grid = grid = BlockGrid.over(query.sizes(), query.variables(), block_cells)
        self.selected = [np.broadcast_to(True, size) for size in grid.shape]  # along each axis, where a cell may be
        self._masks: list[np.ndarray] = []  # the conditions that vary along several axes, which `selected` cannot hold
        self._data_conditions: list[Predicate] = []
        self._known_keys: dict[str, EncodedGroups] = {}
        self._data_keys: dict[str, ResolvedGrouper] = {}
        for condition in query.conditions:
            if small.covers(condition.variables, grid):
                self._restrict(condition.evaluate(*(small.read(variable, grid) for variable in condition.variables)))
            else:
                self._data_conditions.append(condition)
        for name, key in query.keys.items():
            if small.covers(key.variables, grid):
                groups = small.groups(key, grid)
                self._known_keys[name] = replace(groups, codes=grid.with_axes(groups.codes))
                if groups.shares:
                    self._restrict_to_shares(self._known_keys[name].codes >= 0)
                else:
                    self._restrict(groups.codes >= 0)
            else:
                self._data_keys[name] = key

        # Along each axis, the blocks that may hold a selected cell.
        self.active = [any_per_step(along, step) for along, step in zip(self.selected, grid.block, strict=True)]
        self.part_shape = tuple(  # the largest; a large chunk is reduced in several parts
            min(max(2 * block_cells // prod(grid.block[axis + 1 :]), 1), length)
            for axis, length in enumerate(grid.block)
        )
        self._key_axes = {name: _long_axes(groups.codes) for name, groups in self._known_keys.items()}
        # The axes of keys that vary along several, such as regions. A segment's `key_id` does not cover those.
        self._multi_key_axes = sorted({axis for axes in self._key_axes.values() if len(axes) > 1 for axis in axes})
        self._segments, self.row_bounds = cache(self._cut_axis), cache(self._row_bounds)
        self._row_layouts: dict[Hashable, RowLayout] = {}
        self._remembered = 0  # the numbers that those hold

    @property
    def variables(self) -> list[Variable]:
        """The variables that conditions and keys read in each block."""
        users: list[Predicate | ResolvedGrouper] = [*self._data_conditions, *self._data_keys.values()]
        return [variable for user in users for variable in user.variables]

    @property
    def is_separable(self) -> bool:
        """Whether each condition and key on small variables varies along one axis at most."""
        return not self._masks and not self._multi_key_axes

    @property
    def is_dense(self) -> bool:
        """Whether every cell of every part is selected, and has a row that is known without reading the data."""
        return not (self._masks or self._data_conditions or self._data_keys or self._shares)

    @property
    def may_run_in_place(self) -> bool:
        """Whether a block has so many positions to keep, all selected, that running states may pay."""
        if self._masks or self._data_conditions or self._data_keys:
            return False
        if self._shares:
            return all(2 * len(shares.cells) > shares.size >= MANY_ROWS for shares in self._shares.values())
        return self.positions(self.grid.block) >= MANY_ROWS

    def positions(self, shape: tuple[int, ...]) -> int:
        """How many positions of a box of this shape can differ in their keys, with their copies through shares."""
        if self._data_keys:
            return prod(shape) * self._copies
        axes = set().union(*(own for name, own in self._key_axes.items() if name not in self._shares))
        return prod(shape[axis] for axis in axes) * prod(
            self._copies if axes.intersection(self._key_axes[name]) else len(shares.targets)
            for name, shares in self._shares.items()
        )

    def _row_bounds(self, shape: tuple[int, ...]) -> RowBounds:
        """Upper bounds for a box of this shape, from its positions and from the levels of each key."""
        positions = self.positions(shape)
        rows = copies = pairs = 1
        for name, key in self._query.keys.items():
            if name in self._shares:
                levels, per_cell, memberships = positions, 1, positions
            elif name in self._known_keys:
                levels, per_cell, memberships = self._levels[name]
            else:
                levels, per_cell = key.grouper.level_count or positions, len(key.grouper.selections) or 1
                # The ranges of subsets cut each input into about two stretches for each.
                memberships = levels if per_cell == 1 else (2 * levels + 1) ** len(key.variables) * per_cell
            own = positions
            if name in self._known_keys and name not in self._shares:
                own = prod(shape[axis] for axis in self._key_axes[name])
            rows, copies = rows * min(levels, own * per_cell), copies * per_cell
            pairs *= min(memberships, own * per_cell)
        most = positions * copies
        return RowBounds(min(rows, most), copies, min(pairs, most) if copies > 1 else 0)

    @cached_property
    def _levels(self) -> dict[str, tuple[int, int, int]]:
        """For each known key: its levels, the most that a cell is in, and how many all its codes stand for."""
        found = {}
        for name, groups in self._known_keys.items():
            levels = len(groups.levels) + 1
            counts = None if groups.members is None else groups.members.sum(axis=1)
            found[name] = (levels, 1, levels) if counts is None else (levels, int(counts.max()), int(counts.sum()))
        return found

    def cut_parts(self, cost: Callable[[tuple[int, ...]], float], most: int) -> None:
        """Halves the shape of a part, along the axis where that saves most, until its `cost` is at most `most`."""
        while prod(shape := self.part_shape) > SMALLEST_PART and cost(shape) > most:
            halves = [(*shape[:axis], ceil(n / 2), *shape[axis + 1 :]) for axis, n in enumerate(shape) if n > 1]
            self.part_shape = min(halves, key=lambda half: (cost(half), self.positions(half)))

    def is_active(self, index: tuple[int, ...]) -> bool:
        """Whether the block at this index may hold a selected cell."""
        return all(along[at] for along, at in zip(self.active, index, strict=True))

    def parts(self, index: tuple[int, ...]) -> Iterator[Part]:
        """The parts of the block at this index."""
        return product(*[self._segments(axis, at) for axis, at in enumerate(index)])

    def keep(self, part: Part, read: Read) -> np.ndarray | None:
        """Which of the part's cells are selected; None if all are. Variables are read only while some cell is left."""
        keep = None
        conditions: list[np.ndarray | Predicate] = [*self._masks, *self._data_conditions]
        for condition in conditions:
            if isinstance(condition, Predicate):
                mask = self.grid.with_axes(condition.evaluate(*map(read, condition.variables)))
            else:
                mask = cut(condition, [segment.overall for segment in part])
            if not mask.all():
                keep = mask if keep is None else keep & mask
                if not keep.any():
                    break
        return keep

    def layout_id(self, part: Part) -> Hashable:
        """Equal for parts that have the same `row_layout`, provided that no key depends on the data."""
        return (*[segment.key_id for segment in part], *[part[axis] for axis in self._multi_key_axes])

    def row_layout(self, part: Part, read: Read) -> RowLayout:
        """The rows of the part's cells. Layouts recur, as in each step of a map, so they are remembered."""
        layout_id = self.layout_id(part)
        if layout := self._row_layouts.get(layout_id):
            return layout
        layout = RowLayout.of({name: self._groups(name, part, read) for name in self._query.keys}, len(part))
        if not self._data_keys:
            arrays = (layout.groups, *(layout.copies or ()))
            numbers = 4 * (layout.size + 256) + sum(len(array) for array in arrays if array is not None)
            if self._remembered > 2 * self._block_cells:
                self._row_layouts, self._remembered = {}, 0
            self._remembered += numbers
            self._row_layouts[layout_id] = layout
        return layout

    def _groups(self, name: str, part: Part, read: Read) -> EncodedGroups:
        """One key's groups for the cells of a part."""
        if key := self._data_keys.get(name):
            groups = key.factorize(*map(read, key.variables))
            return replace(groups, codes=self.grid.with_axes(groups.codes))
        groups, axes = self._known_keys[name], self._key_axes[name]
        codes = cut(groups.codes, [segment.overall for segment in part])
        if len(axes) == 1 and part[axes[0]].has_one_key:
            codes = self.grid.with_axes(codes.reshape(-1)[0])
        return replace(groups, codes=codes)

    def _restrict(self, mask: np.ndarray) -> None:
        """Deselects the cells where the mask is False."""
        if mask.all():
            return
        mask = self.grid.with_axes(mask)
        axes = _long_axes(mask)
        for axis in axes or (0,):
            along = mask.any(tuple(other for other in range(mask.ndim) if other != axis))
            self.selected[axis] = self.selected[axis] & along
        if len(axes) > 1:
            self._masks.append(mask)

    def _restrict_to_shares(self, has_share: np.ndarray) -> None:
        """The matrix passes over cells without a share. Cutting them out pays if nearly all are, or a whole chunk."""
        largest = max(self._query.variables(), key=lambda variable: prod(variable.shape))
        is_rare = 32 * np.count_nonzero(has_share) < has_share.size
        chunks = (
            {} if is_rare or not largest.stored else dict(zip(largest.dims, largest.stored.array.chunks, strict=True))
        )
        for axis, (dim, length) in enumerate(zip(self.grid.dims, has_share.shape, strict=True)):
            along = np.asarray(has_share.any(tuple(other for other in range(has_share.ndim) if other != axis)))
            step = chunks.get(dim, 1 if is_rare else length) or 1
            self.selected[axis] = self.selected[axis] & np.repeat(any_per_step(along, step), step)[:length]

    def _cut_axis(self, axis: int, at: int) -> list[Segment]:
        """The segments of block number `at` along an axis. Splitting by key pays most where a block has many rows."""
        block = self.grid.block
        codes = [self._known_keys[name].codes.reshape(-1) for name, axes in self._key_axes.items() if axes == (axis,)]
        stride = prod(block[axis + 1 :])
        rows = prod(block[other] for other in set().union(*self._key_axes.values()) - {axis})
        most_groups = 1 if stride < LONG_STRIDE else 4 if rows < MANY_ROWS else block[axis]
        return segments(self.grid.span(axis, at), self.selected[axis], codes, most_groups, self.part_shape[axis])


def _through_shares(encoded: Mapping[str, EncodedGroups]) -> tuple[SparseMap, dict[str, EncodedGroups]]:
    """The map from a part's cells to the groups that they have shares in, and each key's codes after that map."""
    shared = next(key for key in encoded.values() if key.shares)
    assert shared.shares
    spans = {axis: length for axis, length in enumerate(shared.codes.shape) if length != 1}
    entries = shared.shares.entries(shared.codes.ravel())
    if any(key.codes.shape[axis] > 1 for key in encoded.values() if key is not shared for axis in spans):
        entries = entries.apart()  # another key divides the cells of a group
    sparse = SparseMap(entries, spans, np.broadcast_shapes(*(key.codes.shape for key in encoded.values())))
    columns = replace(shared, codes=entries.groups.reshape(*[1] * shared.codes.ndim, -1), shares=None)
    return sparse, {
        name: columns if key is shared else replace(key, codes=sparse.gathered(key.codes))
        for name, key in encoded.items()
    }


def _long_axes(array: np.ndarray) -> tuple[int, ...]:
    return tuple(axis for axis, length in enumerate(array.shape) if length > 1)


def _flagged(places: np.ndarray, size: int) -> np.ndarray:
    flags = np.zeros(size + 1, bool)  # the last takes the -1s
    flags[places] = True
    return flags[:-1]


def _memberships(members: np.ndarray, patterns: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """`np.nonzero(members[patterns])`, without building that matrix."""
    counts = members.sum(axis=1)
    copied, places = ranges(offsets_of(counts)[patterns], counts[patterns])
    return copied, np.nonzero(members)[1][places]

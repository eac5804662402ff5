"""Reduces the blocks of one sweep to partials."""

from collections.abc import Callable, Hashable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cache, reduce
from itertools import product
from math import prod

import numpy as np

from cubetally.cf.dataset import Variable
from cubetally.cf.lookup import as_operand
from cubetally.engine.block_grid import BlockGrid, Segment, any_per_step, cut, outer, segments
from cubetally.engine.blocks import Block, Constant, SmallVariables
from cubetally.engine.budget import Budget
from cubetally.engine.carrying import PendingBlock, lifted_partial
from cubetally.engine.layout import RowLayout
from cubetally.engine.partial import Partial
from cubetally.expressions.evaluator import evaluate
from cubetally.expressions.tree import Node
from cubetally.expressions.values import Values
from cubetally.query.accumulators import AREA, Accumulator
from cubetally.query.binding import BoundQuery
from cubetally.query.groupers.base import EncodedGroups, ResolvedGrouper
from cubetally.query.predicates import Predicate
from cubetally.statistics.cells import Cells
from cubetally.statistics.rowwise import RowwiseState

Part = tuple[Segment, ...]  # one for each axis
LONG_STRIDE = 1024  # cells per step of an axis, from which splitting it by key keeps memory access fast
MANY_ROWS = 16384


@dataclass(frozen=True, eq=False)
class Uniform:
    """A part in which each field has one value. Those of equal `identity` are counted, and reduced once."""

    identity: Hashable
    part: Part
    values: Mapping[Variable, Values]


class Reducer:
    """Conditions and keys on small fields are worked out once, here; the others for each part of each block."""

    def __init__(self, query: BoundQuery, budget: Budget, whole: SmallVariables) -> None:
        self.query, self._budget = query, budget
        self.grid = grid = BlockGrid.over(query.sizes(), query.variables(), budget.block_cells)
        self.flags = [np.ones(size, bool) for size in grid.shape]
        self._masks: list[np.ndarray] = []
        self._conditions: list[Predicate] = []
        self._encoded: dict[str, EncodedGroups] = {}
        for condition in query.conditions:
            if whole.hold(condition.variables, grid):
                self._restrict(condition.evaluate(*(whole.read(variable, grid) for variable in condition.variables)))
            else:
                self._conditions.append(condition)
        for name, key in query.keys.items():
            if whole.hold(key.variables, grid):
                groups = key.factorize(*(whole.read(variable, grid) for variable in key.variables))
                self._encoded[name] = replace(groups, codes=self._ranked(groups.codes))
                self._restrict(groups.codes >= 0)

        self._keys = {name: key for name, key in query.keys.items() if name not in self._encoded}
        self._key_axes = {name: _long_axes(groups.codes) for name, groups in self._encoded.items()}
        self._entangled = {axis for axes in self._key_axes.values() if len(axes) > 1 for axis in axes}
        late: list[Predicate | ResolvedGrouper] = [*self._conditions, *self._keys.values()]
        self.variables = list(
            dict.fromkeys([*(var for each in late for var in each.variables), *query.operands.values(), *query.weights])
        )
        self._is_countable = not self._masks and not self._entangled
        may_carry = not (self._masks or self._conditions or self._keys) and self._rows(grid.block) >= MANY_ROWS
        self._carried = [accumulator for accumulator in query.accumulators if may_carry and _is_rowwise(accumulator)]
        self._layouts: dict[Hashable, RowLayout] = {}
        self._segments = cache(self._cut_axis)
        self.active = outer([any_per_step(along, step) for along, step in zip(self.flags, grid.block, strict=True)])
        self.seen: set[str] = set()  # variables with a selected cell
        self.valid: set[str] = set()  # those with one that is not missing

    def _ranked(self, array: np.ndarray) -> np.ndarray:
        return array if np.ndim(array) else np.reshape(array, (1,) * len(self.grid.dims))

    def _restrict(self, mask: np.ndarray) -> None:
        if mask.all():
            return
        mask = self._ranked(mask)
        axes = _long_axes(mask)
        for axis in axes or (0,):
            self.flags[axis] &= mask.any(tuple(other for other in range(mask.ndim) if other != axis))
        if len(axes) > 1:
            self._masks.append(mask)

    def _cut_axis(self, axis: int, at: int) -> list[Segment]:
        block = self.grid.block
        codes = [self._encoded[name].codes.reshape(-1) for name, axes in self._key_axes.items() if axes == (axis,)]
        stride = prod(block[axis + 1 :])
        rows = prod(block[other] for other in set().union(*self._key_axes.values()) - {axis})
        most_groups = 1 if stride < LONG_STRIDE else 4 if rows < MANY_ROWS else block[axis]
        longest = max(2 * self._budget.block_cells // stride, 1)
        return segments(self.grid.span(axis, at), self.flags[axis], codes, most_groups, longest)

    def _rows(self, shape: tuple[int, ...]) -> int:
        return prod(shape) if self._keys else prod(shape[axis] for axis in set().union(*self._key_axes.values()))

    def state_bytes(self, shape: tuple[int, ...]) -> float:
        """An upper estimate for the states of a box of this shape."""
        rows = self._rows(shape)
        per_row = sum(
            accumulator.lifter.row_bytes(prod(shape) / max(rows, 1)) for accumulator in self.query.accumulators
        )
        return rows * (per_row + 4 * len(self.query.keys))

    def result_bytes(self) -> float:
        """An upper estimate for what `reduce` gives for a block."""
        operands = {node for accumulator in self._carried for node in accumulator.operands}
        return self.state_bytes(self.grid.block) + 8 * prod(self.grid.block) * len(operands)

    def reduce(self, block: Block) -> Iterator[Partial | Uniform | PendingBlock]:
        parts = product(*[self._segments(axis, at) for axis, at in enumerate(block.index)])
        constants = self._constants(block)
        lasting = cache(block.lasting) if self._carried else None
        for part in parts:
            if constants is not None:
                identity = (constants, *[(segment.length, segment.keying) for segment in part])
                yield Uniform(identity, part, {variable: block[variable] for variable in self.variables})
            elif lasting and (results := self._carrying(part, lasting)):
                yield from results
            elif partial := self.reduce_part(part, block.__getitem__):
                yield partial

    def _carrying(self, part: Part, block: Callable[[Variable], Values]) -> list[Partial | PendingBlock]:
        """Nothing where the positions far outnumber the rows, since an open state holds every position."""
        read, shape = _reader(part, block), tuple(segment.length for segment in part)
        layout = self.layout(part, read)
        positions = prod(length for axis, length in enumerate(shape) if axis not in layout.axes)
        if not MANY_ROWS <= positions <= 2 * layout.group_count:
            return []
        cells = dict(self._cells(read, shape, None, 1))
        carried = {accumulator: cells.pop(accumulator) for accumulator in self._carried}
        state_bytes = positions * sum(accumulator.lifter.row_bytes(1) for accumulator in carried)
        return [PendingBlock(self._identity(part), layout, carried, state_bytes), *lifted_partial(layout, cells)]

    def _constants(self, block: Block) -> Hashable | None:
        if not self._is_countable:
            return None
        found = []
        for variable in self.variables:
            if not block.readers[variable].is_chunk or not isinstance(values := block[variable], Constant):
                return None
            found.append(values.stored)
        return tuple(found)

    def reduce_part(self, part: Part, block: Callable[[Variable], Values], repeats: int = 1) -> Partial | None:
        read, shape = _reader(part, block), tuple(segment.length for segment in part)
        keep = self.kept(part, read)
        if keep is not None and not keep.any():
            return None
        layout = self.layout(part, read)
        spanning = None
        if keep is not None:
            lengths = [keep.shape[axis] if axis in layout.axes else length for axis, length in enumerate(shape)]
            spanning = np.broadcast_to(keep, lengths)
        return layout.partial(lambda: layout.lift(self._cells(read, shape, keep, repeats)), spanning)

    def kept(self, part: Part, read: Callable[[Variable], Values]) -> np.ndarray | None:
        """None if all cells are. Fields are read only while some cell is left."""
        keep = None
        conditions: list[np.ndarray | Predicate] = [*self._masks, *self._conditions]
        for condition in conditions:
            if isinstance(condition, Predicate):
                mask = self._ranked(condition.evaluate(*map(read, condition.variables)))
            else:
                mask = cut(condition, [segment.overall for segment in part])
            if not mask.all():
                keep = mask if keep is None else keep & mask
                if not keep.any():
                    break
        return keep

    def _identity(self, part: Part) -> Hashable:
        return (*[segment.keying for segment in part], *[(part[axis],) for axis in sorted(self._entangled)])

    def layout(self, part: Part, read: Callable[[Variable], Values]) -> RowLayout:
        identity = self._identity(part)
        if layout := self._layouts.get(identity):
            return layout
        encoded = {}
        for name, key in self.query.keys.items():
            if name in self._keys:
                groups = key.factorize(*map(read, key.variables))
                encoded[name] = replace(groups, codes=self._ranked(groups.codes))
                continue
            codes, axes = cut(self._encoded[name].codes, [segment.overall for segment in part]), self._key_axes[name]
            if len(axes) == 1 and part[axes[0]].is_uniform:
                codes = self._ranked(codes.reshape(-1)[0])
            encoded[name] = replace(self._encoded[name], codes=codes)
        layout = RowLayout.of(encoded, len(part))
        if not self._keys:
            if len(self._layouts) * (layout.size + 256) > self._budget.block_cells // 2:
                self._layouts = {}
            self._layouts[identity] = layout
        return layout

    def _cells(
        self, read: Callable[[Variable], Values], shape: tuple[int, ...], keep: np.ndarray | None, repeats: int
    ) -> Iterator[tuple[Accumulator, Cells]]:
        query = self.query
        named = {name: as_operand(variable, read(variable)) for name, variable in query.operands.items()}
        for name, variable in query.operands.items():
            if name != AREA and variable.name not in self.valid:
                self.seen.add(variable.name)
                if not named[name].missing().all():
                    self.valid.add(variable.name)

        @cache
        def operand(node: Node) -> Values:
            return evaluate(node, lambda leaf: named[leaf.name]).rearranged(self._ranked)  # type: ignore[union-attr]

        weights = None
        if any(accumulator.weighted for accumulator in query.accumulators):
            weights = reduce(np.multiply, (as_operand(variable, read(variable)).floats() for variable in query.weights))
        for accumulator in query.accumulators:
            operands = tuple(map(operand, accumulator.operands))
            yield (
                accumulator,
                Cells(shape, operands, weights if accumulator.weighted else None, keep, repeats, query.exact),
            )


def _is_rowwise(accumulator: Accumulator) -> bool:
    return isinstance(accumulator.lifter, type) and issubclass(accumulator.lifter, RowwiseState)


def _reader(part: Part, block: Callable[[Variable], Values]) -> Callable[[Variable], Values]:
    within = [segment.within for segment in part]
    return cache(lambda variable: block(variable).rearranged(lambda array: cut(array, within)))


def _long_axes(array: np.ndarray) -> tuple[int, ...]:
    return tuple(axis for axis, length in enumerate(array.shape) if length > 1)

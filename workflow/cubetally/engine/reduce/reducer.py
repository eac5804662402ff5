"""Reduces one block for one query. This runs on worker threads.

Each part of the block takes one of four ways:

- As a rule, `reduce_part` evaluates the operands and reduces them to a `Partial`.
- Where every variable is constant, as in the empty chunks of a sparse array, it becomes a `ConstantPart`.
- Where it has very many rows, as one time step of a map does, it becomes a `PendingPart`.
- Where it is in a large chunk of integers, `Pushdown` may make it a `SummedPart`.

The last three are shortcuts, which the `Collector` completes.
"""

from collections.abc import Hashable, Iterator, Mapping
from dataclasses import dataclass
from functools import cache, lru_cache, reduce
from math import prod

import numpy as np

from cubetally.cf.dataset import Variable
from cubetally.cf.lookup import as_operand
from cubetally.engine.budget import BYTES_PER_CELL, Budget
from cubetally.engine.partial import Partial
from cubetally.engine.reduce.block_grid import Part, cut
from cubetally.engine.reduce.layout import QueryLayout, Read, RowLayout
from cubetally.engine.reduce.pushdown import Pushdown, SummedPart
from cubetally.engine.reduce.reading import Block, Constant, SmallVariables
from cubetally.expressions.evaluator import evaluate
from cubetally.expressions.tree import Node
from cubetally.expressions.values import Values
from cubetally.query.accumulators import AREA, Accumulator
from cubetally.query.binding import BoundQuery
from cubetally.statistics.cells import Cells
from cubetally.statistics.fixed_size import FixedSizeState
from cubetally.statistics.summaries import MOST_CELLS, Summary

HELD_OPERANDS = 2  # evaluated ones that wait for the next accumulator
BYTES_PER_PAIR = 56  # while the pairs of a group and a row are numbered


@dataclass(frozen=True, eq=False)
class ConstantPart:
    """A part in which each variable has one value. Equal ones are only counted, and then reduced once."""

    identity: Hashable  # equal for parts with the same values, shape and keys
    part: Part
    values: Mapping[Variable, Values]


@dataclass(frozen=True, eq=False)
class PendingPart:
    """The cells of a part with many rows, not yet reduced. Parts with the same rows are added to one state in place."""

    layout_id: Hashable
    layout: RowLayout
    cells: dict[Accumulator, Cells]  # for states of fixed size only
    state_bytes: float


PartResult = Partial | ConstantPart | PendingPart | SummedPart


class Reducer:
    """Reduces blocks for one query, and notes which of its variables had any data."""

    def __init__(self, query: BoundQuery, budget: Budget, small: SmallVariables) -> None:
        self.query = query
        self.layout = layout = QueryLayout(query, budget.block_cells, small)
        self.grid = layout.grid
        self.variables = list(dict.fromkeys([*layout.variables, *query.operands.values(), *query.weights]))
        self.seen: set[str] = set()  # variables with a selected cell; scalars often only carry attributes
        self.valid: set[str] = set()  # those with one that is not missing
        self.pushdown = Pushdown.of(query, layout)
        self._in_place: list[Accumulator] = []  # those whose cells may go into a `PendingPart`
        if layout.may_run_in_place:
            self._in_place = [each for each in query.accumulators if _can_run_in_place(each)]
        self._pending_operands = len({node for accumulator in self._in_place for node in accumulator.operands})
        alike: dict[tuple[Node, ...], list[Accumulator]] = {}
        for accumulator in query.accumulators:
            alike.setdefault(accumulator.operands[:1], []).append(accumulator)
        self._accumulators = [each for own in alike.values() for each in own]  # those of one operand follow each other
        layout.cut_parts(self._part_bytes, budget.part_bytes)

    def reduce(self, block: Block) -> Iterator[PartResult]:
        """The results for the block's parts, in order. None of them refers to the block's buffers."""
        if self.pushdown and (summed := self._push_down(self.pushdown, block)):
            yield from summed
            return
        constants = self._constants(block)
        detached = cache(block.detached) if self._in_place else None
        for part in self.layout.parts(block.index):
            if constants is not None:
                identity = (constants, *[(segment.length, segment.key_id) for segment in part])
                yield ConstantPart(identity, part, {variable: block[variable] for variable in self.variables})
            elif detached and (results := self._defer_part(part, detached)):
                yield from results
            elif partial := self.reduce_part(part, block.__getitem__):
                yield partial

    def reduce_part(self, part: Part, read_block: Read, repeats: int = 1) -> Partial | None:
        """The partial of the rows that have a selected cell, if any do. Each cell counts `repeats` times."""
        read, shape = _part_reader(part, read_block), _shape(part)
        keep = self.layout.keep(part, read)
        if keep is not None and not keep.any():
            return None
        rows = self.layout.row_layout(part, read)
        present = None if keep is None else rows.rows_with(keep, shape)
        if not rows.size or (present is not None and not present.any()):
            return None
        partial = rows.partial(rows.chunk(self._cells(read, shape, keep, repeats)))
        return partial if present is None or present.all() else partial.take(np.flatnonzero(present))

    def sum_constant(self, constant: ConstantPart, repeats: int) -> SummedPart | None:
        """A constant part that occurs `repeats` times as a summary, if the query takes one."""
        if not (pushdown := self.pushdown):
            return None
        rows, shape = self.layout.row_layout(constant.part, constant.values.__getitem__), _shape(constant.part)
        if (count := repeats * prod(shape[axis] for axis in rows.axes)) > MOST_CELLS:
            return None
        positions = tuple(1 if axis in rows.axes else length for axis, length in enumerate(shape))
        self._note_valid(pushdown.variable)
        summary = Summary.of_constant(constant.values[pushdown.variable].data, count, positions)
        return SummedPart(self.layout.layout_id(constant.part), rows, summary)

    def state_bytes(self, shape: tuple[int, ...]) -> float:
        """An upper estimate for the states of a box of this shape."""
        rows, copies, _ = self.layout.row_bounds(shape)
        return rows * self.row_bytes(prod(shape) * copies / max(rows, 1))

    def row_bytes(self, cells: float) -> float:
        """An upper estimate for the keys and states of a row with so many cells."""
        return sum(each.kind.row_bytes(cells) for each in self.query.accumulators) + 4 * len(self.query.keys)

    def result_bytes(self) -> float:
        """An upper estimate for what `reduce` gives for a block."""
        summary = self.pushdown.result_bytes if self.pushdown else 0
        return max(self.state_bytes(self.grid.block), summary) + 8 * prod(self.grid.block) * self._pending_operands

    def working_bytes(self) -> float:
        """An upper estimate for what a thread holds while it reduces a block, without the results."""
        block = prod(self.grid.block)
        read = sum(8 * min(prod(variable.shape), block) for variable in self.variables)
        return max(BYTES_PER_CELL * block, read) + self._copying_bytes(self.layout.part_shape)

    def _part_bytes(self, shape: tuple[int, ...]) -> float:
        """The more of what a part of this shape takes for its cells, and for its states and those of the last part."""
        cells = prod(shape) * (BYTES_PER_CELL + 2 * 8 * self._pending_operands) + self._copying_bytes(shape)
        return max(cells, 2 * self.state_bytes(shape))

    def _copying_bytes(self, shape: tuple[int, ...]) -> float:
        """What it takes to copy groups that overlap into their rows, one state at a time."""
        _, copies, pairs = self.layout.row_bounds(shape)
        if not pairs:
            return 0
        largest = max(each.kind.row_bytes(prod(shape) * copies / pairs) for each in self.query.accumulators)
        return pairs * (BYTES_PER_PAIR + 2 * largest)

    def _cells(
        self, read: Read, shape: tuple[int, ...], keep: np.ndarray | None, repeats: int
    ) -> Iterator[tuple[Accumulator, Cells]]:
        """Each accumulator's operands and weights in one part. An operand that several share is evaluated once."""
        query = self.query
        named = {name: as_operand(variable, read(variable)) for name, variable in query.operands.items()}
        for name, variable in query.operands.items():
            if name != AREA and variable.dims and variable.name not in self.valid:
                self.seen.add(variable.name)
                if named[name].has_value():
                    self.valid.add(variable.name)

        @lru_cache(HELD_OPERANDS)
        def operand(node: Node) -> Values:
            values = evaluate(node, lambda leaf: named[leaf.name])  # type: ignore[union-attr]
            return values.rearranged(self.grid.with_axes)

        weights = None
        if any(accumulator.weighted for accumulator in query.accumulators):
            weights = reduce(np.multiply, (as_operand(variable, read(variable)).floats() for variable in query.weights))
        for accumulator in self._accumulators:
            operands, own_weights = tuple(map(operand, accumulator.operands)), weights if accumulator.weighted else None
            yield accumulator, Cells(shape, operands, own_weights, keep, repeats, query.exact)

    def _push_down(self, pushdown: Pushdown, block: Block) -> list[SummedPart]:
        """The block's parts, from its summary. Empty if it has none, as when it is constant."""
        layout = self.layout
        parts = list(layout.parts(block.index))
        request = (
            pushdown.request(block.index, parts, layout.row_layout(parts[0], block.__getitem__)) if parts else None
        )
        if request is None or (summary := block.summary(pushdown.variable, request)) is None:
            return []
        self._note_valid(pushdown.variable)
        layouts = [(part, layout.row_layout(part, block.__getitem__)) for part in parts]
        return [
            SummedPart(layout.layout_id(part), rows, pushdown.summed(summary, part, rows)) for part, rows in layouts
        ]

    def _note_valid(self, variable: Variable) -> None:
        self.seen.add(variable.name)
        self.valid.add(variable.name)

    def _constants(self, block: Block) -> Hashable | None:
        """Each variable's one value in the block; None if any has several, or if equal parts cannot be recognised."""
        if not self.layout.is_separable:
            return None
        found = []
        for variable in self.variables:
            if not block.readers[variable].is_chunk or not isinstance(values := block[variable], Constant):
                return None
            found.append(values.stored)
        return tuple(found)

    def _defer_part(self, part: Part, read_block: Read) -> list[PartResult]:
        """A `PendingPart`, and a partial for any other accumulators. Nothing if a running state would not pay."""
        read, shape = _part_reader(part, read_block), _shape(part)
        rows = self.layout.row_layout(part, read)
        if not rows.size or not (positions := rows.running_positions(shape)):
            return []
        cells = dict(self._cells(read, shape, None, 1))
        pending = {accumulator: cells.pop(accumulator) for accumulator in self._in_place}
        state_bytes = positions * sum(accumulator.kind.row_bytes(1) for accumulator in pending)
        results: list[PartResult] = [PendingPart(self.layout.layout_id(part), rows, pending, state_bytes)]
        if cells:
            results.append(rows.partial(rows.chunk(cells.items())))
        return results


def _can_run_in_place(accumulator: Accumulator) -> bool:
    return accumulator.precomputed is None and issubclass(accumulator.kind, FixedSizeState)


def _part_reader(part: Part, read_block: Read) -> Read:
    """Cuts each variable of a block down to the part, once."""
    within = [segment.within for segment in part]
    return cache(lambda variable: read_block(variable).rearranged(lambda array: cut(array, within)))


def _shape(part: Part) -> tuple[int, ...]:
    return tuple(segment.length for segment in part)

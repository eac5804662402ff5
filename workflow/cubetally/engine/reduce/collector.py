"""Combines what a `Reducer` gives for each block. This runs on one thread, in the order of the blocks."""

from collections.abc import Callable, Hashable
from dataclasses import replace
from typing import cast

from cubetally.engine.budget import Budget
from cubetally.engine.combine import CombineTree, combine
from cubetally.engine.partial import Partial
from cubetally.engine.reduce.layout import RowLayout
from cubetally.engine.reduce.pushdown import SummedPart
from cubetally.engine.reduce.reducer import ConstantPart, PartResult, PendingPart, Reducer
from cubetally.query.accumulators import Accumulator
from cubetally.statistics.fixed_size import FixedSizeState, RunningState
from cubetally.statistics.state import State
from cubetally.statistics.summaries import MOST_CELLS

MOST_WAITING = 4096  # different parts of one kind that wait to be reduced


class Collector:
    """Combines one query's results. It passes a partial to `emit` whenever that outgrows the budget, and at the end."""

    def __init__(self, reducer: Reducer, budget: Budget, emit: Callable[[Partial], None]) -> None:
        self.reducer, self._most_bytes, self._emit = reducer, budget.state_bytes, emit
        self._tree = CombineTree(budget.state_bytes)
        self._constant_parts: dict[Hashable, ConstantPart] = {}
        self._repeats: dict[Hashable, int] = {}  # of each constant part
        self._running: dict[Hashable, tuple[RowLayout, dict[Accumulator, RunningState]]] = {}
        self._running_bytes = 0.0
        self._summed: dict[Hashable, SummedPart] = {}
        self._summed_bytes = 0  # with the partials that they will give

    def add(self, result: PartResult) -> None:
        """Takes the result of the next part."""
        if isinstance(result, ConstantPart):
            self._add_constant(result)
        elif isinstance(result, PendingPart):
            self._add_pending(result)
        elif isinstance(result, SummedPart):
            self._add_summed(result)
        else:
            self._add_partial(result)

    def close(self) -> None:
        """Emits all that is left."""
        self._flush_running()
        self._flush_constants()
        self._flush_summed()
        self._flush_tree()

    def _add_partial(self, partial: Partial) -> None:
        self._tree.add(partial)
        if self._tree.nbytes > self._most_bytes:
            self._flush_tree()

    def _flush_tree(self) -> None:
        if partial := self._tree.pop():
            self._emit(partial.pruned())

    def _add_constant(self, part: ConstantPart) -> None:
        self._constant_parts.setdefault(part.identity, part)
        self._repeats[part.identity] = self._repeats.get(part.identity, 0) + 1
        if len(self._repeats) > MOST_WAITING:
            self._flush_constants()

    def _flush_constants(self) -> None:
        for identity, constant in self._constant_parts.items():
            repeats = self._repeats[identity]
            if summed := self.reducer.sum_constant(constant, repeats):
                self._add_summed(summed)
            elif partial := self.reducer.reduce_part(constant.part, constant.values.__getitem__, repeats):
                self._add_partial(partial)
        self._constant_parts, self._repeats = {}, {}

    def _add_summed(self, part: SummedPart) -> None:
        """Adds the summary to that of the earlier parts with its rows, which is far cheaper than combining states."""
        earlier = self._summed.get(part.layout_id)
        if earlier and earlier.summary.count + part.summary.count <= MOST_CELLS:
            self._summed[part.layout_id] = replace(earlier, summary=earlier.summary + part.summary)
            return
        if earlier or self._summed_bytes > self._most_bytes or len(self._summed) >= MOST_WAITING:
            self._flush_summed()
        self._summed[part.layout_id] = part
        self._summed_bytes += part.summary.nbytes + int(part.layout.size * self.reducer.row_bytes(1))

    def _flush_summed(self) -> None:
        if self._summed and (pushdown := self.reducer.pushdown):
            partial = combine([pushdown.partial(self._summed.pop(layout_id)) for layout_id in list(self._summed)])
            self._add_partial(partial)
        self._summed_bytes = 0

    def _add_pending(self, part: PendingPart) -> None:
        """Adds the cells to the running states of their layout. Those of one layout are kept whatever their size."""
        layout = part.layout
        if part.layout_id not in self._running:
            if self._running_bytes + part.state_bytes > self._most_bytes // 2:
                self._flush_running()
            states = {
                each: RunningState(cast(type[FixedSizeState], each.kind), layout.block_axes) for each in part.cells
            }
            self._running[part.layout_id] = layout, states
            self._running_bytes += part.state_bytes
        _, states = self._running[part.layout_id]
        refused = [(each, cells) for each, cells in part.cells.items() if not states[each].add(cells)]
        if refused:
            self._add_partial(layout.partial(layout.chunk(refused)))

    def _flush_running(self) -> None:
        self._running_bytes = 0
        for layout_id in list(self._running):
            layout, running = self._running.pop(layout_id)
            states: dict[str, State] = {}
            for accumulator in list(running):  # each is popped, so that its memory is freed at once
                if (state := layout.of_running(running.pop(accumulator), accumulator.weighted)) is not None:
                    states[accumulator.name] = state
            if states:
                self._add_partial(layout.partial(states))

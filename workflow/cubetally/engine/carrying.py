"""Adds parts with many rows, such as the steps of a map, to states that stay open while the same rows recur."""

from collections.abc import Hashable, Iterator
from dataclasses import dataclass
from typing import cast

from cubetally.engine.layout import RowLayout
from cubetally.engine.partial import Partial
from cubetally.query.accumulators import Accumulator
from cubetally.statistics.cells import Cells
from cubetally.statistics.rowwise import RowwiseState, RunningState
from cubetally.statistics.state import State


@dataclass(frozen=True, eq=False)
class PendingBlock:
    """A part whose cells all count, for slots with rowwise states. Those of equal `identity` have one layout."""

    identity: Hashable
    layout: RowLayout
    cells: dict[Accumulator, Cells]
    state_bytes: float


class Carrier:
    def __init__(self, most_bytes: int) -> None:
        """The states of one layout stay open whatever their size."""
        self._most_bytes, self._bytes = most_bytes, 0.0
        self._open: dict[Hashable, tuple[RowLayout, dict[Accumulator, RunningState]]] = {}

    def add(self, part: PendingBlock) -> Iterator[Partial]:
        layout = part.layout
        if part.identity not in self._open:
            if self._bytes + part.state_bytes > self._most_bytes:
                yield from self.drain()
            opened = {
                accumulator: RunningState(cast(type[RowwiseState], accumulator.lifter), layout.axes)
                for accumulator in part.cells
            }
            self._open[part.identity] = layout, opened
            self._bytes += part.state_bytes
        running = self._open[part.identity][1]
        left = {accumulator: cells for accumulator, cells in part.cells.items() if not running[accumulator].add(cells)}
        yield from lifted_partial(layout, left)

    def drain(self) -> Iterator[Partial]:
        self._bytes = 0
        for identity in list(self._open):
            layout, running = self._open.pop(identity)
            states = {
                accumulator.name: running.pop(accumulator).finish(layout.groups, layout.group_count)
                for accumulator in list(running)
            }
            yield from _partial(layout, {name: state for name, state in states.items() if state is not None})


def lifted_partial(layout: RowLayout, cells: dict[Accumulator, Cells]) -> Iterator[Partial]:
    return _partial(layout, layout.lift(cells.items()))


def _partial(layout: RowLayout, states: dict[str, State]) -> Iterator[Partial]:
    if states and (partial := layout.partial(lambda: states, None)):
        yield partial

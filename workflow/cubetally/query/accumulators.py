"""The states that a table's aggregates need. Aggregates that can share a state do."""

from dataclasses import dataclass
from functools import cache, cached_property
from typing import Protocol

import numpy as np

from cubetally.expressions.tree import Aggregate, Name, Node, show
from cubetally.statistics.cells import Cells
from cubetally.statistics.registry import STATISTICS
from cubetally.statistics.state import State

# Each row's cell area rides along as one more aggregate, of a name that no config can hold.
AREA = "`area"
CELL_AREA = Aggregate("max", (Name(AREA),))


class Lifter(Protocol):
    """What turns cells into states: as a rule, the state's class."""

    def lift(self, cells: Cells, axes: tuple[int, ...], rows: np.ndarray | None, size: int) -> State: ...

    def row_bytes(self, cells_per_row: float) -> float: ...


@dataclass(frozen=True)
class Accumulator:
    """A kind of state and the operands that go into it. Its `name` is its key in a partial."""

    kind: str
    operands: tuple[Node, ...]
    weighted: bool
    lifter: Lifter

    @cached_property
    def name(self) -> str:
        return f"{'weighted ' * self.weighted}{self.kind}({', '.join(map(show, self.operands))})"


@cache
def accumulator_of(aggregate: Aggregate, has_weights: bool) -> Accumulator:
    """The accumulator from which the aggregate is computed."""
    statistic = STATISTICS[aggregate.function]
    return Accumulator(statistic.state.name, aggregate.operands, has_weights and statistic.weighted, statistic.state)

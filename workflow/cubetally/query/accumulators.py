"""The states that a table's aggregates need. Aggregates that can share a state do."""

from dataclasses import dataclass
from functools import cache, cached_property

import numpy as np

from cubetally.expressions.tree import Aggregate, Name, Node, Number, Operation, show
from cubetally.statistics.cells import Cells
from cubetally.statistics.registry import STATISTICS
from cubetally.statistics.spells import Spells
from cubetally.statistics.state import State

# Each row's cell area rides along as one more aggregate, of a name that no config can hold.
AREA = "`area"
CELL_AREA = Aggregate("max", (Name(AREA),))
# A spell also reads the number of each cell's step and series. These names end in the coordinate that it follows.
STEP, SERIES = "`step ", "`series "
COVERAGE = "coverage"


@dataclass(frozen=True)
class Accumulator:
    """A kind of state and the operands that go into it. Its `name` is its key in a partial."""

    kind: type[State]
    operands: tuple[Node, ...]
    weighted: bool
    precomputed: State | None = None  # if given, the operand holds no values, but numbers of this state's rows

    @cached_property
    def name(self) -> str:
        """Such as "weighted sums(tas)"."""
        prefix = "weighted " if self.weighted else ""
        return f"{prefix}{self.kind.name}({', '.join(map(show, self.operands))})"

    def chunk(self, cells: Cells, axes: tuple[int, ...], rows: np.ndarray | None, size: int) -> State:
        """The state of a block of cells, as in `State.chunk`."""
        if self.precomputed is None:
            return self.kind.chunk(cells, axes, rows, size)
        targets = np.broadcast_to(np.arange(size) if rows is None else rows, cells.shape)
        targets = targets if cells.keep is None else np.where(cells.keep, targets, -1)
        return self.kind.combine([self.precomputed.take(cells.operands[0].data)], [np.array(targets)], size)


def spell_axis(aggregate: Aggregate) -> str | None:
    """The coordinate along which an aggregate counts spells; None if it counts none."""
    if STATISTICS[aggregate.function].state is not Spells:
        return None
    return str(dict(aggregate.options).get("along", "time"))


@cache
def accumulator_of(aggregate: Aggregate, has_weights: bool) -> Accumulator:
    """The accumulator from which the aggregate is computed."""
    statistic = STATISTICS[aggregate.function]
    if along := spell_axis(aggregate):
        least = Number(int(dict(aggregate.options).get("n", 1)))
        return Accumulator(Spells, (*aggregate.operands, Name(STEP + along), Name(SERIES + along), least), False)
    return Accumulator(statistic.state, aggregate.operands, has_weights and statistic.weighted)


def coverage_of(aggregate: Aggregate, min_coverage: float | None) -> Aggregate | None:
    """The `coverage` that an aggregate is, or that decides whether it is missing. None if there is none."""
    if aggregate.function == COVERAGE:
        return aggregate
    if not min_coverage or aggregate.function in ("count", "missing"):
        return None
    operands = aggregate.operands
    # A comparison is missing where either side is.
    return Aggregate(COVERAGE, (operands[0] if len(operands) == 1 else Operation("==", operands),))


AREA_ACCUMULATOR = accumulator_of(CELL_AREA, False)

"""A rollup is a file's partial for a hidden table. Tables that need no more are regrouped from it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from cubetally.cf.dataset import ROW, Dataset, VariableMeta, in_memory
from cubetally.config.specs import TableSpec
from cubetally.engine.partial import Partial
from cubetally.engine.reduction import PartialRef, Reduction, reduce_queries
from cubetally.expressions.tree import Aggregate, Name, names, substitute
from cubetally.expressions.values import Values
from cubetally.query.accumulators import AREA, CELL_AREA, accumulator_of
from cubetally.query.binding import BoundQuery, bind
from cubetally.query.tasks import FileTask
from cubetally.statistics.cells import Cells
from cubetally.statistics.registry import STATISTICS
from cubetally.statistics.state import State

ROLLED_UP = ("count", "missing", "sum", "mean", "var", "std", "min", "max")


def rollup_aggregates(variables: Sequence[str]) -> tuple[Aggregate, ...]:
    return tuple(Aggregate(function, (Name(variable),)) for variable in variables for function in ROLLED_UP)


@dataclass(frozen=True, eq=False)
class Regrouper:
    """Takes the place of a kind of state. Its operand holds the numbers of the rollup's rows, which it merges."""

    rolled: State

    def lift(self, cells: Cells, axes: tuple[int, ...], rows: np.ndarray | None, size: int) -> State:
        targets = np.broadcast_to(np.arange(size) if rows is None else rows, cells.shape)
        targets = targets if cells.keep is None else np.where(cells.keep, targets, -1)
        return type(self.rolled).merge([self.rolled.take(cells.operands[0].data)], [np.array(targets)], size)

    def row_bytes(self, cells_per_row: float) -> float:
        return self.rolled.row_bytes(cells_per_row)


def regroup(
    rollup: Reduction,
    table: TableSpec,
    work: FileTask,
    label: Callable[[Dataset], Dataset],
    memory_mb: int,
    keep: Callable[[Partial], PartialRef],
) -> Reduction:
    variables = work.variables or names(*work.aggregates)
    pieces = []
    for piece in rollup.pieces:
        rolled = piece.load()
        queries = bind(label(_as_cube(rolled, variables)), table, work, over_table=True)
        answered = [found for query in queries if (found := _answered(query, rolled))]
        pieces += reduce_queries([answered], memory_mb, keep=keep)[0].pieces
    return Reduction(pieces, rollup.seen.intersection(variables), rollup.valid.intersection(variables))


def _as_cube(rolled: Partial, variables: Sequence[str]) -> Dataset:
    arrays = {key.name: in_memory(key.name, (ROW,), Values(key.levels[key.codes]), key.meta) for key in rolled.keys}
    arrays |= {
        name: in_memory(name, (ROW,), Values(np.arange(rolled.size)), VariableMeta("integer")) for name in variables
    }
    aliases: dict[str, str] = {key.meta.axis: key.name for key in rolled.keys if key.meta.axis}
    measures = {}
    if (state := rolled.states.get(accumulator_of(CELL_AREA, False).name)) is not None:
        area = in_memory(AREA, (ROW,), STATISTICS[CELL_AREA.function].finish(state, {}), VariableMeta("float"))
        measures["area"] = lambda _variable: area
    return Dataset("a rollup", arrays, {ROW: rolled.size}, aliases, measures=measures)


def _answered(query: BoundQuery, rolled: Partial) -> BoundQuery | None:
    """None if this piece of the rollup is another variable's."""
    actual = {name: variable.name for name, variable in query.operands.items()}
    accumulators = []
    for accumulator in query.accumulators:
        if accumulator != accumulator_of(CELL_AREA, False):
            source = replace(
                accumulator, operands=tuple(substitute(operand, actual) for operand in accumulator.operands)
            )
            if (state := rolled.states.get(source.name)) is None:
                return None
            accumulator = replace(accumulator, lifter=Regrouper(state))
        accumulators.append(accumulator)
    return replace(query, accumulators=tuple(accumulators))

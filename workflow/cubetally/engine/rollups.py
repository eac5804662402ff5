"""Answers a table from a file's rollup, without reading the file.

A rollup is the partial of a hidden table that keeps the common states of each variable, by some of its coordinates.
Any table that selects and groups by those coordinates alone follows from combining the rollup's rows.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from cubetally.cf.dataset import ROW, Dataset, VariableMeta, in_memory
from cubetally.config.specs import TableSpec
from cubetally.engine.partial import Partial, PartialRef
from cubetally.engine.reduce.reduction import Reduction, reduce_queries
from cubetally.expressions.tree import Aggregate, Name, names, substitute
from cubetally.expressions.values import Values
from cubetally.query.accumulators import AREA, AREA_ACCUMULATOR, CELL_AREA
from cubetally.query.binding import BoundQuery, bind
from cubetally.query.tasks import FileTask
from cubetally.statistics.registry import finalize

ROLLED_UP = ("count", "missing", "sum", "mean", "var", "std", "min", "max")


def rollup_aggregates(variables: Sequence[str]) -> tuple[Aggregate, ...]:
    """The aggregates of the hidden table."""
    return tuple(Aggregate(function, (Name(variable),)) for variable in variables for function in ROLLED_UP)


def regroup(
    rollup: Reduction,
    table: TableSpec,
    task: FileTask,
    label: Callable[[Dataset], Dataset],
    memory_mb: int,
    keep: Callable[[Partial], PartialRef],
) -> Reduction:
    """What reducing the file for `table` would give. `label` adds the file's labels to a dataset."""
    variables = task.variables or names(*task.aggregates)
    pieces = []
    for piece in rollup.pieces:
        rolled = piece.load()
        queries = bind(label(_as_dataset(rolled, variables)), table, task, over_table=True)
        answered = [found for query in queries if (found := _from_states(query, rolled))]
        pieces += reduce_queries([answered], memory_mb, keep=keep)[0].pieces
    doubts = {doubt for doubt in rollup.doubts if doubt.variable in variables or doubt.variable not in rollup.seen}
    return Reduction(pieces, rollup.seen.intersection(variables), rollup.valid.intersection(variables), doubts)


def _as_dataset(rolled: Partial, variables: Sequence[str]) -> Dataset:
    """The rollup's rows as a dataset: its keys are coordinates, and each variable holds the numbers of the rows."""
    arrays = {key.name: in_memory(key.name, (ROW,), Values(key.levels[key.codes]), key.meta) for key in rolled.keys}
    arrays |= {
        name: in_memory(name, (ROW,), Values(np.arange(rolled.size)), VariableMeta("integer")) for name in variables
    }
    aliases: dict[str, str] = {key.meta.axis: key.name for key in rolled.keys if key.meta.axis}
    measures = {}
    if (state := rolled.states.get(AREA_ACCUMULATOR.name)) is not None:
        area = in_memory(AREA, (ROW,), finalize(CELL_AREA, state), VariableMeta("float"))
        measures["area"] = lambda _variable: area
    return Dataset("a rollup", arrays, {ROW: rolled.size}, aliases, measures=measures)


def _from_states(query: BoundQuery, rolled: Partial) -> BoundQuery | None:
    """The query with the rollup's states in place of values. None if this piece is another variable's."""
    actual = {name: variable.name for name, variable in query.operands.items()}
    accumulators = []
    for accumulator in query.accumulators:
        if accumulator != AREA_ACCUMULATOR:
            source = replace(
                accumulator, operands=tuple(substitute(operand, actual) for operand in accumulator.operands)
            )
            if (state := rolled.states.get(source.name)) is None:
                return None
            accumulator = replace(accumulator, precomputed=state)
        accumulators.append(accumulator)
    return replace(query, accumulators=tuple(accumulators))

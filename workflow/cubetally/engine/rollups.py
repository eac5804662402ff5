"""A rollup is a file's partial for a hidden table. Tables that need no more are regrouped from it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from cubetally.cf.cube import ROW, Cube
from cubetally.cf.field import Traits, held
from cubetally.config.specs import TableSpec
from cubetally.engine.partial import Partial
from cubetally.engine.reduction import Piece, Reduction, reduce_sweeps
from cubetally.engine.slots import AREA, CELL_AREA, slot_of
from cubetally.engine.sweep import Sweep, bind
from cubetally.expressions.tree import Aggregate, Name, names, substitute
from cubetally.expressions.values import Values
from cubetally.statistics.cells import Cells
from cubetally.statistics.registry import STATISTICS
from cubetally.statistics.state import State
from cubetally.survey.work import Work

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
    work: Work,
    label: Callable[[Cube], Cube],
    memory_mb: int,
    keep: Callable[[Partial], Piece],
) -> Reduction:
    variables = work.variables or names(*work.aggregates)
    pieces = []
    for piece in rollup.pieces:
        rolled = piece.load()
        sweeps = bind(label(_as_cube(rolled, variables)), table, work, over_table=True)
        answered = [found for sweep in sweeps if (found := _answered(sweep, rolled))]
        pieces += reduce_sweeps([answered], memory_mb, keep=keep)[0].pieces
    return Reduction(pieces, rollup.seen.intersection(variables), rollup.valid.intersection(variables))


def _as_cube(rolled: Partial, variables: Sequence[str]) -> Cube:
    fields = {key.name: held(key.name, (ROW,), Values(key.levels[key.codes]), key.traits) for key in rolled.keys}
    fields |= {name: held(name, (ROW,), Values(np.arange(rolled.size)), Traits("integer")) for name in variables}
    aliases: dict[str, str] = {key.traits.axis: key.name for key in rolled.keys if key.traits.axis}
    measures = {}
    if (state := rolled.states.get(slot_of(CELL_AREA, False).name)) is not None:
        area = held(AREA, (ROW,), STATISTICS[CELL_AREA.function].finish(state, {}), Traits("float"))
        measures["area"] = lambda _variable: area
    return Cube("a rollup", fields, {ROW: rolled.size}, aliases, measures=measures)


def _answered(sweep: Sweep, rolled: Partial) -> Sweep | None:
    """None if this piece of the rollup is another variable's."""
    actual = {name: field.name for name, field in sweep.operands.items()}
    slots = []
    for slot in sweep.slots:
        if slot != slot_of(CELL_AREA, False):
            source = replace(slot, operands=tuple(substitute(operand, actual) for operand in slot.operands))
            if (state := rolled.states.get(source.name)) is None:
                return None
            slot = replace(slot, lifter=Regrouper(state))
        slots.append(slot)
    return replace(sweep, slots=tuple(slots))

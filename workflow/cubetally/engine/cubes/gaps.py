"""A cube as the source of a table that must tell an absent row from a missing value.

Read as an array, a cube has a cell at every step. That changes a coverage, and a function along time whose operand
has a value where all the columns are missing.
"""

from math import prod

import numpy as np

from cubetally.config.specs import TableSpec
from cubetally.engine.reduce.block_grid import cut
from cubetally.expressions.tree import Along, Node, Operation, aggregates, names, walk
from cubetally.io.source import lengths
from cubetally.query.accumulators import coverage_of
from cubetally.system.memory import spare_bytes
from cubetally.tables.cube import PRESENT, Cube
from cubetally.tables.table import Table

ROW_COPIES = 4  # of the keys and columns, while the rows are made and their series are found


def as_source(cube: Cube, table: TableSpec, memory_mb: int) -> tuple[Table | Cube, list[str]]:
    """The cube's rows if the table depends on the steps that some series lack, and otherwise the cube; and warnings."""
    if cube.is_complete or not _sees_absent_steps(table, cube) or not _has_gaps(cube):
        return cube, []
    if ROW_COPIES * 8 * prod(cube.grid.shape) * (len(cube.keys) + len(cube.columns)) <= spare_bytes(memory_mb):
        return cube.to_table(), []
    return cube, [
        f"tables.{table.name}: some series of '{cube.name}' lack rows, which `coverage` does not count and functions "
        f"along time take for missing values. Raise `memory_mb`, or move the `where` of '{cube.name}' into its "
        "columns with if(CONDITION, x), so that it has all its rows."
    ]


def _sees_absent_steps(table: TableSpec, cube: Cube) -> bool:
    trees = [*(column.tree for column in table.columns), *filter(None, [table.where])]
    columns = {column.name for column in cube.columns}
    operands = (part.operands[0] for tree in trees for part in walk(tree) if isinstance(part, Along))
    return any(coverage_of(each, table.min_coverage) for each in aggregates(*trees)) or any(
        columns.isdisjoint(names(operand)) or any(map(_may_fill, walk(operand))) for operand in operands
    )


def _may_fill(node: Node) -> bool:
    return isinstance(node, Along) or (isinstance(node, Operation) and node.operator in ("if", "fill"))


def _has_gaps(cube: Cube) -> bool:
    """Whether some series has rows at some of the cube's times only."""
    grid = cube.grid
    shape = [1 if axis in grid.time_axes else size for axis, size in enumerate(grid.shape)]
    has_row, lacks_row = np.zeros(shape, bool), np.zeros(shape, bool)
    for box in map(grid.box, grid.indexes()):
        present = np.broadcast_to(cube.array(PRESENT).read(box) != 0, lengths(box))
        cut(has_row, box)[...] |= present.any(grid.time_axes, keepdims=True)
        cut(lacks_row, box)[...] |= ~present.all(grid.time_axes, keepdims=True)
    return bool((has_row & lacks_row).any())

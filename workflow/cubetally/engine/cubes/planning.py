"""Decides whether a table is made as a cube, and cuts it into regions.

A region is a box of the result that one step makes, from that part of every input. It becomes one chunk of the cube.
Its shape starts from the rows that one chunk of the input spans, so that few input chunks are decoded twice.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import product
from math import ceil, log2, prod

import numpy as np

from cubetally.cf.categorical import Categorical
from cubetally.cf.levels import locate
from cubetally.config.specs import TableSpec
from cubetally.engine.aggregate.columns import columns_of_key
from cubetally.engine.aggregate.finalize import partial_bytes, row_state_bytes
from cubetally.engine.aggregate.windows import window_codes
from cubetally.engine.budget import AMPLE_MB, COMBINE_COPIES, Budget, require_fit
from cubetally.engine.cubes import dense
from cubetally.errors import UserError
from cubetally.expressions.tree import Aggregate, Name
from cubetally.expressions.values import Values
from cubetally.io.source import Shape, counts, grown, shrunk
from cubetally.query.accumulators import accumulator_of
from cubetally.query.tasks import KeyLevels, PlanSummary, TablePlan
from cubetally.statistics.quantiles import Quantiles
from cubetally.statistics.window_quantiles import WIDEST
from cubetally.system.memory import MEGABYTE, spare_bytes
from cubetally.tables.cf_layout import SPARSE_CELLS_PER_ROW, axis_order
from cubetally.tables.cube import CubeGrid
from cubetally.tables.table import Key, Table

ROW_FORMATS = ("csv", "parquet")
# With partials smaller than this, a table is made in the usual way, which shares its pass over each file with other
# tables, and reads only new files on a rerun.
PARTIAL_BYTES = 64 * MEGABYTE
FEWEST_ROWS = 1024  # of a cube, and of a region that holds all the values of its rows
REGION_ROWS = 2**21  # aimed at
OWN_REGION_ROWS = 2**18  # an input chunk that spans this many rows, and no fewer than it has cells, is a region
MOST_REGION_ROWS = 2**23
REGION_CELLS = 2**25  # of the input, aimed at along time and for a shard, so that the work divides evenly among jobs
SHARD_CELLS = 2**27  # for a shard whose regions are chunks of the input, as many of those may be empty
BYTES_PER_ROW = 120  # while a region's rows are sorted and laid out
DENSE_BYTES_PER_AGGREGATE = 24


@dataclass(frozen=True)
class CubePlan:
    """All that is needed to make any region of a table."""

    grid: CubeGrid
    axes: dict[str, int]  # of each name in `by` that is one axis
    is_dense: bool  # its statistics suit `dense.py`
    summary: PlanSummary
    per_shard: int  # regions, at most
    window: tuple[int, np.ndarray] | None  # a windowed axis that may be cut, and the `window_codes` of its levels

    def levels_read(self, axis: int, span: slice) -> np.ndarray:
        """Flags the levels of an axis whose cells count in the rows of `span`: those, and any in their windows."""
        flags = np.zeros(self.grid.shape[axis] + 1, bool)  # the last takes the -1s
        flags[self.window[1][:, span] if self.window and self.window[0] == axis else span] = True
        return flags[:-1]

    def shards(self) -> Iterator[list[Shape]]:
        """The regions that are made and kept together. They stay the same when the first axis grows."""
        along = counts(self.grid.shape, self.grid.chunks)
        step = _filled((1,) * len(along), along, self.per_shard, range(len(along)))
        for corner in product(*(range(0, count, length) for count, length in zip(along, step, strict=True))):
            spans = (range(at, min(at + n, count)) for at, n, count in zip(corner, step, along, strict=True))
            yield list(product(*spans))


class RegionTasks:
    """Which of a table's tasks give cells to a region."""

    def __init__(self, cube: CubePlan, plan: TablePlan) -> None:
        levels, grid = plan.levels() or {}, cube.grid
        self._count = len(plan.tasks)
        self._touches: dict[int, np.ndarray] = {}  # for some axes, a flag for each region along it and each task
        for name, axis in cube.axes.items():
            if grid.chunks[axis] < grid.shape[axis]:
                key, own = grid.axes[axis], levels[name]
                places, step = locate(Values(own.key.levels), own.key.meta, key.levels, key.meta), grid.chunks[axis]
                self._touches[axis] = flags = np.zeros((ceil(len(key.levels) / step), self._count), bool)
                for at, task in enumerate(plan.tasks):
                    held = places[own.of_files[task.members]]
                    if cube.window and cube.window[0] == axis:  # a level is in the windows of those in its own
                        held = cube.window[1][:, held]
                    flags[held[held >= 0] // step, at] = True

    def of(self, index: Shape) -> list[int]:
        """The positions among the plan's tasks of those that may have a cell in this region."""
        flags = np.ones(self._count, bool)
        for axis, touches in self._touches.items():
            flags &= touches[index[axis]]
        return np.flatnonzero(flags).tolist()


def plan_cube(spec: TableSpec, plan: TablePlan, memory_mb: int, source: Table | None = None) -> CubePlan | None:
    """The plan of a table that is made region by region; None for one that is made in the usual way.

    Raises a UserError if the table would have to be whole in memory, and does not fit.
    """
    cube = _cube_plan(spec, plan, min(memory_mb, AMPLE_MB), source)
    if cube is None or is_written_as_rows(spec):
        try:
            require_fit(spec, plan.rows, memory_mb)
        except UserError as error:
            remedy = "Keys that follow from coordinates or groupings, and that all its variables have, lift the limit."
            if is_written_as_rows(spec):
                remedy = "A gridded table has no limit without csv and parquet in `formats`, nor in `cubetally.grid`."
            raise UserError(f"{error} {remedy}") from None
    return cube


def is_written_as_rows(spec: TableSpec) -> bool:
    """Whether the table is written as rows, for which it is whole in memory."""
    return any(name in spec.formats for name in ROW_FORMATS)


def _cube_plan(spec: TableSpec, plan: TablePlan, memory_mb: int, source: Table | None) -> CubePlan | None:
    if spec.interval:  # its rows are resampled from partials
        return None
    wanted = spec.aggregates
    size = partial_bytes(spec, plan, len(plan.tasks)) + plan.rows * BYTES_PER_ROW
    if size < min(PARTIAL_BYTES, spare_bytes(memory_mb) // 2) or plan.rows < FEWEST_ROWS or not spec.by:
        return None
    room, stacked = spare_bytes(memory_mb) // 3, _stacked_bytes(wanted, plan)
    is_dense = _suits_dense(spec, wanted) and stacked * FEWEST_ROWS <= room
    if is_written_as_rows(spec) and not (is_dense and stacked):
        return None
    if (levels := plan.levels()) is None:
        return None
    keys, places = _keys(spec, levels, plan, source)
    order = axis_order(keys)
    axes = {name: order.index(at) for name, at in places.items()}
    shape = tuple(len(keys[at].levels) for at in order)
    if not 0 < prod(shape) <= SPARSE_CELLS_PER_ROW * plan.rows or (
        is_written_as_rows(spec) and prod(shape) > 2 * plan.rows
    ):
        return None

    if is_dense:
        # The values of quantiles are never copied, and so may take twice the room, or as much again for a window.
        most = aimed = int(room / (DENSE_BYTES_PER_AGGREGATE * len(wanted) + stacked / (1 if spec.window else 2)))
    else:  # states that outgrow the memory go to scratch, which is cheaper than decoding the inputs again
        most = int(room / (row_state_bytes(spec, 1) + BYTES_PER_ROW))
        aimed = int(COMBINE_COPIES * Budget.of(memory_mb).state_bytes / row_state_bytes(spec, plan.cells_per_row) / 2)
    window = None
    if is_dense and spec.window:
        (name,) = spec.window
        key = keys[places[name]]
        window = axes[name], window_codes(Categorical(name, key.levels, key.codes, key.meta), spec, source)[:, :-1]
    cut = [name for name in axes if window or name not in spec.window]
    spans = {axes[name]: span for name in cut if (span := levels[name].per_chunk)}
    if window and window[0] in spans:  # so that the halo is no larger than the region
        spans[window[0]] = max(spans[window[0]], len(window[1]))
    unit = tuple(min(spans.get(axis, size), size) for axis, size in enumerate(shape))
    most, whole_axes = max(min(most, MOST_REGION_ROWS), 1), [axis for axis in range(len(shape)) if axis not in spans]
    aimed, shard_cells = min(aimed, most, REGION_ROWS), min(REGION_CELLS, SHARD_CELLS)
    per_row = 2 ** round(log2(plan.summary.cells_per_row))  # rounded, so that a further file seldom changes it
    if prod(unit) > most:
        chunks = shrunk(unit, most, whole_axes)
    elif prod(unit) >= OWN_REGION_ROWS and all(span > 1 for axis, span in spans.items() if shape[axis] > 1):
        chunks, shard_cells = unit, SHARD_CELLS
    elif _grows(keys[order[0]]):
        step, *others = _filled(unit, shape, aimed, sorted(spans))
        chunks = _filled((unit[0], *others), (step, *others), REGION_CELLS // per_row, [0])
    else:
        chunks = tuple(map(min, grown(unit, shape, aimed, whole_axes), shape))
    per_shard = max(shard_cells // per_row // prod(chunks), 1)
    return CubePlan(CubeGrid(keys, order, chunks), axes, is_dense, plan.summary, per_shard, window)


def _grows(key: Key) -> bool:
    """Whether files for later times add levels. Then the regions must not depend on how many there are."""
    return key.meta.kind == "time" or key.time_part in ("year", "date")


def _suits_dense(spec: TableSpec, wanted: Sequence[Aggregate]) -> bool:
    is_plain = not (spec.weights or spec.min_coverage)
    if spec.window:  # only for quantiles, such as each calendar day's thresholds
        (name, width), *others = spec.window.items()
        is_plain &= not others and width <= WIDEST and name not in spec.groupings
        is_plain &= all(accumulator_of(aggregate, False).kind is Quantiles for aggregate in wanted)
    return is_plain and all(aggregate.function in dense.FUNCTIONS for aggregate in wanted)


def _stacked_bytes(wanted: Sequence[Aggregate], plan: TablePlan) -> float:
    """The memory for all the values of one row, for the operands of quantiles."""
    accumulators = {accumulator_of(aggregate, False) for aggregate in wanted}
    operands = [each.operands[0] for each in accumulators if each.kind is Quantiles]
    sizes = (4 if isinstance(operand, Name) and operand.name in plan.float32 else 8 for operand in operands)
    return sum(sizes) * ceil(plan.cells_per_row)


def _keys(
    spec: TableSpec, levels: dict[str, KeyLevels], plan: TablePlan, source: Table | None
) -> tuple[tuple[Key, ...], dict[str, int]]:
    """The table's key columns, and the place among them of each name in `by` that has just one."""
    keys: list[Key] = []
    places = {}
    for name, own in levels.items():
        columns = columns_of_key(spec, own.key, source, plan.units)
        if len(columns) == 1:
            places[name] = len(keys)
        keys += map(_as_axis, columns)
    return tuple(keys), places


def _as_axis(key: Key) -> Key:
    """The key with one code for each level. Empty bins stay on the axis, as in a table's files."""
    levels = key.levels if key.edges is None else key.edges[:-1]
    return replace(key, levels=levels, codes=np.arange(len(levels), dtype=np.int32))


def _filled(unit: Shape, shape: Shape, cells: int, axes: Sequence[int]) -> Shape:
    """The largest multiple of `unit` along `axes` that has at most `cells` cells. The last axis grows first."""
    result = list(unit)
    for axis in reversed(axes):
        result[axis] = min(result[axis] * max(cells // prod(result), 1), shape[axis])
    return tuple(result)

"""Makes a cube: each region from the files that have cells in it, and then the cube from its regions."""

from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, suppress
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import product
from math import ceil, prod
from typing import Generic, Self, TypeVar

import numpy as np

from cubetally.cf.doubts import Doubt
from cubetally.cf.levels import locate
from cubetally.config.specs import TableSpec
from cubetally.engine.aggregate.aggregation import checked
from cubetally.engine.aggregate.columns import column_units, in_dtype
from cubetally.engine.aggregate.finalize import finalize_table
from cubetally.engine.budget import Budget
from cubetally.engine.combine import CombineTree
from cubetally.engine.cubes.dense import DenseRegion, masked
from cubetally.engine.cubes.placing import NotDense, PlacedQuery
from cubetally.engine.cubes.planning import CubePlan, is_written_as_rows
from cubetally.engine.partial import Partial, PartialInMemory, PartialRef
from cubetally.engine.reduce.block_grid import cut
from cubetally.engine.reduce.reduction import Reduction, reduce_queries
from cubetally.engine.spilling import Spill
from cubetally.errors import UserError
from cubetally.expressions.evaluator import evaluate
from cubetally.expressions.tree import Aggregate
from cubetally.expressions.values import Values
from cubetally.io.source import Box, Shape, lengths
from cubetally.query.accumulators import AREA
from cubetally.query.binding import BoundQuery
from cubetally.query.groupers.base import ResolvedGrouper
from cubetally.query.predicates import Predicate
from cubetally.system.kept_open import KeptOpen
from cubetally.system.memory import spare_bytes
from cubetally.tables.cf_layout import unused_integer
from cubetally.tables.cube import PRESENT, Cube, Piece, PieceInMemory, widened
from cubetally.tables.table import Column, Key, Table

MOST_AREAS = 2**25
OPEN_FILES = 8  # that stay open and bound from one region to the next

Task = TypeVar("Task", bound=Hashable)


@dataclass(frozen=True)
class RegionNotes:
    """What is known of a region without reading its arrays."""

    rows: int
    filled: frozenset[str]  # the columns that have a value
    gapped: frozenset[str]  # the integer columns that lack one
    seen: frozenset[str]  # these three as in a `Reduction`
    valid: frozenset[str]
    doubts: tuple[Doubt, ...]


Region = tuple[dict[str, Values], RegionNotes]  # the columns, PRESENT and perhaps AREA, by name
KeptRegion = tuple[Shape, Mapping[str, Piece], RegionNotes]  # with its index
KeepRegions = Callable[[Iterable[tuple[Shape, Region]]], Iterable[KeptRegion]]


@dataclass
class _OpenTask:
    queries: Sequence[BoundQuery]
    placed: list[PlacedQuery] = field(default_factory=list)


class RegionReducer(Generic[Task]):
    """Reduces the regions of one table, one at a time. `open_task` opens the files of a task, and gives its queries."""

    def __init__(
        self,
        spec: TableSpec,
        plan: CubePlan,
        open_task: Callable[[Task], AbstractContextManager[Sequence[BoundQuery]]],
        memory_mb: int,
        threads: int,
        source: Table | None = None,
    ) -> None:
        self._spec, self._plan, self._open_task, self._source = spec, plan, open_task, source
        self._memory_mb, self._threads, self._budget = memory_mb, threads, Budget.of(memory_mb)
        self._aggregates = spec.aggregates
        self._open = KeptOpen[_OpenTask]()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """Closes the files that are open. They are opened again when needed."""
        self._open.close()

    def reduce(self, index: Shape, tasks: Sequence[Task]) -> Region:
        """The region at this index, from the tasks that have cells in it, in the order of their files."""
        box = self._plan.grid.box(index)
        if self._plan.is_dense:
            with suppress(NotDense):
                return self._dense(box, tasks)
        return self._by_partials(box, tasks)

    def _opened(self, task: Task) -> _OpenTask:
        opened = self._open.get(task, lambda files: _OpenTask(files.enter_context(self._open_task(task))))
        self._open.close(keep=OPEN_FILES)
        return opened

    def _dense(self, box: Box, tasks: Sequence[Task]) -> Region:
        plan = self._plan
        boxes = [box]
        if plan.window:
            axis = plan.window[0]
            beyond = plan.levels_read(axis, box[axis])
            beyond[box[axis]] = False
            stretches = np.flatnonzero(np.diff(beyond, prepend=False, append=False)).reshape(-1, 2).tolist()
            boxes += [(*box[:axis], slice(*ends), *box[axis + 1 :]) for ends in stretches]
        depth = ceil(plan.summary.cells_per_row)
        region, *halo = (DenseRegion(plan.grid, each, self._aggregates, depth, self._threads) for each in boxes)
        room = spare_bytes(self._memory_mb) // 2  # for the blocks
        for task in tasks:
            own = self._opened(task)
            own.placed = own.placed or [
                PlacedQuery(query, plan.grid, plan.axes, self._budget.block_cells) for query in own.queries
            ]
            for placed, each in product(own.placed, (region, *halo)):
                each.add(placed, room)
        found, present = region.windowed(halo, *plan.window) if plan.window else region.finalized(), region.present()
        columns = {}
        for column in self._spec.columns:
            if isinstance(column.tree, Aggregate):
                values = found[column.tree]
            else:
                values = evaluate(column.tree, lambda aggregate: widened(found[aggregate]))  # type: ignore[index]
            columns[column.name] = masked(values, ~present)
        return self._finished(box, columns, present, region.area(), region.findings)

    def _by_partials(self, box: Box, tasks: Sequence[Task]) -> Region:
        """The usual steps, with one more condition for each key along which the region is cut."""
        findings, tree = Reduction(), CombineTree(self._budget.state_bytes)
        with Spill(self._budget.state_bytes) as spill:

            def keep(piece: Partial) -> PartialRef:
                tree.add(piece)
                if tree.nbytes > self._budget.state_bytes and (combined := tree.pop()):
                    findings.pieces.append(spill.keep(combined))
                return PartialInMemory(Partial((), 0, {}))

            for task in tasks:
                queries = [self._restricted(query, box) for query in self._opened(task).queries]
                (reduction,) = reduce_queries([queries], self._memory_mb, self._threads, keep=keep)
                findings.seen |= reduction.seen
                findings.valid |= reduction.valid
                findings.doubts |= reduction.doubts
            if rest := tree.pop():
                findings.pieces.append(PartialInMemory(rest))
            table = finalize_table(self._spec, findings.pieces, self._plan.summary, self._memory_mb, self._source)
        return self._laid_out(box, table, findings)

    def _restricted(self, query: BoundQuery, box: Box) -> BoundQuery:
        grid = self._plan.grid
        conditions = [
            Predicate(key.variables, partial(_is_within, key, grid.axes[axis], self._plan.levels_read(axis, box[axis])))
            for name, axis in self._plan.axes.items()
            if grid.chunks[axis] < grid.shape[axis] and (key := query.keys[name])
        ]
        return replace(query, conditions=(*query.conditions, *conditions))

    def _laid_out(self, box: Box, table: Table, findings: Reduction) -> Region:
        """The region from its rows."""
        grid, shape = self._plan.grid, lengths(box)
        cells, inside = np.zeros(len(table), np.intp), np.ones(len(table), bool)  # a halo's rows are outside
        for at, axis, span in zip(grid.order, grid.axes, box, strict=True) if len(table) else ():
            key = table.keys[at]
            places = np.append(locate(Values(key.levels), key.meta, axis.levels, axis.meta), -1)[key.codes]
            if places.min() < 0:
                raise UserError(
                    f"tables.{self._spec.name}: the files hold a value of '{key.name}' that their headers did not "
                    "show. Run again, or add csv or parquet to its `formats`."
                )
            cells = cells * (span.stop - span.start) + (places - span.start)
            inside &= (places >= span.start) & (places < span.stop)
        kept = slice(None) if inside.all() else inside
        if not inside.any():
            shape = (1,) * len(shape)

        def spread(rows: np.ndarray, absent: object) -> np.ndarray:
            array = np.full(prod(shape), absent, rows.dtype)
            array[cells[kept]] = rows[kept]
            return array.reshape(shape)

        present = spread(np.ones(len(table), bool), False)
        columns = {}
        for column in table.columns:
            data = column.values.data
            if data.dtype.kind == "f":
                columns[column.name] = Values(spread(data, np.nan))
            else:
                columns[column.name] = masked(Values(spread(data, 0)), spread(column.values.missing(), True))
        area = np.full((1,) * len(shape), np.nan) if table.area is None else spread(table.area, np.nan)
        return self._finished(box, columns, present, np.fmax.reduce(area, grid.time_axes, keepdims=True), findings)

    def _finished(
        self, box: Box, columns: dict[str, Values], present: np.ndarray, area: np.ndarray, findings: Reduction
    ) -> Region:
        spec, arrays = self._spec, {}
        for column in spec.columns:
            values = columns[column.name]
            if column.dtype:
                values = in_dtype(values, spec, column)
            elif values.data.dtype in (object, np.uint64):
                values = in_dtype(values, spec, replace(column, dtype="int64"))
            elif "zarr" in spec.formats:  # so that the chunks can be copied as they are
                values = widened(values)
            arrays[column.name] = values
        notes = RegionNotes(
            rows=int(np.count_nonzero(present)) * (prod(lengths(box)) // present.size),
            filled=frozenset(name for name, values in arrays.items() if values.has_value()),
            gapped=frozenset(name for name, values in arrays.items() if values.mask is not None),
            seen=frozenset(findings.seen),
            valid=frozenset(findings.valid),
            doubts=tuple(findings.doubts),
        )
        arrays[PRESENT] = Values((np.ones((1,) * present.ndim, bool) if present.all() else present).view(np.uint8))
        if not (np.isnan(area) & present).any():
            arrays[AREA] = Values(area)
        return arrays, notes


def _is_within(key: ResolvedGrouper, axis: Key, wanted: np.ndarray, *values: Values) -> np.ndarray:
    """Flags the cells whose key has a `wanted` level of the axis, or one that it lacks, which is an error."""
    groups = key.factorize(*values)
    places = locate(Values(groups.levels), groups.meta, axis.levels, axis.meta)
    return np.asarray(np.append(np.append(wanted, True)[places], False)[groups.codes])


def in_memory(regions: Iterable[tuple[Shape, Region]]) -> Iterator[KeptRegion]:
    """Keeps regions as they are."""
    for index, (arrays, notes) in regions:
        yield index, {name: PieceInMemory(values) for name, values in arrays.items()}, notes


def assemble(spec: TableSpec, plan: CubePlan, regions: Iterable[KeptRegion]) -> tuple[Table | Cube, list[str]]:
    """The table and its warnings, from all its regions. It stays a cube unless it is written as rows."""
    chunks, notes = {}, []
    for index, pieces, own in regions:
        chunks[index] = pieces
        notes.append(own)

    def union(name: str) -> set:
        return set().union(*(getattr(own, name) for own in notes))

    rows, gapped = sum(own.rows for own in notes), union("gapped")
    variables = plan.grid.keys[-1].levels.tolist() if spec.per_variable else []
    columns, fills = [], {}
    for column in spec.columns:
        own_pieces = [pieces[column.name] for pieces in chunks.values()]
        is_float = any(piece.dtype.kind == "f" for piece in own_pieces)
        dtype = np.dtype(column.dtype or (np.float64 if is_float else np.int64))
        if dtype.kind != "f" and column.name in gapped:
            fills[column.name] = unused_integer(column.name, dtype, partial(_holds, own_pieces))
        units, nothing = column_units(spec, column, variables, plan.summary.units), Values(np.empty(0, dtype))
        columns.append(Column(column.name, column.text, nothing, units, column.long_name, column.dtype))
    area = _area(plan, chunks) if rows else None
    kept = {index: {name: piece for name, piece in own.items() if name != AREA} for index, own in chunks.items()}
    cube = Cube(spec.name, plan.grid, tuple(columns), kept, rows, fills, area)
    findings = Reduction([], union("seen"), union("valid"), union("doubts"))
    empty = [column.name for column in columns if column.name not in union("filled")]
    warnings = checked(spec, cube.outline, [findings], rows > 0, empty)
    return cube.to_table() if is_written_as_rows(spec) else cube, warnings


def _holds(pieces: Sequence[Piece], number: int) -> bool:
    return any((piece.load().data == number).any() for piece in pieces)


def _area(plan: CubePlan, chunks: Mapping[Shape, Mapping[str, Piece]]) -> np.ndarray | None:
    """The areas of the cube's cells, if all its rows have one."""
    grid = plan.grid
    shape = tuple(1 if axis in grid.time_axes else size for axis, size in enumerate(grid.shape))
    if prod(shape) > MOST_AREAS or not all(AREA in pieces for pieces in chunks.values()):
        return None
    area = np.full(shape, np.nan)
    for index, pieces in chunks.items():
        view = cut(area, grid.box(index))
        np.fmax(view, pieces[AREA].load().data, out=view)
    return area

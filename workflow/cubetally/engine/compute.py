"""Files and a table's definition go in, and the table comes out. Nothing is kept.

The steps are `scan_files` and `plan_table`, then `SlabReducer.reduce` for each file, then `aggregate`. The workflow
takes the same steps, in separate jobs. A large gridded table takes them for each of its regions: see `cubes/`.
Many small files are reduced as they are scanned: see `one_pass.py`.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager, nullcontext
from dataclasses import dataclass, replace
from functools import partial

from cubetally.config.specs import EACH_VARIABLE, DatasetSpec, Grouping, TableSpec
from cubetally.dataset.archive import ArchiveFile
from cubetally.dataset.scanning import scan_files, skip_or_stop
from cubetally.engine.aggregate.aggregation import aggregate
from cubetally.engine.aggregate.grid_metadata import has_grid_metadata, inherited_grid_metadata, read_grid_metadata
from cubetally.engine.budget import Budget
from cubetally.engine.cubes.gaps import as_source
from cubetally.engine.cubes.planning import CubePlan, RegionTasks, plan_cube
from cubetally.engine.cubes.regions import KeepRegions, RegionReducer, assemble, in_memory
from cubetally.engine.files import bind_task, neighbours_in, no_table, open_joined
from cubetally.engine.one_pass import Guesses, scan_and_reduce
from cubetally.engine.reduce.reduction import Reduction, reduce_queries
from cubetally.engine.slabs import SlabReducer, slabs_of
from cubetally.engine.spilling import Spill
from cubetally.errors import BadFile, UserError
from cubetally.expressions.tree import Name, Operation, names
from cubetally.query.binding import BoundQuery
from cubetally.query.planning import FilesOf, plan_over_table, plan_table
from cubetally.query.tasks import TablePlan, unforeseen
from cubetally.system.memory import MEGABYTE
from cubetally.system.progress import with_progress
from cubetally.tables.as_dataset import as_dataset, cube_as_dataset
from cubetally.tables.cube import PRESENT, Cube
from cubetally.tables.table import Table

MOST_EXACT_CELLS = 2**22  # to a row, for quantiles over a cube


def compute(
    table: TableSpec, dataset: DatasetSpec, memory_mb: int, cores: int, others: Mapping[str, DatasetSpec] | None = None
) -> tuple[Table | Cube, list[str]]:
    """The table and its warnings. The files are read in place. A large gridded table may come as a cube.

    `others` are the datasets that it attaches.
    """
    with Spill(Budget.of(memory_mb).state_bytes) as spill:
        return _compute(table, dataset, memory_mb, cores, others or {}, spill)


def _compute(
    table: TableSpec, dataset: DatasetSpec, memory_mb: int, cores: int, others: Mapping[str, DatasetSpec], spill: Spill
) -> tuple[Table | Cube, list[str]]:
    files, bad, guesses = scan_and_reduce(table, dataset, memory_mb, cores, spill.keep)
    attached, left_out = {}, []
    for name, other in others.items():
        attached[name], unreadable = scan_files(other, cores)
        left_out += skip_or_stop(other, attached[name], unreadable)
    while True:
        skipped = skip_or_stop(dataset, files, bad)
        plan = plan_table(table, dataset, files, table.groupings, attached.__getitem__, memory_mb)
        attempt = _Attempt(table, dataset, files, plan, memory_mb, cores)
        cube = plan_cube(table, plan, memory_mb)
        outcome = attempt.by_regions(cube) if cube else attempt.by_files(guesses, spill)
        if isinstance(outcome, tuple):
            made, warnings = outcome
            leads = [files[task.members[0]] for task in plan.tasks]
            if has_grid_metadata(table, (file.header for file in leads)):
                made = replace(made, grid_metadata=read_grid_metadata(table, leads[0].path, dataset.reading))
            return made, [*skipped, *left_out, *plan.warnings, *unforeseen(warnings, plan.warnings)]
        # Joins and overlap were settled with the damaged files in place, so the table is planned anew.
        bad |= {error.path: error.cause for error in outcome}
        files = [file for file in files if file.path not in bad]


def compute_over_table(
    table: TableSpec,
    source: Table | Cube,
    memory_mb: int,
    threads: int,
    *,
    keep: KeepRegions = in_memory,
    load_table: Callable[[str], Table | Cube] = no_table,
    groupings: Mapping[str, Grouping] | None = None,
    datasets: FilesOf | None = None,
) -> tuple[Table | Cube, list[str]]:
    """As `compute`, for a table whose cells are the rows of another. `keep` stores the regions of a cube.

    The last three give what it attaches: tables, the groupings that those are keyed on, and datasets.
    """
    doubts: list[str] = []
    if isinstance(source, Cube):
        source, doubts = as_source(source, table, memory_mb)
    if isinstance(source, Table):
        ds, outline, asked = as_dataset(source), source, table
    else:
        ds, outline, asked = cube_as_dataset(source), source.outline, _on_rows(table, source)
    plan = plan_over_table(asked, ds, datasets)
    is_exact = isinstance(source, Table) or plan.cells_per_row <= MOST_EXACT_CELLS
    keyed = {key.origin for key in source.keys}  # the rows have these keys already
    groupings = {name: grouping for name, grouping in (groupings or {}).items() if name not in keyed}
    bound = partial(bind_task, ds, {}, DatasetSpec(table.source), asked, load_table=load_table, groupings=groupings)
    queries = [query for task in plan.tasks for query in bound(task, memory_mb, exact=is_exact)]
    made: Table | Cube
    if isinstance(source, Cube) and (cube := plan_cube(table, plan, memory_mb, outline)):
        with RegionReducer[int](table, cube, lambda _: nullcontext(queries), memory_mb, threads, outline) as reducer:
            made, warnings = assemble(table, cube, keep((at, reducer.reduce(at, [0])) for at in cube.grid.indexes()))
    else:
        reductions = reduce_queries([queries], memory_mb, threads)
        made, warnings = aggregate(table, reductions, plan.summary, memory_mb, outline)
    made = replace(made, grid_metadata=inherited_grid_metadata(table, source.grid_metadata))
    return made, [*doubts, *plan.warnings, *unforeseen(warnings, plan.warnings)]


def _on_rows(table: TableSpec, source: Cube) -> TableSpec:
    """The table with a condition that keeps the cells which are rows, and that brings in all the cube's dimensions."""
    columns = {EACH_VARIABLE, *(column.name for column in source.columns)}
    wanted = table.aggregates
    if source.is_complete and not table.variables and all(columns.intersection(names(each)) for each in wanted):
        return table
    return replace(table, where=Operation("and", (table.where, Name(PRESENT))) if table.where else Name(PRESENT))


_Outcome = tuple[Table | Cube, list[str]] | list[BadFile]


@dataclass(frozen=True)
class _Attempt:
    """One reading of a planned table's files. It gives the table and its warnings, or the files that proved bad."""

    table: TableSpec
    dataset: DatasetSpec
    files: Sequence[ArchiveFile]
    plan: TablePlan
    memory_mb: int
    cores: int

    def by_files(self, guesses: Guesses, spill: Spill) -> _Outcome:
        slabs = list(slabs_of(self.plan, self.files, self.dataset.fingerprint))
        known = list(map(guesses.confirmed, slabs))
        rest = [slab for slab, reduction in zip(slabs, known, strict=True) if reduction is None]
        costs = [slab.task.decoded_bytes / slab.part[1] + MEGABYTE for slab in rest]
        with closing(SlabReducer(self.table, self.dataset, self.memory_mb, self.cores)) as reducer:
            results = list(with_progress(reducer.reduce_all(rest, spill.keep), costs, "Reducing"))
        if bad := [result for result in results if isinstance(result, BadFile)]:
            return bad
        made = (result for result in results if isinstance(result, Reduction))
        return aggregate(self.table, [each or next(made) for each in known], self.plan.summary, self.memory_mb)

    def by_regions(self, cube: CubePlan) -> _Outcome:
        @contextmanager
        def bound(at: int) -> Iterator[list[BoundQuery]]:
            task = self.plan.tasks[at]
            paths, labels = [self.files[member].path for member in task.members], self.files[task.members[0]].labels
            with open_joined(paths, labels, self.dataset.reading) as ds:
                yield bind_task(ds, labels, self.dataset, self.table, task, self.memory_mb, neighbours=neighbours)

        region_tasks, indexes = RegionTasks(cube, self.plan), list(cube.grid.indexes())
        neighbours = neighbours_in(self.dataset, self.memory_mb)
        try:
            with closing(neighbours), RegionReducer(self.table, cube, bound, self.memory_mb, self.cores) as reducer:
                regions = ((index, reducer.reduce(index, region_tasks.of(index))) for index in indexes)
                return assemble(self.table, cube, in_memory(with_progress(regions, [1] * len(indexes), "Reducing")))
        except BadFile as error:
            if all(error.path != file.path for file in self.files):  # an attachment, which cannot be skipped
                raise UserError(str(error)) from None
            return [error]

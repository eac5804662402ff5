"""Files and a table's definition go in, and the table comes out. Nothing is kept.

The steps are `plan_table`, then `bind_task` and `reduce_queries` for each file, then `aggregate`. The workflow takes
the same steps, in separate jobs. A large gridded table takes them for each of its regions: see `regions.py`.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager, nullcontext
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from cubetally.config.specs import EACH_VARIABLE, DatasetSpec, Grouping, Label, TableSpec
from cubetally.config.urls import is_url
from cubetally.dataset.archive import ArchiveFile
from cubetally.dataset.scanning import scan_files, skip_or_stop
from cubetally.engine.aggregation import aggregate
from cubetally.engine.budget import LIBRARIES_MB, MEGABYTE, Budget, decoded_bytes, slab_count
from cubetally.engine.companions import has_companions, inherited, read_companions
from cubetally.engine.cube_planning import CubePlan, Holdings, plan_cube
from cubetally.engine.files import bind_task, no_table, open_joined
from cubetally.engine.neighbours import Neighbours
from cubetally.engine.partial import Partial, PartialInMemory, PartialRef
from cubetally.engine.reduction import Reduction, reduce_queries
from cubetally.engine.regions import KeepRegions, RegionMaker, assemble, in_memory
from cubetally.engine.spilling import Spill
from cubetally.errors import BadFile, UserError
from cubetally.expressions.tree import Name, Operation, aggregates, names
from cubetally.io.fingerprints import fingerprint
from cubetally.io.xarray_source import any_lent
from cubetally.query.binding import BoundQuery
from cubetally.query.planning import FilesOf, plan_over_table, plan_table
from cubetally.query.tasks import FileTask, TablePlan, unforeseen
from cubetally.system import serialization
from cubetally.system.isolation import Crash, isolated_in_parallel
from cubetally.system.progress import with_progress
from cubetally.system.threads import waiting_processes
from cubetally.tables.as_dataset import as_dataset, cube_as_dataset
from cubetally.tables.cube import PRESENT, Cube
from cubetally.tables.table import Table

# Small files keep the interpreter busy, so they are shared among processes. Large ones gain as much from threads.
SMALL_BYTES = 16 * MEGABYTE
SLABS_PER_PROCESS = 100  # at least, for each takes time to start
PROCESS_MB = LIBRARIES_MB + 200  # with a small file's blocks and states
MOST_EXACT_CELLS = 2**22  # to a row, for quantiles over a cube


@dataclass(frozen=True)
class Slab:
    """The kth of n parts of a task's files; a small file is one slab."""

    paths: tuple[str, ...]
    labels: dict[str, Label]
    task: FileTask
    part: tuple[int, int]


def compute(
    table: TableSpec, dataset: DatasetSpec, memory_mb: int, cores: int, others: Mapping[str, DatasetSpec] | None = None
) -> tuple[Table | Cube, list[str]]:
    """The table and its warnings. The files are read in place. A large table without rows as a format is a cube.

    `others` are the datasets that it attaches.
    """
    files, bad = scan_files(dataset, cores)
    attached, left_out = {}, []
    for name, other in (others or {}).items():
        attached[name], unreadable = scan_files(other, cores)
        left_out += skip_or_stop(other, attached[name], unreadable)
    while True:
        skipped = skip_or_stop(dataset, files, bad)
        plan = plan_table(table, dataset, files, table.groupings, attached.__getitem__)
        if cube := plan_cube(table, plan, memory_mb):
            outcome = _by_regions(table, dataset, files, plan, cube, memory_mb, cores)
        else:
            outcome = _by_files(table, dataset, files, plan, memory_mb, cores)
        if isinstance(outcome, tuple):
            made, warnings = outcome
            leads = [files[task.members[0]] for task in plan.tasks]
            if has_companions(table, (file.header for file in leads)):
                made = replace(made, companions=read_companions(table, leads[0].path, dataset.reading))
            return made, [*skipped, *left_out, *plan.warnings, *unforeseen(warnings, plan.warnings)]
        # Joins and overlap were settled with the damaged files in place, so the table is planned anew.
        bad |= {error.path: error.cause for error in outcome}
        files = [file for file in files if file.path not in bad]


def compute_over_table(
    table: TableSpec,
    source: Table | Cube,
    memory_mb: int,
    threads: int,
    keep: KeepRegions = in_memory,
    load_table: Callable[[str], Table | Cube] = no_table,
    groupings: Mapping[str, Grouping] | None = None,
    datasets: FilesOf | None = None,
) -> tuple[Table | Cube, list[str]]:
    """As `compute`, for a table whose cells are the rows of another. `keep` stores the regions of a cube.

    The last three give what it attaches: tables, the groupings that those are keyed on, and datasets.
    """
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
        with RegionMaker[int](table, cube, lambda _: nullcontext(queries), memory_mb, threads, outline) as maker:
            made, warnings = assemble(table, cube, keep((at, maker.make(at, [0])) for at in cube.grid.indexes()))
    else:
        reductions = reduce_queries([queries], memory_mb, threads)
        made, warnings = aggregate(table, reductions, memory_mb, plan.cells_per_row, plan.units, outline, plan.steps)
    made = replace(made, companions=inherited(table, source.companions))
    return made, [*plan.warnings, *unforeseen(warnings, plan.warnings)]


def _on_rows(table: TableSpec, source: Cube) -> TableSpec:
    """The table with a condition that keeps the cells which are rows, and that brings in all the cube's dimensions."""
    columns = {EACH_VARIABLE, *(column.name for column in source.columns)}
    wanted = aggregates(*(column.tree for column in table.columns))
    if source.is_complete and not table.variables and all(columns.intersection(names(each)) for each in wanted):
        return table
    return replace(table, where=Operation("and", (table.where, Name(PRESENT))) if table.where else Name(PRESENT))


Outcome = tuple[Table | Cube, list[str]] | list[BadFile]


def _by_files(
    table: TableSpec, dataset: DatasetSpec, files: Sequence[ArchiveFile], plan: TablePlan, memory_mb: int, cores: int
) -> Outcome:
    slabs = list(_slabs(plan, files, dataset.fingerprint))
    with Spill(Budget.of(memory_mb).state_bytes) as spill:
        outcomes = _reduce_slabs(table, dataset, slabs, memory_mb, cores, spill.keep)
        costs = [slab.task.decoded_bytes / slab.part[1] + MEGABYTE for slab in slabs]
        results = list(with_progress(outcomes, costs, "Reducing"))
        reductions = [result for result in results if isinstance(result, Reduction)]
        if len(reductions) < len(results):
            return [result for result in results if isinstance(result, BadFile)]
        return aggregate(table, reductions, memory_mb, plan.cells_per_row, plan.units, steps=plan.steps)


def _by_regions(
    table: TableSpec,
    dataset: DatasetSpec,
    files: Sequence[ArchiveFile],
    plan: TablePlan,
    cube: CubePlan,
    memory_mb: int,
    cores: int,
) -> Outcome:
    @contextmanager
    def bound(at: int) -> Iterator[list[BoundQuery]]:
        task = plan.tasks[at]
        paths, labels = [files[member].path for member in task.members], files[task.members[0]].labels
        with open_joined(paths, labels, dataset.reading) as ds:
            yield bind_task(ds, labels, dataset, table, task, memory_mb, neighbours=neighbours)

    holdings, indexes = Holdings(cube, plan), list(cube.grid.indexes())
    neighbours = Neighbours(partial(open_joined, reading=dataset.reading), memory_mb)
    try:
        with closing(neighbours), RegionMaker(table, cube, bound, memory_mb, cores) as maker:
            regions = ((index, maker.make(index, holdings.tasks(index))) for index in indexes)
            return assemble(table, cube, in_memory(with_progress(regions, [1] * len(indexes), "Reducing")))
    except BadFile as error:
        if all(error.path != file.path for file in files):  # an attachment, which the table cannot do without
            raise UserError(str(error)) from None
        return [error]


def _slabs(plan: TablePlan, files: Sequence[ArchiveFile], mode: str) -> Iterator[Slab]:
    for task in plan.tasks:
        own = [files[at] for at in task.members]
        decoded = sum(decoded_bytes(file.header) for file in own)
        sizes = (fingerprint(file.path, mode).size for file in own)
        count = 1 if decoded <= SMALL_BYTES else slab_count(sum(sizes), decoded)
        yield from (Slab(tuple(file.path for file in own), own[0].labels, task, (at, count)) for at in range(count))


def _reduce_slabs(
    table: TableSpec,
    dataset: DatasetSpec,
    slabs: Sequence[Slab],
    memory_mb: int,
    cores: int,
    keep: Callable[[Partial], PartialRef],
) -> Iterator[Reduction | BadFile]:
    """The outcome of each slab, in order."""
    waiting = waiting_processes(sum(is_url(slab.paths[0]) for slab in slabs))
    processes = min(max(min(cores, len(slabs) // SLABS_PER_PROCESS), waiting), memory_mb // PROCESS_MB - 1)
    if processes < 2 or any_lent() or any(slab.task.decoded_bytes > SMALL_BYTES for slab in slabs):
        with closing(Neighbours(partial(open_joined, reading=dataset.reading), memory_mb)) as neighbours:
            yield from map(partial(_reduce_slab, table, dataset, memory_mb, cores, keep, neighbours), slabs)
        return
    context, items = serialization.dumps((table, dataset, memory_mb)), list(map(serialization.dumps, slabs))
    with closing(isolated_in_parallel(__name__, context, items, processes)) as results:
        for slab, result in zip(slabs, results, strict=True):
            if isinstance(result, Crash):
                yield BadFile(slab.paths[0], result.cause)
            elif isinstance(result, dict):
                yield BadFile(**result)
            else:
                partials, *findings = result
                yield Reduction([keep(Partial.from_plain(plain)) for plain in partials], *map(set, findings))


def _reduce_slab(
    table: TableSpec,
    dataset: DatasetSpec,
    memory_mb: int,
    threads: int,
    keep: Callable[[Partial], PartialRef],
    neighbours: Neighbours,
    slab: Slab,
) -> Reduction | BadFile:
    try:
        with open_joined(slab.paths, slab.labels, dataset.reading) as ds:
            queries = bind_task(ds, slab.labels, dataset, table, slab.task, memory_mb, slab.part, neighbours=neighbours)
            return reduce_queries([queries], memory_mb, threads, slab.part, keep)[0]
    except BadFile as error:
        if error.path not in (*slab.paths, *slab.task.neighbours):  # an attachment, which the table cannot do without
            raise UserError(str(error)) from None
        return error


def start(context: tuple[TableSpec, DatasetSpec, int]) -> Callable[[Slab], Any]:
    """The child's side of `_reduce_slabs`."""
    _, dataset, memory_mb = context
    neighbours = Neighbours(partial(open_joined, reading=dataset.reading), memory_mb)

    def reduce(slab: Slab) -> Any:
        outcome = _reduce_slab(*context, 1, PartialInMemory, neighbours, slab)
        if isinstance(outcome, BadFile):
            return {"path": outcome.path, "cause": outcome.cause}
        return [ref.load().to_plain() for ref in outcome.pieces], outcome.seen, outcome.valid, list(outcome.doubts)

    return reduce

"""Makes one pass after another, in the child process of a reduce job."""

from functools import cache, partial
from pathlib import Path
from typing import Any

from cubetally.cf.dataset import Dataset
from cubetally.cf.labels import with_path
from cubetally.engine.files import bind_task, open_joined
from cubetally.engine.reduction import Reduction, reduce_queries
from cubetally.engine.rollups import regroup
from cubetally.errors import BadFile, UserError
from cubetally.pipeline.cache.failures import CHANGED, load_failures
from cubetally.pipeline.cache.keys import part_key
from cubetally.pipeline.cache.markers import table_keys
from cubetally.pipeline.cache.orders import FailureScope, InputFile, ReduceOrder, Request, Task
from cubetally.pipeline.cache.parts import load_part, plain_entry, store_piece
from cubetally.pipeline.paths import OutputPaths
from cubetally.pipeline.stages.converter import convert_file, has_changed
from cubetally.query.binding import BoundQuery
from cubetally.query.tasks import FileTask
from cubetally.system import serialization
from cubetally.tables.stored import load_table

Entries = dict[str, Any]  # for the pack's index
Causes = list[list[str]]  # file keys, each with why the file is bad


class Passes:
    def __init__(self, context: dict[str, Any]) -> None:
        self._order: ReduceOrder = serialization.loads(context["order"])
        self._dataset, self._paths = self._order.dataset, OutputPaths(context["output"])
        self._threads, self._memory_mb = context["threads"], context["memory_mb"]
        self._keep = partial(store_piece, Path(context["draft"]))
        self._unconverted = load_failures(self._paths, FailureScope(self._dataset.name, frozenset()))
        self._attached = {name: table_keys(self._paths, needs) for name, needs in self._order.attached.items()}
        self._load_table = cache(lambda name: load_table(self._paths.stored_table(name)))

    def __call__(self, task: Task, may_rebuild: bool = True) -> Entries | Causes:
        if any(file.key in self._unconverted for file in task.files):
            return []
        is_read = any(request.rollup is None for request in task.requests)
        try:
            outcome: Entries | Causes = self._reduce(task)
        except BadFile as error:
            file = next((file for file in task.files if error.path in (file.path, self._location(file))), None)
            if file is None:  # an attachment, which no table can do without
                raise
            if file.store and not may_rebuild:
                raise UserError(f"{self._location(file)} is damaged though just written: {error.cause}") from None
            if file.store:  # our copy is at fault, which says nothing of the source
                cause = convert_file(self._paths.output, self._dataset, self._threads, self._memory_mb, file)
                return [[file.key, cause]] if cause else self(task, may_rebuild=False)
            outcome = [[file.key, error.cause]]
        changed = [[file.key, CHANGED] for file in task.files if is_read and has_changed(file, self._dataset)]
        return changed or outcome

    def _location(self, file: InputFile) -> str:
        return str(self._paths.output / file.store) if file.store else file.path

    def _reduce(self, task: Task) -> Entries:
        direct = [request for request in task.requests if request.rollup is None]
        made: dict[str, Reduction] = {}
        if direct:
            paths = [file.path for file in task.files]
            stores = {file.path: self._location(file) for file in task.files}
            with open_joined(paths, task.files[0].labels, self._dataset.reading, stores) as ds:
                queries = [self._queries(ds, task, request) for request in direct]
                reductions = reduce_queries(queries, self._memory_mb, self._threads, task.slab, self._keep)
            made = {request.key: found for request, found in zip(direct, reductions, strict=True)}
        entries = {}
        for request in task.requests:
            table, work = self._order.tables[self._order.demands[request.demand].table], self._work(request)
            if request.rollup:
                rolled = made.get(request.rollup) or load_part(
                    self._paths.pack(request.rollup_pack or ""), request.rollup
                )
                label = partial(self._labelled, task)
                made[request.key] = regroup(rolled, table, work, label, self._memory_mb, self._keep)
            entries[part_key(request.key, self._attached[table.name])] = plain_entry(made[request.key])
        return entries

    def _labelled(self, task: Task, ds: Dataset) -> Dataset:
        lead = task.files[0]
        return with_path(ds, lead.path, lead.labels, self._dataset.reading.time)

    def _work(self, request: Request) -> FileTask:
        demand = self._order.demands[request.demand]
        return FileTask((), demand.aggregates, demand.variables, request.exclusions)

    def _queries(self, ds: Dataset, task: Task, request: Request) -> list[BoundQuery]:
        table, work = self._order.tables[self._order.demands[request.demand].table], self._work(request)
        labels, groupings = task.files[0].labels, self._order.groupings
        return bind_task(
            ds, labels, self._dataset, table, work, self._memory_mb, task.slab, self._load_table, groupings
        )


start = Passes

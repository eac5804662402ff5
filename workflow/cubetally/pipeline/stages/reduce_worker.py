"""The child process of a reduce job. It is a module of its own so that the parent need not load the engine."""

from collections.abc import Sequence
from contextlib import AbstractContextManager
from functools import cache, partial
from pathlib import Path
from typing import Any

from cubetally.cf.dataset import Dataset
from cubetally.cf.labels import with_path
from cubetally.config.naming import has_shares
from cubetally.config.specs import Label
from cubetally.engine.files import bind_task, open_joined
from cubetally.engine.neighbours import Neighbours
from cubetally.engine.reduce.reduction import Reduction, reduce_queries
from cubetally.engine.rollups import regroup
from cubetally.errors import BadFile, UserError
from cubetally.pipeline.cache.keys import partial_key
from cubetally.pipeline.cache.manifests import FailureScope, FilePass, InputFile, PlannedPartial, ReduceParams
from cubetally.pipeline.cache.markers import CHANGED, load_failures, table_keys
from cubetally.pipeline.cache.packs import load_reduction, plain_entry, store_piece
from cubetally.pipeline.paths import OutputPaths
from cubetally.pipeline.stages.convert import convert_file, has_changed
from cubetally.query.binding import BoundQuery
from cubetally.system import serialization
from cubetally.system.memory import keep_freed_memory
from cubetally.tables.stored import load_table

Entries = dict[str, Any]  # for the pack's index
Causes = list[list[str]]  # file keys, each with why the file is bad


class ReduceWorker:
    """Makes one pass after another, and appends the partials to the job's unfinished pack."""

    def __init__(self, context: dict[str, Any]) -> None:
        self._params: ReduceParams = serialization.loads(context["params"])
        self._dataset, self._paths = self._params.dataset, OutputPaths(context["output"])
        self._threads, self._memory_mb = context["threads"], context["memory_mb"]
        keep_freed_memory(self._memory_mb)
        self._keep = partial(store_piece, Path(context["draft"]))
        self._unconverted = load_failures(self._paths, FailureScope(self._dataset.name, frozenset()))
        self._attached = {name: table_keys(self._paths, needs) for name, needs in self._params.attached.items()}
        self._load_table = cache(lambda name: load_table(self._paths.stored_table(name)))
        if any(has_shares(each) for table in self._params.tables.values() for each in table.groupings.values()):
            from cubetally.pipeline.versions import arithmetic_version
            from cubetally.query.shares.matrix import CACHE

            CACHE.keep_in(self._paths.shares, arithmetic_version())
        self._stores: dict[str, str] = {}  # where each file of the pass is read from, by its path
        self._neighbours = Neighbours(self._open, self._memory_mb)

    def __call__(self, item: list[Any]) -> Entries | Causes:
        return self._attempt(FilePass.from_plain(item, self._params))

    def _attempt(self, file_pass: FilePass, may_rebuild: bool = True) -> Entries | Causes:
        """Reduces, and tells a bad file from a damaged store of ours, which is converted again."""
        files = (*file_pass.files, *file_pass.neighbours)
        if any(file.key in self._unconverted for file in files):
            return []
        is_read = any(planned.rollup is None for planned in file_pass.partials)
        try:
            outcome: Entries | Causes = self._reduce(file_pass)
        except BadFile as error:
            file = next((file for file in files if error.path in (file.path, self._location(file))), None)
            if file is None:  # an attachment, which no table can do without
                raise
            if file.store and not may_rebuild:
                raise UserError(f"{self._location(file)} is damaged though just written: {error.cause}") from None
            if file.store:  # our copy is at fault, which says nothing of the source
                cause = convert_file(self._paths.output, self._dataset, self._threads, self._memory_mb, file)
                return [[file.key, cause]] if cause else self._attempt(file_pass, may_rebuild=False)
            outcome = [[file.key, error.cause]]
        changed = [[file.key, CHANGED] for file in files if is_read and has_changed(file, self._dataset)]
        return changed or outcome

    def _location(self, file: InputFile) -> str:
        return str(self._paths.output / file.store) if file.store else file.path

    def _reduce(self, file_pass: FilePass) -> Entries:
        made = self._from_files(file_pass)
        entries = {}
        for planned in file_pass.partials:
            if key := planned.rollup:
                rollup = made.get(key) or load_reduction(self._paths.pack(file_pass.rollup_packs[key]), key)
                made[planned.key] = self._from_rollup(rollup, planned, file_pass.files[0])
            entries[partial_key(planned.key, self._attached[planned.table])] = plain_entry(made[planned.key])
        return entries

    def _from_files(self, file_pass: FilePass) -> dict[str, Reduction]:
        """The partials that no rollup answers, by key, from one reading of the files."""
        direct = [planned for planned in file_pass.partials if planned.rollup is None]
        if not direct:
            return {}
        self._stores = {file.path: self._location(file) for file in (*file_pass.files, *file_pass.neighbours)}
        labels = file_pass.files[0].labels
        with self._open([file.path for file in file_pass.files], labels) as ds:
            queries = [self._queries(ds, labels, planned) for planned in direct]
            reductions = reduce_queries(queries, self._memory_mb, self._threads, file_pass.slab, self._keep)
        return {planned.key: reduction for planned, reduction in zip(direct, reductions, strict=True)}

    def _open(self, paths: Sequence[str], labels: dict[str, Label]) -> AbstractContextManager[Dataset]:
        return open_joined(paths, labels, self._dataset.reading, self._stores)

    def _queries(self, ds: Dataset, labels: dict[str, Label], planned: PlannedPartial) -> list[BoundQuery]:
        table, groupings = self._params.tables[planned.table], self._params.groupings
        return bind_task(
            ds,
            labels,
            self._dataset,
            table,
            planned.task,
            self._memory_mb,
            slab=planned.slab,
            load_table=self._load_table,
            groupings=groupings,
            neighbours=self._neighbours,
        )

    def _from_rollup(self, rollup: Reduction, planned: PlannedPartial, file: InputFile) -> Reduction:
        def label(ds: Dataset) -> Dataset:
            return with_path(ds, file.path, file.labels, self._dataset.reading)

        return regroup(rollup, self._params.tables[planned.table], planned.task, label, self._memory_mb, self._keep)


start = ReduceWorker

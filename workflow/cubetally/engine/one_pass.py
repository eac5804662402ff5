"""Reduces many small files while their headers are read, since opening one again costs more than reducing it.

That comes before the plan, so each file's task is a guess: the one that the table has for a file on its own. A
reduction counts only if the plan then gives the file that very task. Other files are reduced after the plan, as usual.
"""

import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass, field, replace
from typing import Any

from cubetally.cf.alike import decode_alike
from cubetally.cf.dataset import Dataset
from cubetally.cf.labels import with_path
from cubetally.config.specs import DatasetSpec, TableSpec
from cubetally.dataset.archive import ArchiveFile
from cubetally.dataset.header import Header, header_of, with_storage
from cubetally.dataset.header_codec import dump_headers, load_headers
from cubetally.dataset.header_reading import BYTES_PER_SECOND, LIMIT_SECONDS, read_headers, sharing
from cubetally.dataset.scanning import Listed, good_and_bad, listed_files, scan_listed
from cubetally.engine.budget import decoded_bytes
from cubetally.engine.files import bind_task
from cubetally.engine.partial import Partial, PartialRef
from cubetally.engine.reduce.reduction import Reduction, reduce_queries
from cubetally.engine.slabs import PROCESS_MB, SLABS_PER_PROCESS, SMALL_BYTES, Slab, from_plain, to_plain
from cubetally.errors import BadFile, UserError
from cubetally.io.opening import open_source
from cubetally.query.planning import plan_table
from cubetally.query.tasks import FileTask
from cubetally.system import serialization
from cubetally.system.isolation import Crash, isolated_in_parallel, time_limit

MOST_ROWS = 4096  # of one file. A larger table may be refused, or be made as a cube
PAUSE = 16  # files for which no task is guessed after one that gave nothing, as outside a selection


@dataclass
class Guesses:
    """The reductions that were made before the plan."""

    table: TableSpec
    made: dict[str, tuple[tuple[str, ...], Reduction]] = field(default_factory=dict)  # with the task's `variables`

    def confirmed(self, slab: Slab) -> Reduction | None:
        """The slab's reduction, if its task was guessed rightly."""
        variables, reduction = self.made.get(slab.paths[0], (None, None))
        is_right = slab.part == (0, 1) and slab.task.variables == variables and _is_plain(slab.task, self.table)
        return reduction if is_right else None


def _is_plain(task: FileTask, table: TableSpec) -> bool:
    """Whether the task is to compute all of the table from one file, whatever the other files hold."""
    is_alone = len(task.members) == 1 and not (task.exclusions or task.tracks or task.attached)
    return is_alone and task.aggregates == tuple(table.aggregates)


def scan_and_reduce(
    table: TableSpec, dataset: DatasetSpec, memory_mb: int, cores: int, keep: Callable[[Partial], PartialRef]
) -> tuple[list[ArchiveFile], dict[str, str], Guesses]:
    """What `scan_files` gives, and the reductions of the files if they are many and small. `keep` stores partials."""
    found, guesses = listed_files(dataset), Guesses(table)
    processes = min(cores, len(found) // SLABS_PER_PROCESS, memory_mb // PROCESS_MB - 1)
    if processes < 1 or dataset.attach or not _is_small(found[0][0]):
        return *scan_listed(found, dataset.reading, cores), guesses

    def headers(results: Iterator[Any]) -> Iterator[Header | str]:
        shared: dict[object, object] = {}
        for (path, _), result in zip(found, results, strict=True):
            if isinstance(result, Crash):  # the values may be at fault, and the table may not need them
                yield from read_headers([path], dataset.reading, 1)
            elif isinstance(result, str):
                yield result
            else:
                header, variables, reduction = result
                if reduction:
                    guesses.made[path] = tuple(variables), from_plain(reduction, keep)
                yield sharing(load_headers(header)[0], shared)

    context, items = serialization.dumps((table, dataset, memory_mb)), [serialization.dumps([*each]) for each in found]
    with closing(isolated_in_parallel(__name__, context, items, processes)) as results:
        return *good_and_bad(found, headers(results)), guesses


def _is_small(path: str) -> bool:
    """False for what is not on a disk."""
    return os.path.exists(path) and os.path.getsize(path) <= SMALL_BYTES


class _Worker:
    """The child's side of `scan_and_reduce`."""

    def __init__(self, context: tuple[TableSpec, DatasetSpec, int]) -> None:
        self._table, self._dataset, self._memory_mb = context
        self._task: FileTask | None = None
        self._has_planned, self._pause = False, 0

    def __call__(self, file: Listed) -> Sequence[Any] | str:
        path, labels = file
        try:
            with time_limit(path, LIMIT_SECONDS, BYTES_PER_SECOND), open_source(path) as source:
                ds = decode_alike(source, self._dataset.reading)
                header = with_storage(header_of(ds), source)
                reduction = self._reduced(ds, ArchiveFile(path, labels, header))
        except BadFile as error:
            return error.cause
        return [dump_headers([header]), list(self._task.variables if self._task else ()), reduction]

    def _reduced(self, ds: Dataset, file: ArchiveFile) -> list[Any] | None:
        self._pause -= 1
        if self._pause >= 0 or decoded_bytes(file.header) > SMALL_BYTES or not (task := self._guess(file)):
            return None
        self._pause = PAUSE
        with suppress(Exception):  # no check has passed yet. If the file is needed, the fault will be met again
            ds = with_path(ds, file.path, file.labels, self._dataset.reading)
            queries = bind_task(ds, file.labels, self._dataset, self._table, task, self._memory_mb)
            (reduction,) = reduce_queries([queries], self._memory_mb)
            self._pause = 0 if reduction.pieces else PAUSE
            return to_plain(reduction)
        return None

    def _guess(self, file: ArchiveFile) -> FileTask | None:
        """The task of the first small file on its own, if that is plain."""
        if not self._has_planned:
            self._has_planned = True
            with suppress(UserError):
                plan = plan_table(replace(self._table, select={}), self._dataset, [file], self._table.groupings)
                if len(plan.tasks) == 1 and plan.rows <= MOST_ROWS and _is_plain(plan.tasks[0], self._table):
                    self._task = plan.tasks[0]
        return self._task


start = _Worker

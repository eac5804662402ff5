"""Reduces all the files of a table within one call: slab by slab, here or in child processes."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass
from typing import Any

from cubetally.config.specs import DatasetSpec, Label, TableSpec
from cubetally.config.urls import is_url
from cubetally.dataset.archive import ArchiveFile
from cubetally.engine.budget import decoded_bytes, slab_count
from cubetally.engine.files import bind_task, neighbours_in, open_joined
from cubetally.engine.partial import Partial, PartialInMemory, PartialRef
from cubetally.engine.reduce.reduction import Reduction, reduce_queries
from cubetally.errors import BadFile, UserError
from cubetally.io.fingerprints import fingerprint
from cubetally.io.xarray_source import any_lent
from cubetally.query.tasks import FileTask, TablePlan
from cubetally.system import serialization
from cubetally.system.isolation import Crash, isolated_in_parallel
from cubetally.system.memory import LIBRARIES_MB, MEGABYTE
from cubetally.system.threads import waiting_processes

# Small files keep the interpreter busy, so they are shared among processes. Large ones gain as much from threads.
SMALL_BYTES = 16 * MEGABYTE
SLABS_PER_PROCESS = 100  # at least, for each takes time to start
PROCESS_MB = LIBRARIES_MB + 200  # with a small file's blocks and states


@dataclass(frozen=True)
class Slab:
    """The kth of n parts of a task's files; a small file is one slab."""

    paths: tuple[str, ...]
    labels: dict[str, Label]
    task: FileTask
    part: tuple[int, int]


def slabs_of(plan: TablePlan, files: Sequence[ArchiveFile], mode: str) -> Iterator[Slab]:
    """The slabs of each task, in order. `mode` is the dataset's `fingerprint`."""
    for task in plan.tasks:
        own = [files[at] for at in task.members]
        decoded = sum(decoded_bytes(file.header) for file in own)
        sizes = (fingerprint(file.path, mode).size for file in own)
        count = 1 if decoded <= SMALL_BYTES else slab_count(sum(sizes), decoded)
        yield from (Slab(tuple(file.path for file in own), own[0].labels, task, (at, count)) for at in range(count))


class SlabReducer:
    """Reduces slabs for one table. It must be closed, for it keeps their neighbours open."""

    def __init__(self, table: TableSpec, dataset: DatasetSpec, memory_mb: int, cores: int) -> None:
        self._table, self._dataset, self._memory_mb, self._cores = table, dataset, memory_mb, cores
        self._neighbours = neighbours_in(dataset, memory_mb)

    def close(self) -> None:
        self._neighbours.close()

    def reduce(self, slab: Slab, keep: Callable[[Partial], PartialRef]) -> Reduction | BadFile:
        """Opens the slab's files, binds the table to them and reduces them. `keep` stores each partial."""
        dataset, task, memory_mb = self._dataset, slab.task, self._memory_mb
        try:
            with open_joined(slab.paths, slab.labels, dataset.reading) as ds:
                queries = bind_task(
                    ds, slab.labels, dataset, self._table, task, memory_mb, slab=slab.part, neighbours=self._neighbours
                )
                return reduce_queries([queries], memory_mb, self._cores, slab.part, keep)[0]
        except BadFile as error:
            if error.path not in (*slab.paths, *task.neighbours):  # an attachment, which the table cannot do without
                raise UserError(str(error)) from None
            return error

    def reduce_all(self, slabs: Sequence[Slab], keep: Callable[[Partial], PartialRef]) -> Iterator[Reduction | BadFile]:
        """The outcome of each slab, in order. Many small ones are shared among processes."""
        waiting = waiting_processes(sum(is_url(slab.paths[0]) for slab in slabs))
        wanted = max(min(self._cores, len(slabs) // SLABS_PER_PROCESS), waiting)
        processes = min(wanted, self._memory_mb // PROCESS_MB - 1)
        if processes < 2 or any_lent() or any(slab.task.decoded_bytes > SMALL_BYTES for slab in slabs):
            yield from (self.reduce(slab, keep) for slab in slabs)
            return
        context = serialization.dumps((self._table, self._dataset, self._memory_mb))
        items = list(map(serialization.dumps, slabs))
        with closing(isolated_in_parallel(__name__, context, items, processes)) as results:
            for slab, result in zip(slabs, results, strict=True):
                if isinstance(result, Crash):
                    yield BadFile(slab.paths[0], result.cause)
                elif isinstance(result, dict):
                    yield BadFile(**result)
                else:
                    yield from_plain(result, keep)


def to_plain(reduction: Reduction) -> list[Any]:
    """A reduction as a child process sends it."""
    partials = [piece.load().to_plain() for piece in reduction.pieces]
    return [partials, list(reduction.seen), list(reduction.valid), list(reduction.doubts)]


def from_plain(plain: list[Any], keep: Callable[[Partial], PartialRef]) -> Reduction:
    """The inverse of `to_plain`. `keep` stores each partial."""
    partials, *findings = plain
    return Reduction([keep(Partial.from_plain(each)) for each in partials], *map(set, findings))


def start(context: tuple[TableSpec, DatasetSpec, int]) -> Callable[[Slab], Any]:
    """The child's side of `SlabReducer.reduce_all`."""
    reducer = SlabReducer(*context, cores=1)

    def reduce(slab: Slab) -> Any:
        outcome = reducer.reduce(slab, PartialInMemory)
        if isinstance(outcome, BadFile):
            return {"path": outcome.path, "cause": outcome.cause}
        return to_plain(outcome)

    return reduce

"""Reduces a share of a dataset's files to a pack of partials."""

from typing import Any

from cubetally.errors import UserError, listing
from cubetally.pipeline.cache import packs
from cubetally.pipeline.cache.failures import Failure, save_failures
from cubetally.pipeline.cache.orders import ReduceOrder, Task
from cubetally.pipeline.stages.running import Running
from cubetally.system import serialization
from cubetally.system.atomic import published
from cubetally.system.isolation import Crash


def run(running: Running) -> str:
    order: ReduceOrder = running.order()
    pack = running.paths.pack(running.name)
    if pack.exists():  # other jobs may be reading it
        return "its partials were already made"
    index: dict[str, Any] = {}
    failures = []
    with published(pack) as draft:
        packs.start_pack(draft)
        results = running.results("cubetally.pipeline.stages.reducer", draft=str(draft))
        for item, result in zip(running.job.items, results, strict=True):
            if isinstance(result, dict):
                index |= result
            else:
                failures += _blame(serialization.loads(item), result, order)
        packs.finish_pack(draft, index)
        save_failures(running.paths, running.name, order.dataset.name, failures)
    return f"made {len(index):,} partials in {len(running.job.items):,} passes; {len(failures):,} met a bad file"


def _blame(task: Task, result: Crash | list[list[str]], order: ReduceOrder) -> list[Failure]:
    if isinstance(result, Crash):
        if len(task.files) > 1 or task.files[0].store:  # which file, or whether a file at all, is not known
            paths = listing(file.path for file in task.files)
            raise UserError(f"{paths}: {result.cause}. `cubetally verify` checks the files and their stores.")
        result = [[task.files[0].key, result.cause]]
    tables = {order.demands[request.demand].table for request in task.requests}
    definitions = tuple(sorted(order.definitions[table] for table in tables))
    return [Failure(key, cause, definitions) for key, cause in result]

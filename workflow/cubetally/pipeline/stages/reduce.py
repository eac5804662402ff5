"""The stage `reduce`: makes the partials of a batch of files, and writes them into one pack."""

from typing import Any

from cubetally.errors import UserError, listing
from cubetally.pipeline.cache import packs
from cubetally.pipeline.cache.manifests import FilePass, ReduceParams, ShardParams
from cubetally.pipeline.cache.markers import Failure, save_failures
from cubetally.pipeline.stages.main import RunningJob
from cubetally.system import serialization
from cubetally.system.atomic import published
from cubetally.system.isolation import Crash


def run(running: RunningJob) -> str:
    """Writes the job's pack, records the bad files, and returns a line for the log."""
    params: ReduceParams | ShardParams = running.params()
    if isinstance(params, ShardParams):
        return _make_shards(running, params)
    pack = running.paths.pack(running.name)
    if pack.exists():  # other jobs may be reading it
        return "its partials were already made"
    index: dict[str, Any] = {}
    failures = []
    with published(pack) as draft:
        packs.start_pack(draft)
        results = running.run_isolated("cubetally.pipeline.stages.reduce_worker", draft=str(draft))
        for item, result in zip(running.job.items, results, strict=True):
            if isinstance(result, dict):
                index |= result
            else:
                failures += _failures(FilePass.from_plain(serialization.loads(item), params), result, params)
        packs.finish_pack(draft, index)
        save_failures(running.paths, running.name, params.dataset.name, failures)
    return f"made {len(index):,} partials in {len(running.job.items):,} passes; {len(failures):,} met a bad file"


def _make_shards(running: RunningJob, params: ShardParams) -> str:
    failures: dict[str, Failure] = {}
    definitions = tuple(params.common.definitions.values())
    for result in running.run_isolated("cubetally.pipeline.stages.shard_worker"):
        if isinstance(result, Crash):
            (table,) = params.common.tables
            raise UserError(f"a file of tables.{table}: {result.cause}. `cubetally verify` checks the converted files.")
        failures |= {key: Failure(key, cause, definitions) for key, cause in result}
    save_failures(running.paths, running.name, params.common.dataset.name, list(failures.values()))
    return f"worked on {len(running.job.items):,} shards, and met {len(failures):,} bad files"


def _failures(file_pass: FilePass, result: Crash | list[list[str]], params: ReduceParams) -> list[Failure]:
    """The files to blame for a pass that failed."""
    if isinstance(result, Crash):
        if len(file_pass.files) > 1 or file_pass.files[0].store:  # which file, or whether a file at all, is not known
            paths = listing(file.path for file in file_pass.files)
            raise UserError(f"{paths}: {result.cause}. `cubetally verify` checks the files and their stores.")
        result = [[file_pass.files[0].key, result.cause]]
    tables = {partial.table for partial in file_pass.partials}
    definitions = tuple(sorted(params.definitions[table] for table in tables))
    return [Failure(key, cause, definitions) for key, cause in result]

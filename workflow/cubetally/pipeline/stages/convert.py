"""Converts a share of a dataset's netCDF files to Zarr."""

from cubetally.pipeline.cache.failures import Failure, save_failures
from cubetally.pipeline.stages.running import Running
from cubetally.system import serialization
from cubetally.system.isolation import Crash


def run(running: Running) -> str:
    failures = []
    results = running.results(
        "cubetally.pipeline.stages.converter", planned_ns=running.paths.job(running.name).stat().st_mtime_ns
    )
    for item, result in zip(running.job.items, results, strict=True):
        if result is not None:
            failures.append(
                Failure(serialization.loads(item).key, result.cause if isinstance(result, Crash) else result)
            )
    save_failures(running.paths, running.name, running.order().name, failures)
    return f"converted {len(running.job.items) - len(failures):,} files; {len(failures):,} were bad"

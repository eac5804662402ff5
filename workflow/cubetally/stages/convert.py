"""Converts a share of a dataset's netCDF files to Zarr."""

from cubetally.ledger.failures import Failure, save_failures
from cubetally.processes.isolation import Crash
from cubetally.stages.running import Running
from cubetally.storage import packing


def run(running: Running) -> str:
    failures = []
    results = running.results(
        "cubetally.stages.converter", planned_ns=running.places.job(running.name).stat().st_mtime_ns
    )
    for item, result in zip(running.job.items, results, strict=True):
        if result is not None:
            failures.append(Failure(packing.loads(item).key, result.cause if isinstance(result, Crash) else result))
    save_failures(running.places, running.name, running.order().name, failures)
    return f"converted {len(running.job.items) - len(failures):,} files; {len(failures):,} were bad"

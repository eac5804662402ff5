"""The stage `convert`: writes a Zarr store for each netCDF file of a batch."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

from cubetally.config.specs import DatasetSpec
from cubetally.errors import BadFile
from cubetally.io.fingerprints import fingerprint
from cubetally.pipeline import ownership
from cubetally.pipeline.cache.links import without_target
from cubetally.pipeline.cache.manifests import InputFile
from cubetally.pipeline.cache.markers import CHANGED, Failure, save_failures
from cubetally.pipeline.stages.main import RunningJob
from cubetally.system import serialization
from cubetally.system.isolation import Crash, time_limit
from cubetally.system.memory import keep_freed_memory

# Thousands of times the usual, for a small file may hold a vast, nearly constant array.
LIMIT_SECONDS, BYTES_PER_SECOND = 120, 1e4


def run(running: RunningJob) -> str:
    """Converts the job's files, records the bad ones, and returns a line for the log."""
    failures = []
    results = running.run_isolated(__name__, planned_ns=running.paths.job(running.name).stat().st_mtime_ns)
    for item, result in zip(running.job.items, results, strict=True):
        if result is not None:
            failures.append(
                Failure(serialization.loads(item).key, result.cause if isinstance(result, Crash) else result)
            )
    save_failures(running.paths, running.name, running.params().name, failures)
    return f"converted {len(running.job.items) - len(failures):,} files; {len(failures):,} were bad"


def start(context: dict[str, Any]) -> Callable[[InputFile], str | None]:
    """In the child process: a function that converts one file, and returns why it is bad, if it is."""
    # This loads the libraries now, so that a crash on loading one is not blamed on a file.
    from cubetally.io.zarr.store_manifest import MANIFEST, is_intact
    from cubetally.io.zarr.verification import add_chunk_checksums

    dataset, output = serialization.loads(context["params"]), Path(context["output"])
    keep_freed_memory(context["memory_mb"])

    def convert_once(file: InputFile) -> str | None:
        """A job that is tried again keeps the stores of its earlier attempt. Those of release 1 are kept too."""
        store = output / str(file.store)
        if is_intact(store, file.origin) and (store / MANIFEST).stat().st_mtime_ns > context["planned_ns"]:
            return None
        with time_limit(file.path, LIMIT_SECONDS, BYTES_PER_SECOND):
            if add_chunk_checksums(store, file.path, (file.origin, without_target(file.origin)), context["threads"]):
                return None
        return convert_file(output, dataset, context["threads"], context["memory_mb"], file)

    return convert_once


def convert_file(output: Path, dataset: DatasetSpec, threads: int, memory_mb: int, file: InputFile) -> str | None:
    """Writes a file's store. Returns why the file is bad, if it is."""
    from cubetally.io.zarr.conversion import convert

    assert file.store
    if has_changed(file, dataset):
        return CHANGED
    ownership.refuse_added_files(output / file.store)  # the plan has not looked at one that proves damaged later
    try:
        with time_limit(file.path, LIMIT_SECONDS, BYTES_PER_SECOND):
            convert(file.path, output / file.store, dataset.store, file.origin, threads, memory_mb)
    except BadFile as error:
        return error.cause
    return None


def has_changed(file: InputFile, dataset: DatasetSpec) -> bool:
    """Whether a file has changed since the run was planned."""
    return fingerprint(file.path, dataset.fingerprint).digest != without_target(file.fingerprint)

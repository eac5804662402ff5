"""The stage `combine`: writes the shards of a dataset's combined store, and at last puts the store together."""

import os
import shutil
from dataclasses import replace
from pathlib import Path

from cubetally.errors import UserError, listing
from cubetally.io.zarr.store_manifest import STORE_FORMAT, Manifest, stored_checksum, write_manifest
from cubetally.pipeline import ownership
from cubetally.pipeline.cache.keys import key_of
from cubetally.pipeline.cache.markers import CHANGED, Failure, load_failures, read_marker, save_failures, write_marker
from cubetally.pipeline.combined_store import CopyParams, PublishParams, kept_shards, manifest_of, staged_shard
from cubetally.pipeline.paths import OutputPaths
from cubetally.pipeline.stages.main import RunningJob
from cubetally.system import serialization
from cubetally.system.atomic import published, remove
from cubetally.system.isolation import Crash


def run(running: RunningJob) -> str:
    """Does the job, records the bad files, and returns a line for the log."""
    params: CopyParams | PublishParams = running.params()
    if isinstance(params, CopyParams):
        return _copy(running, params)
    failures = load_failures(running.paths, params.scope)
    if not (causes := [failures[file.key] for file in params.inputs if file.key in failures]):
        return _publish(running.paths, params)
    if params.dataset.on_bad_file == "skip" and CHANGED not in causes and len(causes) < len(params.inputs):
        return _combine_without(running, params, failures)
    return "the store stays as it was, for files are bad"  # the audit names them


def _copy(running: RunningJob, params: CopyParams) -> str:
    causes: dict[str, str] = {}
    warnings: dict[str, list[str]] = {}
    for result in running.run_isolated("cubetally.pipeline.stages.combine_worker"):
        if isinstance(result, Crash):
            files = listing((file.path for file in params.files.values()), 10)
            raise UserError(f"one of {files}: {result.cause}. A run that converts, without `combine`, names it.")
        causes |= result[0]
        warnings |= result[1]
    name = params.dataset.name
    save_failures(running.paths, running.name, name, [Failure(key, cause) for key, cause in causes.items()])
    if warnings:
        write_marker(running.paths.combining(name) / f"{running.name}.json", warnings=warnings)
    return f"worked on {len(running.job.items):,} blocks or regions, and met {len(causes):,} bad files"


def _combine_without(running: RunningJob, params: PublishParams, failures: dict[str, str]) -> str:
    """Plans the store again without the files that have proved bad, and does those jobs in this one."""
    from cubetally.pipeline.planning.combining import StorePlanner
    from cubetally.pipeline.planning.headers import cached_headers
    from cubetally.pipeline.planning.schedule import RunOptions, Schedule

    files = [file for file in params.inputs if file.key not in failures]
    cached = cached_headers(running.paths, params.dataset)
    headers = {file.key: cached[key_of(file.path, file.fingerprint)] for file in files}
    schedule = Schedule(running.paths, RunOptions(1, print, executes=False), running.job.memory_mb)
    StorePlanner(params.dataset, params.scope, files, schedule, running.job.memory_mb).plan(headers, [], False)
    for job in schedule.jobs.values():
        summary = run(replace(running, name=f"{running.name}-{serialization.digest(job)}", job=job))
    return summary


def _publish(paths: OutputPaths, params: PublishParams) -> str:
    store, folder = paths.combined_store(params.dataset.name), paths.combining(params.dataset.name)
    kept, shards, written = kept_shards(store), {}, 0
    manifest = Manifest(STORE_FORMAT, params.origin, {}, {}, {}, {}, {}, {})
    with published(store) as draft:
        for key in params.shards:
            staged = staged_shard(folder / key)
            if not (files := staged or kept.get(key)):
                raise UserError(f"A part of {store} changed or vanished during the run. Run again.")
            for name, (size, checksum) in files.items():
                _link((folder / key if staged else store) / name, draft / name)
                manifest.sizes[name], manifest.documents[name] = size, checksum
            shards[key] = list(files)
            written += bool(staged)
        for name, content in params.files.items():
            (draft / name).parent.mkdir(parents=True, exist_ok=True)
            (draft / name).write_bytes(content)
            manifest.sizes[name], manifest.documents[name] = len(content), stored_checksum(content)
        warnings = _warnings(params, folder, manifest_of(store) if written < len(shards) else None)
        write_manifest(draft, replace(manifest, shards=shards, warnings=warnings))
        ownership.refuse_users_store(paths, store)
    remove(folder)
    return f"{store} has {len(shards):,} shards, of which {written:,} are new"


def _warnings(params: PublishParams, folder: Path, earlier: Manifest | None) -> dict[str, list[str]]:
    """The store's warnings by the key of the file that gave them, with those of the files in its earlier shards."""
    found = dict(earlier.warnings or {}) if earlier else {}
    for path in sorted(folder.glob("[!.]*.json")):
        found |= read_marker(path).get("warnings", {})
    return {"": list(params.warnings)} | {file.key: found[file.key] for file in params.inputs if file.key in found}


def _link(file: Path, name: Path) -> None:
    """Gives a file a second name, or copies it on a disk that has no hard links."""
    name.parent.mkdir(parents=True, exist_ok=True)
    try:
        os.link(file, name)
    except OSError:
        shutil.copy2(file, name)

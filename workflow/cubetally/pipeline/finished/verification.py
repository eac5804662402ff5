"""The checks of `cubetally verify`: each part of an output folder against its checksum or its source."""

import json
import re
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

from cubetally.config.urls import absolute
from cubetally.io.bytestores.registry import store_of
from cubetally.io.zarr.store_manifest import read_manifest
from cubetally.io.zarr.verification import verify_files, verify_store
from cubetally.pipeline import ownership
from cubetally.pipeline.cache import packs
from cubetally.pipeline.cache.links import is_current
from cubetally.pipeline.cache.markers import checksum, read_marker
from cubetally.pipeline.catalog import Catalog, CataloguedFile, read_catalog
from cubetally.pipeline.combined_store import inputs_key, manifest_of
from cubetally.pipeline.paths import OutputPaths, names_in
from cubetally.system import checksummed, serialization
from cubetally.system.isolation import Crash, isolated_in_parallel
from cubetally.tables import shards
from cubetally.tables.stored import shard_folder

RELEASE_1 = re.compile(rb"cubetally [a-z]+ 1|\x93")  # how its files start, which no run uses now


class Verdict(NamedTuple):
    """How many things of each kind were checked, and a line for each problem."""

    checked: dict[str, int]
    problems: list[str]


def verify_output(output: str, cores: int) -> Verdict:
    """Checks an output folder, and writes nothing."""
    paths, catalog = OutputPaths(output), read_catalog(output)
    used = [file for files in catalog.datasets.values() for file in files if not file.skipped]
    converted = [file for file in used if file.store]
    provenance, problems = _provenance(paths)
    problems += _table_problems(paths, catalog, provenance)
    problems += _cache_problems(paths)
    problems += _input_problems(catalog, provenance)
    problems += _store_problems(converted, cores)
    problems += _combined_problems(paths, catalog)
    checked = {
        "store": len(converted) + len(catalog.combined),
        "unconverted input": len(used) - len(converted),
        "table": sum(bool(table["files"]) for table in provenance.get("tables", {}).values()),
    }
    return Verdict(checked, problems)


def _provenance(paths: OutputPaths) -> tuple[dict[str, Any], list[str]]:
    """The run's provenance, or an empty one and the problem with it. The `zarr` target alone writes none."""

    recorded = read_marker(paths.record).get("files", {}).get(paths.relative(paths.provenance))
    found = checksum(paths.provenance)
    if found is None:
        is_due = recorded or paths.tables.exists()
        return {}, [f"{paths.provenance}: missing: without it the tables cannot be checked"] if is_due else []
    if found != recorded:
        return {}, [f"{paths.provenance}: altered: it is not what the last run wrote, so the tables cannot be checked"]
    return json.loads(paths.provenance.read_bytes()), []


def _table_problems(paths: OutputPaths, catalog: Catalog, provenance: dict[str, Any]) -> Iterator[str]:

    for table in provenance.get("tables", {}).values():
        for path, recorded in table["files"].items():
            if (found := checksum(paths.output / path)) is None:
                yield f"{paths.output / path}: missing: the whole table"
            elif found != recorded:
                yield f"{paths.output / path}: altered: its checksum is not that in {paths.provenance.name}"
    for name in provenance.get("tables", {}):
        for shard in read_marker(paths.table_marker(name)).get("shards", ()):
            if not (path := shard_folder(paths.stored_table(name)) / shard).exists():
                yield f"{path}: missing: a part of the table '{name}'"
    for dataset, inputs in provenance.get("inputs", {}).items():
        tallied = {(file["file"], file["fingerprint"]) for file in inputs}
        if tallied != {(file.path, file.fingerprint) for file in catalog.datasets.get(dataset, ())}:
            yield f"{paths.tables}: stale: the files of '{dataset}' have changed since, and were only converted"


def _cache_problems(paths: OutputPaths) -> Iterator[str]:
    """The damage to the figures, the report, files.csv and all under .cubetally."""

    public = [paths.file_list, paths.report, *sorted(paths.figures.glob("[!.]*"))]
    for path in (*(path for path in public if ownership.is_altered(paths, path)), *_damaged_files(paths)):
        yield f"{path}: altered: its checksum is not the recorded one"


def _input_problems(catalog: Catalog, provenance: dict[str, Any]) -> Iterator[str]:
    """The changes to inputs that have no converted store, found by their fingerprints."""

    inputs = [
        (file.path, file.fingerprint, catalog.config["datasets"][dataset]["fingerprint"])
        for dataset, files in catalog.datasets.items()
        for file in files
        if not file.store and not file.skipped
    ]
    inputs += [(path, recorded, "chunks") for path, recorded in provenance.get("attachments", {}).items()]
    for path, recorded, mode in inputs:
        if not store_of(path).find(absolute(path, catalog.working_directory)):
            yield f"{path}: missing: this input is gone"
        elif not is_current(recorded, path, mode, catalog.working_directory):
            yield f"{path}: stale: its sizes, times, ETags or link have changed since it was read"


def _combined_problems(paths: OutputPaths, catalog: Catalog) -> Iterator[str]:
    """The damage to the combined stores, and those that are not of the files that the last run listed."""

    for name in catalog.combined:
        store = paths.combined_store(name)
        yield from (f"{store}: {problem}" for problem in verify_files(store)[1])
        listed = inputs_key((file.path, file.origin) for file in catalog.datasets[name] if not file.skipped)
        if (manifest := manifest_of(store)) and not manifest.origin.startswith(listed):
            yield f"{store}: stale: it is not made of the files that the last finished run listed"


def _store_problems(files: list[CataloguedFile], cores: int) -> list[str]:
    """How stores differ from their sources. Child processes compare them, as a damaged source may crash a library."""

    processes = max(min(cores, len(files)), 1)
    items = [serialization.dumps([str(file.store), file.source, file.origin]) for file in files]
    results = isolated_in_parallel(__name__, serialization.dumps(cores // processes), items, processes)
    return [
        f"{file.store} (from {file.path}): {problem}"
        for file, result in zip(files, results, strict=True)
        for problem in ([f"stale: {result.cause}"] if isinstance(result, Crash) else result)
    ]


def start(threads: int) -> Callable[[list[str]], list[str]]:
    """The child's side of `_store_problems`."""

    def verify(item: list[str]) -> list[str]:
        store, source, origin = item
        if problems := verify_store(store, source, threads):
            return problems
        manifest = read_manifest(store)
        is_listed = manifest is not None and manifest.origin == origin
        return [] if is_listed else ["stale: a run that did not finish converted it anew, after the tables were made"]

    return verify


def _damaged_files(paths: OutputPaths) -> Iterator[Path]:
    """The manifests, headers, partials, tables, shards and markers that are not as they were written."""
    tables = sorted(paths.results.glob("[!.]*.table"))
    for path in filter(_has_checksum, [*_files_in(paths.jobs, paths.headers), *tables]):
        if checksummed.is_damaged(path):
            yield path
    for path in filter(_has_checksum, _files_in(paths.packs)):
        if not packs.is_whole(path):
            yield path
    yield from (path for path in _files_in(*map(shard_folder, tables)) if not shards.is_whole(path))
    markers = [*_files_in(paths.markers, paths.failures, paths.written), *sorted(paths.results.glob("[!.]*.json"))]
    yield from (path for path in markers if path.stat().st_size and not read_marker(path))


def _files_in(*folders: Path) -> list[Path]:
    return [folder / name for folder in folders for name in names_in(folder)]


def _has_checksum(path: Path) -> bool:
    with path.open("rb") as file:
        return not RELEASE_1.match(file.read(checksummed.MARK_BYTES))

"""Check that an output folder still says what its inputs hold.

Rereads every converted store and its source, compares the inputs that are read in place with their fingerprints,
and the combined stores, tables, figures and cache with their checksums. Prints a line for each part that is

  missing   gone from the output, or a source that is gone
  altered   changed in the output since it was written
  stale     changed in a source since the last run

and then ends with status 1. Writes nothing.
"""

import argparse
import json
import os
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any

from cubetally.errors import counted, listing
from cubetally.pipeline.paths import OutputPaths

if TYPE_CHECKING:
    from cubetally.pipeline.catalog import Catalog, CataloguedFile

MOST_CORES = 8  # by default: this may be a login node
REMEDY = "Run the workflow again to bring it up to date. First delete any altered store, or file under .cubetally."


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("output", nargs="?", default="results", help="a config's `output` (default: %(default)s)")
    cores = min(os.cpu_count() or 1, MOST_CORES)
    parser.add_argument("-c", "--cores", type=int, default=cores, metavar="N", help="(default: %(default)s)")


def run(arguments: argparse.Namespace) -> int:
    from cubetally.pipeline.catalog import read_catalog

    paths, catalog = OutputPaths(arguments.output), read_catalog(arguments.output)
    used = [file for files in catalog.datasets.values() for file in files if not file.skipped]
    converted = [file for file in used if file.store]
    provenance, problems = _provenance(paths)
    problems += _table_problems(paths, catalog, provenance)
    problems += _cache_problems(paths)
    problems += _input_problems(catalog, provenance)
    problems += _store_problems(converted, max(arguments.cores, 1))
    problems += _combined_problems(paths, catalog)
    for problem in problems:
        print(problem)
    tables = sum(bool(table["files"]) for table in provenance.get("tables", {}).values())
    amounts = {
        "store": len(converted) + len(catalog.combined),
        "unconverted input": len(used) - len(converted),
        "table": tables,
    }
    checked = f"Checked {listing(counted(count, what) for what, count in amounts.items() if count)}"
    print(f"{checked}: {counted(len(problems), 'problem')}. {REMEDY}" if problems else f"{checked}: all is well.")
    return 1 if problems else 0


def _provenance(paths: OutputPaths) -> tuple[dict[str, Any], list[str]]:
    """The run's provenance, or an empty one and the problem with it. The `zarr` target alone writes none."""
    from cubetally.pipeline.cache.markers import checksum, read_marker

    recorded = read_marker(paths.record).get("files", {}).get(paths.relative(paths.provenance))
    found = checksum(paths.provenance)
    if found is None:
        is_due = recorded or paths.tables.exists()
        return {}, [f"{paths.provenance}: missing: without it the tables cannot be checked"] if is_due else []
    if found != recorded:
        return {}, [f"{paths.provenance}: altered: it is not what the last run wrote, so the tables cannot be checked"]
    return json.loads(paths.provenance.read_bytes()), []


def _table_problems(paths: OutputPaths, catalog: "Catalog", provenance: dict[str, Any]) -> Iterator[str]:
    from cubetally.pipeline.cache.markers import checksum, read_marker
    from cubetally.tables.shards import is_whole
    from cubetally.tables.stored import shard_folder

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
            elif not is_whole(path):
                yield f"{path}: altered: this part of the table '{name}' fails its checksums. Delete it"
    for dataset, inputs in provenance.get("inputs", {}).items():
        tallied = {(file["file"], file["fingerprint"]) for file in inputs}
        if tallied != {(file.path, file.fingerprint) for file in catalog.datasets.get(dataset, ())}:
            yield f"{paths.tables}: stale: the files of '{dataset}' have changed since, and were only converted"


def _cache_problems(paths: OutputPaths) -> Iterator[str]:
    """The damage to the figures, the report, files.csv and all under .cubetally."""
    from cubetally.pipeline import ownership
    from cubetally.pipeline.finished.verification import damaged_files

    public = [paths.file_list, paths.report, *sorted(paths.figures.glob("[!.]*"))]
    for path in (*(path for path in public if ownership.is_altered(paths, path)), *damaged_files(paths)):
        yield f"{path}: altered: its checksum is not the recorded one"


def _input_problems(catalog: "Catalog", provenance: dict[str, Any]) -> Iterator[str]:
    """The changes to inputs that have no converted store, found by their fingerprints."""
    from cubetally.config.urls import absolute
    from cubetally.io.bytestores.registry import store_of
    from cubetally.pipeline.cache.links import is_current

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


def _combined_problems(paths: OutputPaths, catalog: "Catalog") -> Iterator[str]:
    """The damage to the combined stores, and those that are not of the files that the last run listed."""
    from cubetally.io.verification import verify_files
    from cubetally.pipeline.combined_store import inputs_key, manifest_of

    for name in catalog.combined:
        store = paths.combined_store(name)
        yield from (f"{store}: {problem}" for problem in verify_files(store)[1])
        listed = inputs_key((file.path, file.origin) for file in catalog.datasets[name] if not file.skipped)
        if (manifest := manifest_of(store)) and not manifest.origin.startswith(listed):
            yield f"{store}: stale: it is not made of the files that the last finished run listed"


def _store_problems(files: list["CataloguedFile"], cores: int) -> list[str]:
    """How stores differ from their sources. Child processes compare them, as a damaged source may crash a library."""
    from cubetally.system import serialization
    from cubetally.system.isolation import Crash, isolated_in_parallel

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
    from cubetally.io.store_manifest import read_manifest
    from cubetally.io.verification import verify_store

    def verify(item: list[str]) -> list[str]:
        store, source, origin = item
        if problems := verify_store(store, source, threads):
            return problems
        manifest = read_manifest(store)
        is_listed = manifest is not None and manifest.origin == origin
        return [] if is_listed else ["stale: a run that did not finish converted it anew, after the tables were made"]

    return verify

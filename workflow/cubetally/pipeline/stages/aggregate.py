"""The stage `aggregate`: merges a table's partials, in the order of the sorted files, and writes the table."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING

from cubetally.config.specs import DatasetSpec
from cubetally.engine.aggregate.aggregation import aggregate
from cubetally.errors import BadFile, UserError, listing
from cubetally.io.source import Shape
from cubetally.pipeline import ownership
from cubetally.pipeline.cache.keys import partial_key, table_key
from cubetally.pipeline.cache.manifests import AggregateParams
from cubetally.pipeline.cache.markers import checksums, load_failures, table_keys, write_marker
from cubetally.pipeline.cache.packs import load_reduction
from cubetally.pipeline.stages.main import RunningJob
from cubetally.system import serialization
from cubetally.system.atomic import remove
from cubetally.tables.cube import Cube
from cubetally.tables.shards import DamagedShard, pieces_of, read_index, remove_others, write_shard
from cubetally.tables.stored import load_table, save_table, shard_folder
from cubetally.tables.table import Table
from cubetally.tables.writing import SUFFIXES, write_table

if TYPE_CHECKING:
    from cubetally.dataset.archive import ArchiveFile
    from cubetally.engine.cubes.regions import KeepRegions, KeptRegion, Region


def run(running: RunningJob) -> str:
    """Writes the table and its marker, and returns a line for the log."""
    params: AggregateParams = running.params()
    paths, spec = running.paths, params.table
    needed = table_keys(paths, params.needs)
    keys: list[str] = []
    folder = shard_folder(paths.stored_table(spec.name))
    shards = [partial_key(key, needed) for key in params.shards]
    table: Table | Cube
    if params.scope is None or params.summary is None:

        def keep(regions: Iterable[tuple[Shape, "Region"]]) -> Iterator["KeptRegion"]:
            shards.append(table_key(params.definition, needed, ()))
            return _through_shard(folder / shards[0], regions)

        table, warnings = _over_table(running, params, keep)
    else:
        failed = load_failures(paths, params.scope)
        partials = [partial for partial in params.partials if failed.keys().isdisjoint(partial.files)]
        if params.partials and not partials:
            raise UserError(f"tables.{spec.name}: all of its files are bad: {listing(sorted(set(failed.values())))}.")
        keys = [partial_key(partial.key, needed) for partial in partials]
        if params.cube:
            from cubetally.engine.cubes.regions import assemble

            kept = map(_kept_regions, (folder / name for name in shards), params.cube.shards())
            table, warnings = assemble(spec, params.cube, chain.from_iterable(kept))
        else:
            reductions = [
                load_reduction(paths.pack(partial.pack), key) for partial, key in zip(partials, keys, strict=True)
            ]
            table, warnings = aggregate(spec, reductions, params.summary, running.job.memory_mb)
        if params.described_by and params.described_by[0].key not in failed:
            from cubetally.engine.aggregate.grid_metadata import read_grid_metadata

            file, reading = params.described_by
            try:
                found = read_grid_metadata(spec, str(paths.output / file.store) if file.store else file.path, reading)
            except BadFile:  # a damaged store is mended only by a job that reduces it
                found = read_grid_metadata(spec, file.path, reading)
            table = replace(table, grid_metadata=found)

    remove(paths.table_marker(spec.name))  # it must never describe other files than those that are there
    save_table(table, paths.stored_table(spec.name))
    write_table(table, paths.tables, spec.formats, lambda path: ownership.discard(paths, path))
    write_marker(
        paths.table_marker(spec.name),
        key=table_key(params.definition, needed, keys),
        job=running.name,
        rows=len(table),
        shards=shards if isinstance(table, Cube) else [],
        files=checksums(paths, [paths.tables / f"{spec.name}{SUFFIXES[name]}" for name in spec.formats]),
        warnings=warnings,
    )
    remove_others(folder, shards)
    return f"wrote {len(table):,} rows from {f'{len(shards):,} shards' if shards else f'{len(keys):,} partials'}"


def _over_table(running: RunningJob, params: AggregateParams, keep: "KeepRegions") -> tuple[Table | Cube, list[str]]:
    """A table whose source is another table, and its warnings."""
    from cubetally.engine.compute import compute_over_table

    def stored(name: str) -> Table | Cube:
        return load_table(running.paths.stored_table(name))

    def with_headers(name: str) -> list["ArchiveFile"]:
        from cubetally.dataset.scanning import scan_listed, skip_or_stop

        files, reading = params.datasets[name]
        good, bad = scan_listed([(file.path, file.labels) for file in files], reading, running.threads)
        skip_or_stop(DatasetSpec(name), good, bad)
        return good

    return compute_over_table(
        params.table,
        stored(params.table.source),
        running.job.memory_mb,
        running.threads,
        keep=keep,
        load_table=stored,
        groupings=params.groupings,
        datasets=with_headers,
    )


def _through_shard(path: Path, regions: Iterable[tuple[Shape, "Region"]]) -> Iterator["KeptRegion"]:
    """Writes regions into a shard as they come, and gives them as they lie there."""
    indexes: list[Shape] = []

    def noting() -> Iterator["Region"]:
        for index, region in regions:
            indexes.append(index)
            yield region

    write_shard(path, noting())
    return _kept_regions(path, indexes)


def _kept_regions(path: Path, indexes: Sequence[Shape]) -> Iterator["KeptRegion"]:
    """The regions in a shard, which have these indexes."""
    if (index := read_index(path)) is None:
        raise DamagedShard(path)
    for at, (entries, notes) in zip(indexes, index, strict=True):
        yield at, pieces_of(path, entries), serialization.loads(notes)

"""The stage `aggregate`: merges a table's partials, in the order of the sorted files, and writes the table."""

from cubetally.engine.aggregation import aggregate
from cubetally.errors import UserError, listing
from cubetally.pipeline import ownership
from cubetally.pipeline.cache.keys import partial_key, table_key
from cubetally.pipeline.cache.manifests import AggregateParams
from cubetally.pipeline.cache.markers import checksums, load_failures, table_keys, write_marker
from cubetally.pipeline.cache.packs import load_reduction
from cubetally.pipeline.stages.main import RunningJob
from cubetally.system.atomic import remove
from cubetally.tables.stored import load_table, save_table
from cubetally.tables.writing import SUFFIXES, write_table


def run(running: RunningJob) -> str:
    """Writes the table and its marker, and returns a line for the log."""
    params: AggregateParams = running.params()
    paths, spec = running.paths, params.table
    needed = table_keys(paths, params.needs)
    keys: list[str] = []
    if params.scope is None:
        from cubetally.engine.compute import compute_over_table

        source = load_table(paths.stored_table(spec.source))
        table, warnings = compute_over_table(spec, source, running.job.memory_mb, running.threads)
    else:
        failed = load_failures(paths, params.scope)
        partials = [partial for partial in params.partials if failed.keys().isdisjoint(partial.files)]
        if params.partials and not partials:
            raise UserError(f"tables.{spec.name}: all of its files are bad: {listing(sorted(set(failed.values())))}.")
        keys = [partial_key(partial.key, needed) for partial in partials]
        reductions = [
            load_reduction(paths.pack(partial.pack), key) for partial, key in zip(partials, keys, strict=True)
        ]
        table, warnings = aggregate(
            spec, reductions, running.job.memory_mb, params.cells_per_row, params.units, steps=params.steps
        )

    remove(paths.table_marker(spec.name))  # it must never describe other files than those that are there
    save_table(table, paths.stored_table(spec.name))
    write_table(table, paths.tables, spec.formats, lambda path: ownership.discard(paths, path))
    write_marker(
        paths.table_marker(spec.name),
        key=table_key(params.definition, needed, keys),
        job=running.name,
        rows=len(table),
        files=checksums(paths, [paths.tables / f"{spec.name}{SUFFIXES[name]}" for name in spec.formats]),
        warnings=warnings,
    )
    return f"wrote {len(table):,} rows from {len(keys):,} partials"

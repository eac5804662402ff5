"""Merges a table's partials, in the order of the sorted files, and writes the table."""

from cubetally.engine.aggregation import aggregate
from cubetally.errors import UserError, listing
from cubetally.pipeline.cache.failures import load_failures
from cubetally.pipeline.cache.keys import part_key, table_key
from cubetally.pipeline.cache.markers import checksums, table_keys, write_marker
from cubetally.pipeline.cache.orders import AggregateOrder
from cubetally.pipeline.cache.parts import load_part
from cubetally.pipeline.stages.running import Running
from cubetally.system.atomic import remove
from cubetally.tables.stored import load_table, save_table
from cubetally.tables.writing import SUFFIXES, write_table


def run(running: Running) -> str:
    order: AggregateOrder = running.order()
    paths, spec = running.paths, order.table
    needed = table_keys(paths, order.needs)
    keys: list[str] = []
    if order.scope is None:
        from cubetally.engine.compute import compute_over_table

        source = load_table(paths.stored_table(spec.source))
        table, warnings = compute_over_table(spec, source, running.job.memory_mb, running.threads)
    else:
        failed = load_failures(paths, order.scope)
        parts = [part for part in order.parts if failed.keys().isdisjoint(part.files)]
        if order.parts and not parts:
            raise UserError(f"tables.{spec.name}: all of its files are bad: {listing(sorted(set(failed.values())))}.")
        keys = [part_key(part.key, needed) for part in parts]
        reductions = [load_part(paths.pack(part.pack), key) for part, key in zip(parts, keys, strict=True)]
        table, warnings = aggregate(spec, reductions, running.job.memory_mb, order.cells_per_row, order.units)

    remove(paths.table_marker(spec.name))  # it must never describe other files than those that are there
    save_table(table, paths.stored_table(spec.name))
    write_table(table, paths.tables, spec.formats)
    write_marker(
        paths.table_marker(spec.name),
        key=table_key(order.definition, needed, keys),
        job=running.name,
        rows=len(table),
        files=checksums(paths, [paths.tables / f"{spec.name}{SUFFIXES[name]}" for name in spec.formats]),
        warnings=warnings,
    )
    return f"wrote {len(table):,} rows from {len(keys):,} partials"

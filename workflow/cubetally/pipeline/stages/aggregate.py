"""Merges a table's partials, in the order of the sorted files, and writes the table."""

from collections.abc import Iterator, Sequence

from cubetally.config.specs import Shapes, Subsets, TableSpec
from cubetally.engine.finalize import finalize_table
from cubetally.engine.reduction import Reduction, reduce_queries
from cubetally.errors import UserError, listing
from cubetally.pipeline.cache.failures import load_failures
from cubetally.pipeline.cache.keys import part_key, table_key
from cubetally.pipeline.cache.markers import checksums, table_keys, write_marker
from cubetally.pipeline.cache.orders import AggregateOrder
from cubetally.pipeline.cache.parts import load_part
from cubetally.pipeline.stages.running import Running
from cubetally.query.binding import bind
from cubetally.query.tasks import no_rows_for, unforeseen
from cubetally.system.atomic import remove
from cubetally.tables.stored import load_table, save_table
from cubetally.tables.table import Table
from cubetally.tables.writing import SUFFIXES, write_table


def run(running: Running) -> str:
    order: AggregateOrder = running.order()
    paths, spec = running.paths, order.table
    needed = table_keys(paths, order.needs)
    keys: list[str] = []
    foreseen: tuple[str, ...] = ()  # the plan has those of a table over files
    if order.scope is None:
        table, reductions, foreseen = _over_table(order, running)
    else:
        failed = load_failures(paths, order.scope)
        parts = [part for part in order.parts if failed.keys().isdisjoint(part.files)]
        if order.parts and not parts:
            raise UserError(f"tables.{spec.name}: all of its files are bad: {listing(sorted(set(failed.values())))}.")
        keys = [part_key(part.key, needed) for part in parts]
        reductions = [load_part(paths.pack(part.pack), key) for part, key in zip(parts, keys, strict=True)]
        pieces = [piece for reduction in reductions for piece in reduction.pieces]
        table = finalize_table(spec, pieces, running.job.memory_mb, order.cells_per_row, order.units)

    _require_cells(spec, reductions)
    remove(paths.table_marker(spec.name))  # it must never describe other files than those that are there
    save_table(table, paths.stored_table(spec.name))
    write_table(table, paths.tables, spec.formats)
    write_marker(
        paths.table_marker(spec.name),
        key=table_key(order.definition, needed, keys),
        job=running.name,
        rows=len(table),
        files=checksums(paths, [paths.tables / f"{spec.name}{SUFFIXES[name]}" for name in spec.formats]),
        warnings=[*foreseen, *unforeseen(_warnings(spec, table, reductions), foreseen)],
    )
    return f"wrote {len(table):,} rows from {len(reductions):,} partials"


def _over_table(order: AggregateOrder, running: Running) -> tuple[Table, list[Reduction], tuple[str, ...]]:
    from cubetally.query.planning import plan_over_table
    from cubetally.tables.as_dataset import as_dataset

    spec, memory_mb = order.table, running.job.memory_mb
    source = load_table(running.paths.stored_table(spec.source))
    ds = as_dataset(source)
    found = plan_over_table(spec, ds)
    queries = [query for work in found.tasks for query in bind(ds, spec, work, over_table=True)]
    (reduction,) = reduce_queries([queries], memory_mb, running.threads)
    cells_per_row = max(found.cells / max(found.rows, 1), 1.0)
    table = finalize_table(spec, reduction.pieces, memory_mb, cells_per_row, found.units, source)
    return table, [reduction], found.warnings


def _require_cells(spec: TableSpec, reductions: Sequence[Reduction]) -> None:
    """Headers do not tell whether a selection by an attachment or a data variable matches anything."""
    is_empty = bool(reductions) and not any(reduction.pieces for reduction in reductions)
    if is_empty and spec.select and not spec.where and not spec.groupings:
        raise UserError(
            f"tables.{spec.name}.select matches nothing. To see what it could match, make a table with "
            f"`by: [{', '.join(spec.select)}]`."
        )


def _warnings(spec: TableSpec, table: Table, reductions: Sequence[Reduction]) -> list[str]:
    place = f"tables.{spec.name}"
    if not any(reduction.pieces for reduction in reductions):
        return [f"{place}: no cell is left by its `select`, `where` and `by`, so it holds no result."]
    seen = set().union(*(reduction.seen for reduction in reductions))
    valid = set().union(*(reduction.valid for reduction in reductions))
    variables = [
        f"{place}: every selected value of {listing(map(repr, sorted(seen - valid)))} is missing. If that is "
        "unexpected, look at the _FillValue, missing_value and valid range. `valid_range: ignore` turns a range off."
    ] * bool(seen - valid)
    columns = [
        f"{place}.columns.{column.name} is empty in every row. A missing operand or weight, or a division by zero, "
        "leaves a value missing."
        for column in table.columns
        if column.values.missing().all()
    ]
    return [*(variables or columns), *_absent_groups(spec, table)]


def _absent_groups(spec: TableSpec, table: Table) -> Iterator[str]:
    for name, key in zip(spec.by, table.keys, strict=False):
        grouping = spec.groupings.get(name)
        if isinstance(grouping, Subsets):
            yield from (no_rows_for(name, subset, spec.name) for subset in grouping.subsets if subset not in key.levels)
        elif isinstance(grouping, Shapes):
            from cubetally.query.groupers.shapes import load_shapes

            if absent := sorted(set(load_shapes(grouping).names) - set(key.levels.tolist())):
                yield f"tables.{spec.name} has no rows for {listing(absent)}: no selected cell lies in these regions."

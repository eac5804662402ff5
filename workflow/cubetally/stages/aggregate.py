"""Merges a table's partials, in the order of the sorted files, and writes the table."""

from collections.abc import Iterator, Sequence

from cubetally.config.specs import Shapes, Subsets, TableSpec
from cubetally.engine.finishing import finish_table
from cubetally.engine.reduction import Reduction, reduce_sweeps
from cubetally.engine.sweep import bind
from cubetally.errors import UserError, listing
from cubetally.ledger.failures import load_failures
from cubetally.ledger.keys import part_key, table_key
from cubetally.ledger.orders import AggregateOrder
from cubetally.ledger.parts import load_part
from cubetally.ledger.receipts import checksums, table_keys, write_receipt
from cubetally.stages.running import Running
from cubetally.storage.atomic import remove
from cubetally.survey.work import no_rows_for, unforeseen
from cubetally.tables.stored import load_table, save_table
from cubetally.tables.table import Table
from cubetally.tables.writing import SUFFIXES, write_table


def run(running: Running) -> str:
    order: AggregateOrder = running.order()
    places, spec = running.places, order.table
    needed = table_keys(places, order.needs)
    keys: list[str] = []
    foreseen: tuple[str, ...] = ()  # the plan has those of a table over files
    if order.scope is None:
        table, reductions, foreseen = _over_table(order, running)
    else:
        failed = load_failures(places, order.scope)
        parts = [part for part in order.parts if failed.keys().isdisjoint(part.files)]
        if order.parts and not parts:
            raise UserError(f"tables.{spec.name}: all of its files are bad: {listing(sorted(set(failed.values())))}.")
        keys = [part_key(part.key, needed) for part in parts]
        reductions = [load_part(places.pack(part.pack), key) for part, key in zip(parts, keys, strict=True)]
        pieces = [piece for reduction in reductions for piece in reduction.pieces]
        table = finish_table(spec, pieces, running.job.memory_mb, order.cells_per_row, order.units)

    _require_cells(spec, reductions)
    remove(places.table_receipt(spec.name))  # it must never describe other files than those that are there
    save_table(table, places.stored_table(spec.name))
    write_table(table, places.tables, spec.formats)
    write_receipt(
        places.table_receipt(spec.name),
        key=table_key(order.definition, needed, keys),
        job=running.name,
        rows=len(table),
        files=checksums(places, [places.tables / f"{spec.name}{SUFFIXES[name]}" for name in spec.formats]),
        warnings=[*foreseen, *unforeseen(_warnings(spec, table, reductions), foreseen)],
    )
    return f"wrote {len(table):,} rows from {len(reductions):,} partials"


def _over_table(order: AggregateOrder, running: Running) -> tuple[Table, list[Reduction], tuple[str, ...]]:
    from cubetally.survey.assignment import assign_rows
    from cubetally.tables.as_cube import as_cube

    spec, memory_mb = order.table, running.job.memory_mb
    source = load_table(running.places.stored_table(spec.source))
    cube = as_cube(source)
    found = assign_rows(spec, cube)
    sweeps = [sweep for work in found.work for sweep in bind(cube, spec, work, over_table=True)]
    (reduction,) = reduce_sweeps([sweeps], memory_mb, running.threads)
    cells_per_row = max(found.cells / max(found.rows, 1), 1.0)
    table = finish_table(spec, reduction.pieces, memory_mb, cells_per_row, found.units, source)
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
            from cubetally.cf.shapes import load_shapes

            if absent := sorted(set(load_shapes(grouping).names) - set(key.levels.tolist())):
                yield f"tables.{spec.name} has no rows for {listing(absent)}: no selected cell lies in these regions."

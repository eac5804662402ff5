"""Combines the reductions of a table's files into the table, and says what is doubtful about the result."""

from collections.abc import Sequence

from cubetally.cf.doubts import warn_or_stop
from cubetally.config.specs import TableSpec
from cubetally.engine.aggregate.finalize import finalize_table
from cubetally.engine.reduce.reduction import Reduction
from cubetally.errors import UserError, listing
from cubetally.query.groupers.registry import groupers_of
from cubetally.query.tasks import PlanSummary
from cubetally.tables.table import Table


def aggregate(
    spec: TableSpec, reductions: Sequence[Reduction], summary: PlanSummary, memory_mb: int, source: Table | None = None
) -> tuple[Table, list[str]]:
    """The table and its warnings. `reductions` are in the order of the files; `source` is the table that it is over."""
    partials = [partial for reduction in reductions for partial in reduction.pieces]
    table = finalize_table(spec, partials, summary, memory_mb, source, is_whole=True)
    blank = [column for column in table.columns if column.values.missing().all()]
    empty = [column.name for column in blank if not column.interval_of]
    warnings = checked(spec, table, reductions, bool(partials), empty)
    if spec.interval and partials and any(column.interval_of not in (None, *empty) for column in blank):
        warnings.append(
            f"tables.{spec.name}.interval is empty: no row has several values of '{spec.interval.over}' to resample."
        )
    return table, warnings


def checked(
    spec: TableSpec, table: Table, reductions: Sequence[Reduction], has_rows: bool, empty: Sequence[str]
) -> list[str]:
    """The warnings for a finished table, whose `empty` columns have no value. Raises UserError for what stops it."""
    if reductions and not has_rows:
        _require_cells(spec)
    doubts = warn_or_stop(doubt for reduction in reductions for doubt in reduction.doubts)
    if not has_rows:
        nothing = f"tables.{spec.name}: no cell is left by its `select`, `where` and `by`, so it holds no result."
        return [*doubts, nothing]
    return [*doubts, *_warnings(spec, table, reductions, empty)]


def _require_cells(spec: TableSpec) -> None:
    """Headers do not tell whether a selection by an attachment or a data variable matches anything."""
    if spec.select and not spec.where and not spec.groupings:
        raise UserError(
            f"tables.{spec.name}.select matches nothing. To see what it could match, make a table with "
            f"`by: [{', '.join(spec.select)}]`."
        )


def _warnings(spec: TableSpec, table: Table, reductions: Sequence[Reduction], empty: Sequence[str]) -> list[str]:
    place = f"tables.{spec.name}"
    seen = set().union(*(reduction.seen for reduction in reductions))
    valid = set().union(*(reduction.valid for reduction in reductions))
    variables = []
    if all_missing := sorted(seen - valid):
        variables.append(
            f"{place}: every selected value of {listing(map(repr, all_missing))} is missing. If that is unexpected, "
            "look at the _FillValue, missing_value and valid range. `valid_range: ignore` turns a range off."
        )
    columns = [
        f"{place}.columns.{name} is empty in every row. A missing operand or weight, or a division by zero, "
        "leaves a value missing."
        for name in empty
    ]
    absent = [warning for grouper in groupers_of(spec).values() for warning in grouper.absent_groups(table)]
    return [*(variables or columns), *absent]

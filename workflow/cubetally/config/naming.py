"""The names that a table reads and writes."""

from collections import Counter
from itertools import chain

from cubetally.config.specs import (
    EACH_VARIABLE,
    Bins,
    Grouping,
    Points,
    Regridding,
    Settings,
    Shapes,
    Subsets,
    TableAttachment,
    TableSpec,
)
from cubetally.expressions.tree import names

FILE_KEY = "file"
AXES = ("time", "lat", "lon")  # these also find coordinates that have other names
SHARE = "`share"  # the weight of a table that has no other than its cells' shares; no config can hold this name
MEASURES = ("area", "time", SHARE)  # weights that are not variables
GRID_COLUMNS = ("lat", "lon")  # what a `grid` in `by` gives
TIME_PARTS = ("year", "season_year", "season", "month", "day", "dayofyear", "date", "hour")
PERIODS = ("hourly", "daily", "monthly", "seasonal", "yearly")  # parts that are times: the start of the period


def split_part(name: str) -> tuple[str, str | None]:
    """Splits "start.month" into ("start", "month"). A name that ends in no part of a time gives (name, None)."""
    base, _, part = name.rpartition(".")
    return (base, part) if base and part in (*TIME_PARTS, *PERIODS) else (name, None)


def key_columns(table: TableSpec) -> tuple[str, ...]:
    """The column name for each of `by`. A `grid` has the GRID_COLUMNS instead."""
    parts = [(key, None) if key in table.groupings else split_part(key) for key in table.by]
    wanted = [base if part is None or part in PERIODS else part for base, part in parts]
    uses = Counter(wanted)
    return tuple(
        name if part is None or uses[name] == 1 else f"{base}_{part}"
        for name, (base, part) in zip(wanted, parts, strict=True)
    )


def bound_names(column: str) -> tuple[str, str]:
    """The columns that an `interval` adds to this one."""
    return f"{column}_low", f"{column}_high"


def value_columns(table: TableSpec) -> tuple[str, ...]:
    """The names of the columns that are not keys."""
    return tuple(
        name
        for column in table.columns
        for name in (column.name, *(bound_names(column.name) if table.interval else ()))
    )


def output_columns(table: TableSpec) -> tuple[str, ...]:
    """The header of the written table."""
    variable = (EACH_VARIABLE,) if table.per_variable else ()
    keys = [
        GRID_COLUMNS if isinstance(table.groupings.get(key), Regridding) else (name,)
        for key, name in zip(table.by, key_columns(table), strict=True)
    ]
    return (*chain(*keys), *variable, *value_columns(table))


def grouping_inputs(grouping: Grouping) -> tuple[str, ...]:
    """The variables, coordinates or labels that a grouping reads."""
    if isinstance(grouping, Subsets):
        return tuple(dict.fromkeys(name for selection in grouping.subsets.values() for name in selection))
    return (grouping.of,) if isinstance(grouping, Bins) else ("lat", "lon")


def has_shares(grouping: Grouping) -> bool:
    """Whether the grouping is a matrix with the shares of a grid's cells."""
    return isinstance(grouping, Points) or has_fractions(grouping)


def regrids(table: TableSpec) -> bool:
    """Whether the table is keyed on a `grid`."""
    return any(isinstance(grouping, Regridding) for grouping in table.groupings.values())


def has_fractions(grouping: Grouping) -> bool:
    """Whether a cell may count in part. The nearest cell to a point counts whole, and so needs no weight."""
    if isinstance(grouping, Shapes):
        return grouping.cells == "fraction"
    return grouping.method == "bilinear" if isinstance(grouping, Points) else isinstance(grouping, Regridding)


def mentions(table: TableSpec) -> list[tuple[str, str]]:
    """Each name that the table looks up in its source, after the key of the table that it stands under."""
    inputs = {name: names(node) for name, node in table.define.items()}
    return [(key, each) for key, name in _as_written(table) for each in inputs.get(name, (name,))]


def _as_written(table: TableSpec) -> list[tuple[str, str]]:
    found = [("select", name) for name in table.select]
    found += [("where", name) for name in (names(table.where) if table.where else ())]
    for key in table.by:
        found += [("by", name) for name in (grouping_inputs(table.groupings[key]) if key in table.groupings else [key])]
    if table.interval:
        found.append(("interval.over", table.interval.over))
    found += [("weights", name) for name in table.weights if name not in MEASURES]
    if table.per_variable:
        return found + [("variables", name) for name in table.variables or ()]
    return found + [(f"columns.{column.name}", name) for column in table.columns for name in names(column.tree)]


def table_names(table: TableSpec) -> tuple[str, ...]:
    """The variables, coordinates and labels that the table mentions, as typed ("time.month")."""
    return tuple(dict.fromkeys(name for _, name in mentions(table) if name != FILE_KEY))


def attachable_names(table: TableSpec) -> set[str]:
    """The names by which the table may mean an attachment."""
    return {*table.weights, *table_names(table), *(split_part(name)[0] for name in table_names(table))}


def needed_tables(settings: Settings, table: TableSpec) -> tuple[str, ...]:
    """The tables that must be finished before this one."""
    dataset, used = settings.datasets.get(table.source), attachable_names(table)
    attached = (source for name, source in ((dataset.attach if dataset else {}) | table.attach).items() if name in used)
    tables = [source.table for source in attached if isinstance(source, TableAttachment)]
    return tuple(dict.fromkeys(tables if dataset else [table.source, *tables]))

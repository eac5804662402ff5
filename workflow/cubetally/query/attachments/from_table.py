"""A column of another table, matched on that table's keys."""

from collections.abc import Mapping

import numpy as np

from cubetally.cf.dataset import Dataset, Variable, VariableMeta, in_memory
from cubetally.cf.levels import locate
from cubetally.cf.lookup import known_names, lookup
from cubetally.config.naming import TIME_PARTS, grouping_inputs
from cubetally.config.specs import Bins, Grouping, Shapes, Subsets
from cubetally.dataset.gathering import Aligned, Link, Route, by_value, gathered
from cubetally.dataset.indexing import ABSENT, RowIndex, dimension_order
from cubetally.errors import UserError, listing, unknown
from cubetally.expressions.values import Values
from cubetally.query.groupers.bins import bin_codes, bin_levels
from cubetally.query.selection import matches
from cubetally.tables.table import Key, Table

_indexes: dict[str, tuple[Table, RowIndex]] = {}  # a job attaches the same table to each of its files


def table_column(table: Table, column_name: str, ds: Dataset, groupings: Mapping[str, Grouping]) -> Aligned:
    source = f"table '{table.name}'"
    columns = {column.name: column for column in table.columns}
    if column_name not in columns:
        raise UserError(f"in {source}, {unknown('column', column_name, columns)}")
    column = columns[column_name]
    meta = VariableMeta("float" if column.values.data.dtype.kind == "f" else "integer", column.units)
    variable = in_memory(column_name, ("row",), column.values, meta, "other")
    keys = [key for key in table.keys if _tells_rows_apart(key, source)]
    if not keys and len(table):
        return gathered(variable, [], [], source)
    keys = keys or list(table.keys)
    if _indexes.get(table.name, (None,))[0] is not table:
        _indexes[table.name] = table, RowIndex([key.codes for key in keys], [len(key.levels) for key in keys])
    links = tuple(_link(key, ds, groupings.get(key.origin), source) for key in keys)
    return gathered(variable, [Route(("row",), links, _indexes[table.name][1])], dimension_order(ds), source)


def _tells_rows_apart(key: Key, source: str) -> bool:
    if key.level_units is None:
        return len(key.levels) > 0
    if len(key.levels) > 1:
        raise UserError(
            f"{source} has rows for several variables ({listing(key.levels.tolist())}), so a cell has no one match. "
            "Give it one name in `variables`, or give it `columns`."
        )
    return False


def _link(key: Key, ds: Dataset, grouping: Grouping | None, source: str) -> Link:
    if grouping is None:
        # A table over a table says `month` for what the files know as `time.month`.
        meanings = (key.origin, key.meta.axis, "time" if key.meta.kind == "time" else None)
        names = [*filter(None, meanings), *([f"time.{key.origin}"] if key.origin in TIME_PARTS else [])]
        return by_value(_required(ds, names, source), key.levels, key.meta, source, ds.path)
    variables = tuple(_required(ds, [name], source) for name in grouping_inputs(grouping))
    place = f"groupings.{key.origin}"
    if isinstance(grouping, Bins):
        (variable,) = variables
        edges = bin_levels(grouping.edges, variable.meta, place)[:-1]
        rows = np.append(locate(Values(edges), key.meta, key.levels, key.meta), ABSENT)
        return Link(variables, lambda values: rows[bin_codes(values, variable.meta, grouping.edges, place)])
    return Link(variables, lambda *values: _sole_member(key, grouping, variables, values, source))


def _sole_member(
    key: Key, grouping: Subsets | Shapes, variables: tuple[Variable, ...], values: tuple[Values, ...], source: str
) -> np.ndarray:
    if isinstance(grouping, Shapes):
        from cubetally.query.groupers.shapes import load_shapes

        regions = load_shapes(grouping)
        codes, members = regions.holds(*(found.floats() for found in values))
        members = np.vstack([members, np.zeros(members.shape[1], bool)])
        masks = (members[codes, list(regions.names).index(name)] for name in key.levels.tolist())
    else:
        found = dict(zip(grouping_inputs(grouping), zip(values, variables, strict=True), strict=True))
        masks = (_inside(grouping, name, found, f"groupings.{key.origin}.subsets") for name in key.levels.tolist())
    places = np.full((), ABSENT)
    for at, inside in enumerate(masks):
        if (inside & (places >= 0)).any():
            raise UserError(f"{source} is keyed on '{key.origin}', whose groups overlap, so a cell has no one match.")
        places = np.where(inside, at, places)
    return places


def _inside(grouping: Subsets, subset: str, found: dict[str, tuple[Values, Variable]], place: str) -> np.ndarray:
    inside = np.ones((), bool)
    for name, condition in grouping.subsets[subset].items():
        inside = inside & matches(found[name][0], found[name][1].meta, condition, f"{place}.{subset}.{name}")
    return inside


def _required(ds: Dataset, names: list[str], source: str) -> Variable:
    for name in names:
        if (variable := lookup(ds, name)) is not None:
            return variable
    raise UserError(
        f"{source} is keyed on '{names[0]}', which {ds.path} lacks: {unknown('key', names[0], known_names(ds))}"
    )

"""A column of another table, matched on that table's keys."""

from collections.abc import Mapping

import numpy as np

from cubetally.attachments.dimensions import dimension_order
from cubetally.attachments.gathering import Aligned, Link, Route, by_value, gathered
from cubetally.attachments.rows import ABSENT, RowIndex
from cubetally.cf.bins import bin_codes, bin_levels
from cubetally.cf.cube import Cube
from cubetally.cf.field import Field, Traits, held
from cubetally.cf.levels import locate
from cubetally.cf.lookup import known_names, lookup
from cubetally.cf.selection import matches
from cubetally.config.naming import TIME_PARTS, grouping_inputs
from cubetally.config.specs import Bins, Grouping, Shapes, Subsets
from cubetally.errors import UserError, listing, unknown
from cubetally.expressions.values import Values
from cubetally.tables.table import Key, Table

_indexes: dict[str, tuple[Table, RowIndex]] = {}  # a job attaches the same table to each of its files


def table_column(table: Table, column_name: str, cube: Cube, groupings: Mapping[str, Grouping]) -> Aligned:
    source = f"table '{table.name}'"
    columns = {column.name: column for column in table.columns}
    if column_name not in columns:
        raise UserError(f"in {source}, {unknown('column', column_name, columns)}")
    column = columns[column_name]
    traits = Traits("float" if column.values.data.dtype.kind == "f" else "integer", column.units)
    field = held(column_name, ("row",), column.values, traits, "other")
    keys = [key for key in table.keys if _tells_rows_apart(key, source)]
    if not keys and len(table):
        return gathered(field, [], [], source)
    keys = keys or list(table.keys)
    if _indexes.get(table.name, (None,))[0] is not table:
        _indexes[table.name] = table, RowIndex([key.codes for key in keys], [len(key.levels) for key in keys])
    links = tuple(_link(key, cube, groupings.get(key.origin), source) for key in keys)
    return gathered(field, [Route(("row",), links, _indexes[table.name][1])], dimension_order(cube), source)


def _tells_rows_apart(key: Key, source: str) -> bool:
    if key.level_units is None:
        return len(key.levels) > 0
    if len(key.levels) > 1:
        raise UserError(
            f"{source} has rows for several variables ({listing(key.levels.tolist())}), so a cell has no one match. "
            "Give it one name in `variables`, or give it `columns`."
        )
    return False


def _link(key: Key, cube: Cube, grouping: Grouping | None, source: str) -> Link:
    if grouping is None:
        # A table over a table says `month` for what the files know as `time.month`.
        meanings = (key.origin, key.traits.axis, "time" if key.traits.kind == "time" else None)
        names = [*filter(None, meanings), *([f"time.{key.origin}"] if key.origin in TIME_PARTS else [])]
        return by_value(_required(cube, names, source), key.levels, key.traits, source, cube.path)
    fields = tuple(_required(cube, [name], source) for name in grouping_inputs(grouping))
    place = f"groupings.{key.origin}"
    if isinstance(grouping, Bins):
        (field,) = fields
        edges = bin_levels(grouping.edges, field.traits, place)[:-1]
        rows = np.append(locate(Values(edges), key.traits, key.levels, key.traits), ABSENT)
        return Link(fields, lambda values: rows[bin_codes(values, field.traits, grouping.edges, place)])
    return Link(fields, lambda *values: _sole_member(key, grouping, fields, values, source))


def _sole_member(
    key: Key, grouping: Subsets | Shapes, fields: tuple[Field, ...], values: tuple[Values, ...], source: str
) -> np.ndarray:
    if isinstance(grouping, Shapes):
        from cubetally.cf.shapes import load_shapes

        regions = load_shapes(grouping)
        codes, members = regions.holds(*(found.floats() for found in values))
        members = np.vstack([members, np.zeros(members.shape[1], bool)])
        masks = (members[codes, list(regions.names).index(name)] for name in key.levels.tolist())
    else:
        found = dict(zip(grouping_inputs(grouping), zip(values, fields, strict=True), strict=True))
        masks = (_inside(grouping, name, found, f"groupings.{key.origin}.subsets") for name in key.levels.tolist())
    places = np.full((), ABSENT)
    for at, inside in enumerate(masks):
        if (inside & (places >= 0)).any():
            raise UserError(f"{source} is keyed on '{key.origin}', whose groups overlap, so a cell has no one match.")
        places = np.where(inside, at, places)
    return places


def _inside(grouping: Subsets, subset: str, found: dict[str, tuple[Values, Field]], place: str) -> np.ndarray:
    inside = np.ones((), bool)
    for name, condition in grouping.subsets[subset].items():
        inside = inside & matches(found[name][0], found[name][1].traits, condition, f"{place}.{subset}.{name}")
    return inside


def _required(cube: Cube, names: list[str], source: str) -> Field:
    for name in names:
        if (field := lookup(cube, name)) is not None:
            return field
    raise UserError(
        f"{source} is keyed on '{names[0]}', which {cube.path} lacks: {unknown('key', names[0], known_names(cube))}"
    )

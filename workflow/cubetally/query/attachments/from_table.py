"""A column of another table, matched on that table's keys."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import lru_cache

import numpy as np

from cubetally.cf.dataset import Dataset, Variable, VariableMeta, in_memory
from cubetally.cf.levels import locate
from cubetally.cf.lookup import known_names, lookup, time_part
from cubetally.config.naming import TIME_PARTS, split_part
from cubetally.config.specs import Match
from cubetally.dataset.alignment import matched_on
from cubetally.dataset.indexing import ABSENT, RowIndex, dimension_order
from cubetally.dataset.reindexing import Aligned, Indexer, LookupKey, key_by_value, reindexed
from cubetally.errors import UserError, listing, unknown
from cubetally.expressions.values import Values
from cubetally.io.source import Box
from cubetally.query.groupers.base import EncodedGroups, Grouper, ResolvedGrouper
from cubetally.tables.cube import PRESENT, Cube
from cubetally.tables.table import Key, Table

_indexes: dict[str, tuple[Table, RowIndex]] = {}  # a job attaches the same table to each of its files


def table_column(
    table: Table | Cube, column_name: str, ds: Dataset, groupers: Mapping[str, Grouper], match: Match = ()
) -> Aligned:
    """The column's value for each cell of `ds`. `groupers` are those of the keys that come from groupings."""
    source = f"table '{table.name}'"
    columns = {column.name: column for column in table.columns}
    if column_name not in columns:
        raise UserError(f"in {source}, {unknown('column', column_name, columns)}")
    named = {_key_named(table, theirs): matched_on(ds, ours) for theirs, ours in match}

    def link(key: Key) -> LookupKey:
        if key.name in named:
            return _named_key(key, named[key.name], ds, groupers.get(key.origin), source)
        return _lookup_key(key, ds, groupers.get(key.origin), source)

    if isinstance(table, Cube):
        return _cube_column(table, column_name, ds, link, source)
    column = columns[column_name]
    meta = VariableMeta("float" if column.values.data.dtype.kind == "f" else "integer", column.units)
    variable = in_memory(column_name, ("row",), column.values, meta, "other")
    keys = [key for key in table.keys if _tells_rows_apart(key, source)]
    if not keys and len(table):
        return reindexed(variable, [], [], source)
    keys = keys or list(table.keys)
    if _indexes.get(table.name, (None,))[0] is not table:
        _indexes[table.name] = table, RowIndex([key.codes for key in keys], [len(key.levels) for key in keys])
    links = tuple(map(link, keys))
    return reindexed(variable, [Indexer(("row",), links, _indexes[table.name][1])], dimension_order(ds), source)


def key_coordinates(key: Key, groupers: Mapping[str, Grouper]) -> list[str]:
    """The names of the coordinates that a table's key may be computed from."""
    if key.origin in groupers:
        return [split_part(name)[0] for name in groupers[key.origin].inputs]
    names = [split_part(key.origin)[0]]
    if key.meta.axis:
        names.append(key.meta.axis)
    if key.meta.kind == "time" or key.origin in TIME_PARTS:
        names.append("time")
    return names


def _key_named(table: Table | Cube, name: str) -> str:
    """The key column that a name in `match` means."""
    for key in table.keys:
        if name in (key.name, key.origin, split_part(key.origin)[0]):
            return key.name
    raise UserError(
        f"`match` names, in table '{table.name}', an {unknown('key', name, [key.name for key in table.keys])}"
    )


def _named_key(key: Key, own: Variable, ds: Dataset, grouper: Grouper | None, source: str) -> LookupKey:
    """A key that `match` pairs with `own`. That is put in the key's bins, or is a time that gives the key's part."""
    if grouper is not None and key.edges is not None:
        resolved = ResolvedGrouper(grouper, (own,))
        return LookupKey((own,), lambda values: _key_codes(key, resolved.factorize(values), source))
    if own.meta.kind == "time" and (part := key.meta.period or key.time_part):
        own = time_part(
            f"{own.name}.{part}", replace(own, meta=replace(own.meta, year_start=key.meta.year_start)), part
        )
    return key_by_value(own, key.levels, key.meta, source, ds.path)


@lru_cache(16)
def _cube_variable(cube: Cube, name: str) -> Variable:
    """The same variable for all the files of a job, since each would otherwise keep its own decoded chunks."""
    return cube.variable(name)


def _cube_column(cube: Cube, name: str, ds: Dataset, link: Callable[[Key], LookupKey], source: str) -> Aligned:
    """Each key finds the position along its own axis, so only the chunks in use are read."""
    keys = [key for key in cube.keys if _tells_rows_apart(key, source)]
    indexers = [Indexer((key.name,), (link(key),), None) for key in keys]
    aligned = reindexed(replace(_cube_variable(cube, name), role="other"), indexers, dimension_order(ds), source)
    if cube.is_complete:
        return aligned
    present = reindexed(_cube_variable(cube, PRESENT), indexers, dimension_order(ds), source).variable

    def matches(box: Box) -> Values:
        rows = present.read(box)
        found = 1 if aligned.matched is None else aligned.matched.read(box).data
        return Values(np.where(rows.missing(), found, rows.data).astype(np.uint8))

    return Aligned(aligned.variable, replace(present, name=name, reader=matches), aligned.why)


def _tells_rows_apart(key: Key, source: str) -> bool:
    if key.level_units is None:
        return len(key.levels) > 0
    if len(key.levels) > 1:
        raise UserError(
            f"{source} has rows for several variables ({listing(key.levels.tolist())}), so a cell has no one match. "
            "Give it one name in `variables`, or give it `columns`."
        )
    return False


def _lookup_key(key: Key, ds: Dataset, grouper: Grouper | None, source: str) -> LookupKey:
    if grouper is None:
        # A table over a table says `month` for what the files know as `time.month`.
        time = f"time.{key.meta.period}" if key.meta.period else "time"
        meanings = (key.origin, key.meta.axis, time if key.meta.kind == "time" else None)
        names = [*filter(None, meanings), *([f"time.{key.origin}"] if key.origin in TIME_PARTS else [])]
        own = _required(_with_year_start(ds, key.meta.year_start), names, source)
        return key_by_value(own, key.levels, key.meta, source, ds.path)
    ds = _with_year_start(ds, key.meta.year_start) if key.edges is not None else ds
    variables = tuple(_required(ds, [name], source) for name in grouper.inputs)
    resolved = grouper.bind(ds) or ResolvedGrouper(grouper, variables)
    return LookupKey(resolved.variables, lambda *values: _key_codes(key, resolved.factorize(*values), source))


def _with_year_start(ds: Dataset, month: int) -> Dataset:
    """The dataset with years that begin as the table's do, which may be those of another dataset."""
    changed = {
        name: replace(found, meta=replace(found.meta, year_start=month))
        for name, found in ds.variables.items()
        if found.meta.kind == "time" and found.meta.year_start != month
    }
    return replace(ds, variables={**ds.variables, **changed}) if changed else ds


def _key_codes(key: Key, groups: EncodedGroups, source: str) -> np.ndarray:
    """The key's code for each cell's group, or ABSENT."""
    if groups.meta.kind == "text":
        known = {level: code for code, level in enumerate(key.levels.tolist())}
        codes = np.array([known.get(level, ABSENT) for level in groups.levels.tolist()], np.intp)
    else:
        codes = locate(Values(groups.levels), key.meta, key.levels, key.meta)
    if (pairs := groups.memberships()) is not None:
        patterns, levels = (each[codes[pairs[1]] != ABSENT] for each in pairs)
        counts = np.bincount(patterns, minlength=groups.codes.max(initial=-1) + 1)
        if np.append(counts > 1, False)[groups.codes].any():
            raise UserError(
                f"{source} is keyed on '{key.origin}', whose groups overlap or share cells, so a cell has no one match."
            )
        found, codes = codes[levels], np.full(len(counts), ABSENT)
        codes[patterns] = found
    return np.asarray(np.append(codes, ABSENT)[groups.codes])


def _required(ds: Dataset, names: list[str], source: str) -> Variable:
    for name in names:
        if (variable := lookup(ds, name)) is not None:
            return variable
    raise UserError(
        f"{source} is keyed on '{names[0]}', which {ds.path} lacks: {unknown('key', names[0], known_names(ds))}"
    )

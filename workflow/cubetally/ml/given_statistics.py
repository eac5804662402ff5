"""Makes a table of the means and standard deviations in a DataFrame or a dict."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from cubetally.cf import stamps
from cubetally.cf.dataset import VariableMeta
from cubetally.config.naming import TIME_PARTS
from cubetally.config.specs import EACH_VARIABLE
from cubetally.dataset.archive import Archive
from cubetally.errors import UserError, listing
from cubetally.expressions.values import Values
from cubetally.tables.table import Column, Key, Table

STATISTICS = ("mean", "std")
FORMS = (
    'a DataFrame with the columns variable, mean and std, as from `cubetally.table(..., statistics=["mean", "std"])`, '
    'or a dict such as {"t": {"mean": 280, "std": 12}}'
)


def table_of(given: Any, archive: Archive) -> Table:
    """The table for `normalize`. Its keys are the columns that name a coordinate, a label or a part of the time."""
    columns = _columns(given)
    if not {EACH_VARIABLE, *STATISTICS} <= columns.keys():
        raise UserError(f"normalize: expected {FORMS}. This has the columns {listing(map(str, columns))}.")
    try:
        values = {name: np.array(columns.pop(name), np.float64) for name in STATISTICS}
    except (TypeError, ValueError):
        raise UserError("normalize: each mean and each std must be one number.") from None
    variables = _key(EACH_VARIABLE, EACH_VARIABLE, columns.pop(EACH_VARIABLE), VariableMeta("text"))
    units = getattr(given, "attrs", {}).get("variable_units", {})
    keys = [replace(variables, level_units=tuple(map(units.get, variables.levels.tolist())))]
    unused = []
    for name, cells in columns.items():
        origins = [name, f"time.{name}"] if name in TIME_PARTS else [str(name)]
        found = [(each, schema.resolve(each)) for each in origins for schema in archive.schema_groups]
        origin, resolved = next((pair for pair in found if pair[1]), (name, None))
        if resolved is None:
            unused.append(str(name))
        else:
            keys.append(_key(name, origin, cells, resolved.variable.meta))
    if len({each.shape for each in (*values.values(), *(key.codes for key in keys))}) > 1:
        raise UserError("normalize: give one mean and one std in each row, and a column for each key, such as level.")
    if len({*zip(*(key.codes.tolist() for key in keys), strict=True)}) < len(values["mean"]):
        raise UserError(
            f"normalize: several rows have the same {' and '.join(key.name for key in keys)}. "
            + (f"No coordinate or label is called {' or '.join(unused)}. " if unused else "")
            + "For a table that is keyed on a grouping or a period, run the workflow and give its name."
        )
    return Table("normalize", tuple(keys), tuple(Column(name, name, Values(each)) for name, each in values.items()))


def _columns(given: Any) -> dict[str, list[Any]]:
    """The cells of each column, with None for those that are empty."""
    if hasattr(given, "columns") and hasattr(given, "reset_index"):
        frame = given.reset_index() if any(given.index.names) else given
        return {name: frame[name].astype(object).where(frame[name].notna(), None).tolist() for name in frame.columns}
    try:
        if isinstance(given, Mapping) and EACH_VARIABLE in given:
            return {name: list(cells) for name, cells in given.items()}
        pairs = [(each["mean"], each["std"]) if isinstance(each, Mapping) else each for each in given.values()]
        means, deviations = zip(*pairs, strict=True)
    except (AttributeError, KeyError, TypeError, ValueError):
        raise UserError(f"normalize: expected {FORMS}.") from None
    return {EACH_VARIABLE: list(given), "mean": list(means), "std": list(deviations)}


def _key(name: str, origin: str, cells: list[Any], meta: VariableMeta) -> Key:
    is_given = np.array([cell is not None for cell in cells], bool)
    given = [cell for cell in cells if cell is not None]
    try:
        if meta.kind == "time":
            values = np.array([stamps.period(str(cell), meta.calendar)[0] for cell in given], np.int64)
        else:
            values = np.array(given, {"text": str, "integer": np.int64, "float": np.float64}[meta.kind])
    except (TypeError, ValueError):
        raise UserError(f"normalize: the column '{name}' does not hold values of that coordinate.") from None
    levels, places = np.unique(values, return_inverse=True)
    codes = np.full(len(cells), len(levels), np.int32)
    codes[is_given] = places
    return Key(name, levels, codes, meta, origin)

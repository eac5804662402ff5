"""What a finished table's columns have besides their values: names, units, and the types that must hold them."""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace

import numpy as np

from cubetally.cf.categorical import Categorical
from cubetally.cf.units import same_units
from cubetally.config.naming import key_columns
from cubetally.config.specs import EACH_VARIABLE, ColumnSpec, TableSpec
from cubetally.errors import UserError
from cubetally.expressions.tree import Aggregate, Along, Name, Node
from cubetally.expressions.values import Values
from cubetally.query.groupers.registry import grouper_for
from cubetally.query.groupers.unique import ConstantGrouper
from cubetally.statistics.registry import STATISTICS
from cubetally.tables.table import Column, Key, Table

# These give the units of their first operand.
KEEP_UNITS = ("neg", "abs", "lag", "diff", "rolling_sum", "rolling_mean", "rolling_min", "rolling_max")
# These give the units of their operands, if all have the same.
SHARE_UNITS = ("+", "-", "minimum", "maximum", "fill")


def columns_of_key(
    spec: TableSpec, key: Categorical, source: Table | None, units: Mapping[str, str | None]
) -> tuple[Key, ...]:
    """The table's columns for one key, as a rule one. `source` is the table that it is over, if any."""
    if key.name in spec.by:
        name = key_columns(spec)[spec.by.index(key.name)]
        return grouper_for(key.name, spec.groupings.get(key.name)).key_columns(key, name, source)
    (variables,) = ConstantGrouper(EACH_VARIABLE).key_columns(key, key.name, source)
    return (replace(variables, level_units=tuple(units.get(name) for name in variables.levels.tolist())),)


def finished_column(
    spec: TableSpec, column: ColumnSpec, values: Values, variables: Sequence[str], units: Mapping[str, str | None]
) -> Column:
    """The column with its metadata. `variables` are those that have rows, and `units` those of all variables."""
    if column.dtype:
        values = in_dtype(values, spec, column)
        if values.data.dtype != np.uint64:
            values = Values(values.data.astype(np.float64 if "float" in column.dtype else np.int64), values.mask)
    found = column_units(spec, column, variables, units)
    return Column(column.name, column.text, values, found, column.long_name, column.dtype)


def in_dtype(values: Values, spec: TableSpec, column: ColumnSpec) -> Values:
    """The values in the column's `dtype`. Floats may be rounded; any other change raises a UserError."""
    dtype, data = np.dtype(str(column.dtype)), values.data
    if data.dtype == dtype:
        return values
    if dtype.kind == "f":
        data = values.floats()
        with np.errstate(over="ignore"):
            cast = data.astype(dtype)
        if not (unfit := np.isinf(cast) & np.isfinite(data)).any():
            return Values(cast)
    else:
        mask = values.missing() if data.dtype.kind == "f" else values.mask
        if mask is not None:
            data = np.where(mask, np.zeros((), data.dtype), data)
        limits = np.iinfo(dtype)
        unfit = np.asarray((data < limits.min) | (data >= limits.max + 1), bool)
        if data.dtype.kind == "f":
            unfit |= data != np.floor(data)
        if not unfit.any():
            return Values(data.astype(dtype), mask if mask is not None and mask.any() else None)
    raise UserError(
        f"tables.{spec.name}.columns.{column.name}: the dtype {dtype} cannot hold the value {data[unfit][0]}. "
        "Choose a wider `dtype`, or leave it out."
    )


def column_units(
    spec: TableSpec, column: ColumnSpec, variables: Sequence[str], units: Mapping[str, str | None]
) -> str | None:
    """The units that the config gives the column, or else those that follow from its expression."""

    def of_name(name: str) -> str | None:
        found = {units.get(each) for each in (variables if spec.per_variable and name == EACH_VARIABLE else [name])}
        return found.pop() if len(found) == 1 else None

    return column.units or _units(column.tree, of_name, bool(spec.weights))


def _units(node: Node, of_name: Callable[[str], str | None], weighted: bool) -> str | None:
    """None where they are not known. A number has none, for `tas - 273.15` and `pr * 86400` change the units."""
    if isinstance(node, Name):
        return of_name(node.name)
    found = [_units(operand, of_name, weighted) for operand in getattr(node, "operands", ())]
    if isinstance(node, Aggregate):
        keeps = STATISTICS[node.function].keeps_units or (node.function == "sum" and not weighted)
        return found[0] if keeps else None
    operator = node.function if isinstance(node, Along) else getattr(node, "operator", None)
    if operator in KEEP_UNITS:
        return found[0]
    if len(found) != 2 or not (found[0] and found[1]):
        return None
    first, second = found[0], found[1]
    if operator in SHARE_UNITS:
        return first if same_units(first, second) else None
    if operator == "/":
        return "1" if same_units(first, second) else first if second == "1" else f"{_factor(first)}/{_factor(second)}"
    if operator == "*":
        return second if first == "1" else first if second == "1" else f"{_factor(first)} {_factor(second)}"
    return None


def _factor(units: str) -> str:
    return units if re.fullmatch(r"\w+", units) else f"({units})"

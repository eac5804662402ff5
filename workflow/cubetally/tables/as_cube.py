"""A table as the source of another table: each row is a cell."""

from dataclasses import replace
from functools import partial

from cubetally.cf.cube import Cube
from cubetally.cf.field import Field, Traits, held
from cubetally.errors import UserError
from cubetally.expressions.values import Values
from cubetally.storage.source import Box
from cubetally.tables.table import Key, Table

ROW = "row"


def as_cube(table: Table) -> Cube:
    """Keys are coordinates, found by their column's name and by what `by` called them. Columns are data."""
    fields = {key.name: _key_field(key) for key in table.keys}
    for column in table.columns:
        traits = Traits("float" if column.values.data.dtype.kind == "f" else "integer", column.units)
        fields[column.name] = held(column.name, (ROW,), column.values, traits, "data")
    return Cube(
        f"table '{table.name}'",
        fields,
        {ROW: len(table)},
        {alias: name for alias, name in _aliases(table).items() if alias not in fields},
        measures={"area": partial(_area, table), "time": partial(_duration, table)},
    )


def _key_field(key: Key) -> Field:
    def reader(box: Box) -> Values:
        return replace(key, codes=key.codes[box]).values()

    return Field(key.name, (ROW,), key.codes.shape, key.traits, "coordinate", reader)


def _aliases(table: Table) -> dict[str, str]:
    aliases = {key.origin: key.name for key in table.keys}
    for alias in ("time", "lat", "lon"):
        found = [key.name for key in table.keys if alias in (key.traits.kind, key.traits.axis)]
        if len(found) == 1:
            aliases.setdefault(alias, found[0])
    return aliases


def _area(table: Table, variable: str) -> Field:
    if table.area is None:
        raise UserError(
            f"table '{table.name}' has no cell areas to weigh '{variable}' by. Put the grid's latitude and longitude "
            "in its `by`, or give it a column of weights and name that column in `weights`."
        )
    return held("area", (ROW,), Values(table.area), Traits("float", "m2"), "other")


def _duration(table: Table, variable: str) -> Field:
    raise UserError(
        f"the rows of table '{table.name}' have no time bounds to weigh '{variable}' by. "
        "Give that table a column of weights, such as a count, and name that column in `weights`."
    )

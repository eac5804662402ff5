"""A table as CSV that is safe to open in a spreadsheet."""

from collections.abc import Callable
from pathlib import Path
from typing import BinaryIO

import numpy as np
import orjson

from cubetally.expressions.values import Values
from cubetally.tables.display import FEW_LEVELS, csv_field, shown_levels, written_values
from cubetally.tables.table import Column, Key, Table

LINES_AT_ONCE = 2**12  # few enough to stay in the processor's cache


Fields = Callable[[slice], list[bytes]]  # one column's, for some rows


def write(table: Table, path: Path) -> None:
    """Write the table to `path`, in UTF-8."""
    with path.open("wb") as file:
        write_to(table, file)


def write_to(table: Table, file: BinaryIO) -> None:
    """Write the table to an open file."""
    names = [key.name for key in table.keys] + [column.name for column in table.columns]
    columns = [*map(_key_fields, table.keys), *map(_column_fields, table.columns)]
    file.write(",".join(map(csv_field, names)).encode() + b"\n")
    for start in range(0, len(table), LINES_AT_ONCE):
        fields = [read(slice(start, start + LINES_AT_ONCE)) for read in columns]
        if len(fields) == 1:  # readers skip a blank line
            fields = [[field or b'""' for field in fields[0]]]
        file.write(b"\n".join(map(b",".join, zip(*fields, strict=True))) + b"\n")


def _key_fields(key: Key) -> Fields:
    levels = shown_levels(key)
    if len(levels) > FEW_LEVELS:
        return lambda rows: _fields(Values(levels.take(key.codes[rows], mode="clip"), key.codes[rows] == len(levels)))
    formatted = np.array([*_fields(Values(levels)), b""], object)
    return lambda rows: formatted[key.codes[rows]].tolist()


def _column_fields(column: Column) -> Fields:
    values = written_values(column)
    return lambda rows: _fields(values.rearranged(lambda array: array[rows]))


def _fields(values: Values) -> list[bytes]:
    data = values.data
    if data.dtype.kind in "fiu" and len(data):
        # The fewest digits that read back as the same value, ten times as fast as `repr`.
        fields = orjson.dumps(np.ascontiguousarray(data), option=orjson.OPT_SERIALIZE_NUMPY)[1:-1].split(b",")
        for row in np.flatnonzero(np.isinf(data)).tolist():  # which JSON lacks
            fields[row] = str(data[row]).encode()
    else:
        fields = [csv_field(item.decode() if isinstance(item, bytes) else str(item)).encode() for item in data.tolist()]
    for row in np.flatnonzero(values.missing()).tolist():
        fields[row] = b""
    return fields

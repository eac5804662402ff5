"""A table in Arrow, for Parquet and pandas, with each column's expression and units.

Arrays are built from buffers, because `pyarrow.array` and `pyarrow.scalar` import pandas, which takes a second.
"""

import json
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa

from cubetally.expressions.values import Values
from cubetally.tables.display import (
    FEW_LEVELS,
    TABLE_FORMAT,
    column_notes,
    key_notes,
    printable,
    shown_levels,
    written_values,
)
from cubetally.tables.table import Column, Key, Table

if TYPE_CHECKING:
    import pandas as pd

DECIMAL_TYPES = (pa.decimal128(38, 0), pa.decimal256(76, 0))
GROUP_ROWS = 2**17
NULLABLE_IN_PANDAS = {f"{u}int{bits}": f"{u.upper()}Int{bits}" for u in ("", "u") for bits in (8, 16, 32, 64)}


@dataclass(frozen=True)
class ArrowColumn:
    """A key or column of a table, from which any range of rows can be read as an Arrow array."""

    name: str
    notes: dict[str, str]
    has_missing: bool
    read: Callable[[slice], pa.Array]


def to_frame(table: Table) -> "pd.DataFrame":
    """The DataFrame that reading the table's Parquet file would give."""
    schema, rows = record_batches(table)
    return to_pandas(pa.Table.from_batches(rows, schema))


def to_pandas(table: pa.Table) -> "pd.DataFrame":
    """An Arrow table as a DataFrame. If it has a row for each variable, their units are in `attrs`."""
    frame = table.to_pandas()
    for field in table.schema:
        if noted := (field.metadata or {}).get(b"variable_units"):
            pairs = (each.rpartition(": ") for each in noted.decode().split("; "))
            frame.attrs["variable_units"] = {name: units for name, _, units in pairs}
    return frame


def record_batches(table: Table) -> tuple[pa.Schema, Iterator[pa.RecordBatch]]:
    """The table's Arrow schema, and its rows in batches of one row group."""
    columns = [*map(_key, table.keys), *map(_column, table.columns)]
    fields = [pa.field(column.name, column.read(slice(0, 0)).type, metadata=column.notes) for column in columns]
    metadata = {"cubetally_format": str(TABLE_FORMAT), "pandas": _pandas_hints(columns, fields)}
    schema = pa.schema(fields, metadata)
    starts = range(0, len(table), GROUP_ROWS)
    groups = ([column.read(slice(start, start + GROUP_ROWS)) for column in columns] for start in starts)
    return schema, (pa.RecordBatch.from_arrays(arrays, schema=schema) for arrays in groups)


def _text_array(texts: Sequence[str], mask: np.ndarray | None = None) -> pa.Array:
    """An Arrow array of the texts, null where `mask` is set."""
    return _utf8_array([printable(text).encode() for text in texts], mask)


def _key(key: Key) -> ArrowColumn:
    levels = shown_levels(key)
    convert = _converter(levels)
    few = convert(Values(levels)) if len(levels) <= FEW_LEVELS else None

    def read(rows: slice) -> pa.Array:
        codes = key.codes[rows]
        empty = codes == len(levels)
        if few is None:
            return convert(Values(levels.take(codes, mode="clip"), empty))
        return few.take(_number_array(Values(codes, empty)))

    has_missing = bool(key.codes.size and key.codes.max() == len(levels))
    return ArrowColumn(key.name, key_notes(key), has_missing, read)


def _column(column: Column) -> ArrowColumn:
    values = written_values(column)
    convert = _converter(values.data)

    def read(rows: slice) -> pa.Array:
        return convert(values.rearranged(lambda array: array[rows]))

    return ArrowColumn(column.name, column_notes(column), bool(values.missing().any()), read)


def _converter(data: np.ndarray) -> Callable[[Values], pa.Array]:
    """The function that turns some of these values into an Arrow array, of one type for the whole column."""
    if data.dtype.kind == "U":
        return lambda values: _text_array(values.data.tolist(), values.mask)
    if data.dtype.kind == "S":
        return lambda values: _utf8_array(values.data.tolist(), values.mask)
    if data.dtype.kind != "O":
        return _number_array
    largest = max(data.max(), -data.min())
    exact = next((kind for kind in DECIMAL_TYPES if largest < 10**kind.precision), pa.string())
    return lambda values: _text_array([str(number) for number in values.data], values.mask).cast(exact)


def _number_array(values: Values) -> pa.Array:
    data = np.ascontiguousarray(values.data)
    mask = values.missing() if values.mask is None else values.mask
    return pa.Array.from_buffers(pa.from_numpy_dtype(data.dtype), len(data), [_validity(mask), pa.py_buffer(data)])


def _utf8_array(encoded: list[bytes], mask: np.ndarray | None) -> pa.Array:
    offsets = np.zeros(len(encoded) + 1, np.int32)
    np.cumsum(np.fromiter(map(len, encoded), np.int32, len(encoded)), out=offsets[1:])
    buffers = [_validity(mask), pa.py_buffer(offsets), pa.py_buffer(b"".join(encoded))]
    return pa.Array.from_buffers(pa.string(), len(encoded), buffers)


def _validity(mask: np.ndarray | None) -> pa.Buffer | None:
    return None if mask is None or not mask.any() else pa.py_buffer(np.packbits(~mask, bitorder="little"))


def _pandas_hints(columns: Sequence[ArrowColumn], fields: Sequence[pa.Field]) -> str:
    """Metadata without which pandas reads integers with missing values as floats, and rounds the large ones."""
    hints = [
        {"name": field.name, "field_name": field.name, "pandas_type": kind, "numpy_type": NULLABLE_IN_PANDAS[kind]}
        for column, field in zip(columns, fields, strict=True)
        if column.has_missing and (kind := str(field.type)) in NULLABLE_IN_PANDAS
    ]
    return json.dumps({"index_columns": [], "column_indexes": [], "columns": [h | {"metadata": None} for h in hints]})

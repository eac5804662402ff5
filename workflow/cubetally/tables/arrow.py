"""A table as Arrow arrays, a batch of rows at a time.

Arrays are built from buffers, because `pyarrow.array` and `pyarrow.scalar` import pandas, which takes a second.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from cubetally.expressions.values import Values
from cubetally.tables.display import column_notes, key_notes, narrowed, printable, shown_levels
from cubetally.tables.table import Column, Key, Table

FEW_LEVELS = 2**17
DECIMAL_TYPES = (pa.decimal128(38, 0), pa.decimal256(76, 0))

Recode = Callable[[pa.Array], pa.Array]


@dataclass(frozen=True)
class ArrowColumn:
    """A key or column of a table, from which any range of rows can be read as an Arrow array."""

    name: str
    notes: dict[str, str]
    has_missing: bool
    read: Callable[[slice], pa.Array]


def arrow_columns(table: Table, recode: Recode = lambda array: array) -> list[ArrowColumn]:
    """The keys, then the columns. `recode` meets each distinct value of a key once, where those are few."""
    return [*(_key(key, recode) for key in table.keys), *(_column(column, recode) for column in table.columns)]


def batches(columns: Sequence[ArrowColumn], rows: int, step: int) -> Iterator[list[pa.Array]]:
    """The columns' arrays, `step` rows at a time."""
    for start in range(0, rows, step):
        yield [column.read(slice(start, start + step)) for column in columns]


def text_array(texts: Sequence[str], mask: np.ndarray | None = None) -> pa.Array:
    """An Arrow array of the texts, null where `mask` is set."""
    return _utf8_array([printable(text).encode() for text in texts], mask)


def _key(key: Key, recode: Recode) -> ArrowColumn:
    levels = shown_levels(key)
    convert = _converter(levels)
    few = recode(convert(Values(levels))) if len(levels) <= FEW_LEVELS else None

    def read(rows: slice) -> pa.Array:
        codes = key.codes[rows]
        empty = codes == len(levels)
        if few is None:
            return recode(convert(Values(levels.take(codes, mode="clip"), empty)))
        return few.take(_number_array(Values(codes, empty)))

    has_missing = bool(key.codes.size and key.codes.max() == len(levels))
    return ArrowColumn(key.name, key_notes(key), has_missing, read)


def _column(column: Column, recode: Recode) -> ArrowColumn:
    values = narrowed(column.values)
    convert = _converter(values.data)

    def read(rows: slice) -> pa.Array:
        return recode(convert(values.rearranged(lambda array: array[rows])))

    return ArrowColumn(column.name, column_notes(column), bool(values.missing().any()), read)


def _converter(data: np.ndarray) -> Callable[[Values], pa.Array]:
    """The function that turns some of these values into an Arrow array, of one type for the whole column."""
    if data.dtype.kind == "U":
        return lambda values: text_array(values.data.tolist(), values.mask)
    if data.dtype.kind == "S":
        return lambda values: _utf8_array(values.data.tolist(), values.mask)
    if data.dtype.kind != "O":
        return _number_array
    largest = max(data.max(), -data.min())
    exact = next((kind for kind in DECIMAL_TYPES if largest < 10**kind.precision), pa.string())
    return lambda values: text_array([str(number) for number in values.data], values.mask).cast(exact)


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

"""A table as CSV that is safe to open in a spreadsheet. Arrow's own writer would quote every text."""

from pathlib import Path
from typing import BinaryIO

import numpy as np
import orjson
import pyarrow as pa
import pyarrow.compute as pc

from cubetally.tables.arrow import arrow_columns, batches, text_array
from cubetally.tables.display import NEEDS_CARE, csv_field
from cubetally.tables.table import Table

LINES_AT_ONCE = 2**14  # few enough to stay in the processor's cache
COMMA, NEWLINE, NOTHING, EMPTY_QUOTES = text_array([",", "\n", "", '""'])


def write(table: Table, path: Path) -> None:
    """Write the table to `path`, in UTF-8."""
    with path.open("wb") as file:
        write_to(table, file)


def write_to(table: Table, file: BinaryIO) -> None:
    """Write the table to an open file."""
    columns = arrow_columns(table, _fields)
    missing = EMPTY_QUOTES if len(columns) == 1 else NOTHING  # readers skip a blank line
    file.write(",".join(csv_field(column.name) for column in columns).encode() + b"\n")
    for batch in batches(columns, len(table), LINES_AT_ONCE):
        fields = [pc.coalesce(array, missing) for array in batch]
        fields[-1] = pc.binary_join_element_wise(fields[-1], NOTHING, NEWLINE)
        lines = pc.binary_join_element_wise(*fields, COMMA)
        _, offsets, text = lines.buffers()
        file.write(text[: np.frombuffer(offsets, np.int32)[len(lines)]])


def _fields(array: pa.Array) -> pa.Array:
    if array.type == pa.float64() and len(array):
        return _float_fields(array)
    if array.type != pa.string():
        return array.cast(pa.string())
    if not pc.any(pc.match_substring_regex(array, NEEDS_CARE)).as_py():
        return array
    texts = array.to_pylist()
    return text_array([csv_field(text or "") for text in texts], np.array([text is None for text in texts]))


def _float_fields(array: pa.Array) -> pa.Array:
    """The fewest digits that read back as the same value. orjson finds them six times as fast as Arrow."""
    validity, data = array.buffers()
    numbers = np.frombuffer(data, np.float64, len(array))
    listed = orjson.dumps(numbers, option=orjson.OPT_SERIALIZE_NUMPY)
    marks = np.concatenate([[0], np.flatnonzero(np.frombuffer(listed, np.uint8) == ord(",")), [len(listed) - 1]])
    offsets = (marks - np.arange(len(marks))).astype(np.int32)
    buffers = [validity, pa.py_buffer(offsets), pa.py_buffer(listed[1:-1].replace(b",", b""))]
    fields = pa.Array.from_buffers(pa.string(), len(array), buffers)
    if np.isinf(numbers).any():  # which JSON lacks
        return pc.if_else(pc.is_inf(array), array.cast(pa.string()), fields)
    return fields

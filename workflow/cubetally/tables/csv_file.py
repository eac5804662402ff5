"""A table as CSV that is safe to open in a spreadsheet. Arrow's own writer would quote every text."""

from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from cubetally.tables.batches import arrow_columns, batches, text_array
from cubetally.tables.quoting import NEEDS_CARE, csv_field
from cubetally.tables.table import Table

COMMA, NEWLINE, NOTHING, EMPTY_QUOTES = text_array([",", "\n", "", '""'])


def write(table: Table, path: Path) -> None:
    columns = arrow_columns(table, _fields)
    missing = EMPTY_QUOTES if len(columns) == 1 else NOTHING  # readers skip a blank line
    with path.open("wb") as file:
        file.write(",".join(csv_field(column.name) for column in columns).encode() + b"\n")
        for batch in batches(columns, len(table)):
            fields = [pc.coalesce(array, missing) for array in batch]
            fields[-1] = pc.binary_join_element_wise(fields[-1], NOTHING, NEWLINE)
            lines = pc.binary_join_element_wise(*fields, COMMA)
            _, offsets, text = lines.buffers()
            file.write(text[: np.frombuffer(offsets, np.int32)[len(lines)]])


def _fields(array: pa.Array) -> pa.Array:
    if array.type != pa.string():
        return array.cast(pa.string())  # floats take the fewest digits that read back as the same value
    if not pc.any(pc.match_substring_regex(array, NEEDS_CARE)).as_py():
        return array
    texts = array.to_pylist()
    return text_array([csv_field(text or "") for text in texts], np.array([text is None for text in texts]))

"""A table as Parquet, with each column's expression and units."""

import json
from collections.abc import Iterator, Sequence
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from cubetally.tables.arrow import ArrowColumn, arrow_columns, batches
from cubetally.tables.display import TABLE_FORMAT
from cubetally.tables.table import Table

GROUP_ROWS = 2**17
NULLABLE_IN_PANDAS = {"int64": "Int64", "uint64": "UInt64"}


def write(table: Table, path: Path) -> None:
    """Write the table to `path`."""
    schema, rows = record_batches(table)
    keys = [key.name for key in table.keys]
    # An open file, because Arrow would read some paths as addresses.
    with path.open("wb") as file, pq.ParquetWriter(file, schema, compression="snappy", use_dictionary=keys) as writer:
        for batch in rows:
            writer.write_batch(batch)


def record_batches(table: Table) -> tuple[pa.Schema, Iterator[pa.RecordBatch]]:
    """The table's Arrow schema, and its rows in batches of one row group."""
    columns = arrow_columns(table)
    fields = [pa.field(column.name, column.read(slice(0, 0)).type, metadata=column.notes) for column in columns]
    metadata = {"cubetally_format": str(TABLE_FORMAT), "pandas": _pandas_hints(columns, fields)}
    schema = pa.schema(fields, metadata)
    groups = batches(columns, len(table), GROUP_ROWS)
    return schema, (pa.RecordBatch.from_arrays(arrays, schema=schema) for arrays in groups)


def _pandas_hints(columns: Sequence[ArrowColumn], fields: Sequence[pa.Field]) -> str:
    """Metadata without which pandas reads integers with missing values as floats, and rounds the large ones."""
    hints = [
        {"name": field.name, "field_name": field.name, "pandas_type": kind, "numpy_type": NULLABLE_IN_PANDAS[kind]}
        for column, field in zip(columns, fields, strict=True)
        if column.has_missing and (kind := str(field.type)) in NULLABLE_IN_PANDAS
    ]
    return json.dumps({"index_columns": [], "column_indexes": [], "columns": [h | {"metadata": None} for h in hints]})

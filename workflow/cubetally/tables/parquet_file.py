"""A table as a Parquet file."""

from pathlib import Path

import pyarrow.parquet as pq

from cubetally.tables.arrow import record_batches
from cubetally.tables.table import Table


def write(table: Table, path: Path) -> None:
    """Write the table to `path`."""
    schema, rows = record_batches(table)
    keys = [key.name for key in table.keys]
    # An open file, because Arrow would read some paths as addresses.
    with path.open("wb") as file, pq.ParquetWriter(file, schema, compression="snappy", use_dictionary=keys) as writer:
        for batch in rows:
            writer.write_batch(batch)

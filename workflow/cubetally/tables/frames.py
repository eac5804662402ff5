"""A table for pandas."""

import pandas as pd
import pyarrow as pa

from cubetally.tables.parquet_file import record_batches
from cubetally.tables.table import Table


def to_frame(table: Table) -> pd.DataFrame:
    """What reading the table's Parquet file gives."""
    schema, rows = record_batches(table)
    return pa.Table.from_batches(rows, schema).to_pandas()

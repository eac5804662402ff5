"""A table as a pandas DataFrame."""

import pandas as pd
import pyarrow as pa

from cubetally.tables.parquet_file import record_batches
from cubetally.tables.table import Table


def to_frame(table: Table) -> pd.DataFrame:
    """The DataFrame that reading the table's Parquet file would give."""
    schema, rows = record_batches(table)
    return pa.Table.from_batches(rows, schema).to_pandas()

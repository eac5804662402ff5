"""Refuses, before any heavy work, what cannot fit."""

from math import ceil

from cubetally import limits
from cubetally.config.specs import TableSpec
from cubetally.engine.budget import LIBRARIES_MB, MEGABYTE, spare_bytes
from cubetally.errors import UserError

# States are merged in tiles, but the finished rows are sorted and written from memory.
BYTES_PER_ROW = 40
BYTES_PER_KEY = 16
BYTES_PER_COLUMN = 16


def require_fit(table: TableSpec, rows: int, memory_mb: int) -> None:
    remedy = "Narrow its `select`, or take a key out of its `by`"
    if rows > limits.TABLE_ROWS:
        raise UserError(
            f"tables.{table.name} would have about {rows:,} rows, and the limit is {limits.TABLE_ROWS:,}. {remedy}."
        )
    needed = rows * (BYTES_PER_ROW + BYTES_PER_KEY * len(table.by) + BYTES_PER_COLUMN * len(table.columns))
    if needed > spare_bytes(memory_mb):
        wanted = ceil((needed / MEGABYTE + LIBRARIES_MB) / 50) * 50
        raise UserError(
            f"tables.{table.name} would have about {rows:,} rows, which need {wanted} MB, but memory_mb is "
            f"{memory_mb}. {remedy}, or set `memory_mb: {wanted}`."
        )

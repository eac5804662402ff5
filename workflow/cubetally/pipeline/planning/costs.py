"""Rough times on one core, for sharing out work and asking a scheduler for time."""

from math import ceil

from cubetally.dataset.header import Header
from cubetally.pipeline.cache.orders import InputFile

SECONDS_PER_FILE = 0.004
CONVERTED_PER_SECOND = 60e6  # bytes of the source
READ_PER_SECOND = 250e6  # bytes on disk
SKIPPED_PER_SECOND = 50e9  # decoded bytes that take next to no room on disk
SLAB_BYTES = 2e9
SPARSE_RATIO = 64


def conversion_seconds(file: InputFile) -> float:
    return SECONDS_PER_FILE + file.size / CONVERTED_PER_SECOND


def reduction_seconds(size: int, decoded: int) -> float:
    return SECONDS_PER_FILE + size / READ_PER_SECOND + decoded / SKIPPED_PER_SECOND


def aggregation_seconds(parts: int, rows: int, cells: int) -> float:
    """Each part may hold every row, but no more rows than cells."""
    return parts * SECONDS_PER_FILE / 10 + min(parts * rows, cells) * 5e-8 + rows * 1e-5


def decoded_bytes(header: Header) -> int:
    total = 0
    for variable in header.schema.variables:
        size = variable.item_size
        for dim in variable.dims:
            size *= header.layout.sizes[dim]
        total += size
    return total


def slab_count(size: int, decoded: int) -> int:
    """Depends on the files alone, never on tables or cores, because it shapes the order of the arithmetic."""
    return max(ceil((size + decoded / SPARSE_RATIO) / SLAB_BYTES), 1)

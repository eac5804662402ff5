"""Rough times on one core, for sharing out work and asking a scheduler for time."""

from cubetally.pipeline.cache.orders import InputFile

SECONDS_PER_FILE = 0.004
CONVERTED_PER_SECOND = 60e6  # bytes of the source
READ_PER_SECOND = 250e6  # bytes on disk
SKIPPED_PER_SECOND = 50e9  # decoded bytes that take next to no room on disk


def conversion_seconds(file: InputFile) -> float:
    return SECONDS_PER_FILE + file.size / CONVERTED_PER_SECOND


def reduction_seconds(size: int, decoded: int) -> float:
    return SECONDS_PER_FILE + size / READ_PER_SECOND + decoded / SKIPPED_PER_SECOND


def aggregation_seconds(parts: int, rows: int, cells: int) -> float:
    """Each part may hold every row, but no more rows than cells."""
    return parts * SECONDS_PER_FILE / 10 + min(parts * rows, cells) * 5e-8 + rows * 1e-5

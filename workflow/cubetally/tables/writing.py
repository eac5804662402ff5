"""Write a table in the formats that its config names."""

from collections.abc import Callable, Collection
from importlib import import_module
from pathlib import Path

from cubetally.system.atomic import published, remove
from cubetally.tables.cube import Cube
from cubetally.tables.table import Table

SUFFIXES = {"csv": ".csv", "parquet": ".parquet", "netcdf": ".nc", "zarr": ".zarr"}


def write_table(
    table: Table | Cube, folder: Path, formats: Collection[str], discard: Callable[[Path], None] = remove
) -> None:
    """Write the table into `folder` in these formats, and `discard` its files in others, which would be out of date."""
    for name, suffix in SUFFIXES.items():
        path = folder / f"{table.name}{suffix}"
        if name in formats:
            write_file(table, path, name)
        else:
            discard(path)


def write_file(table: Table | Cube, path: Path, format_name: str) -> None:
    """Write the table in one format. The file appears whole or not at all."""
    writer = import_module(f"cubetally.tables.{format_name}_file")  # each loads a heavy library
    with published(path) as draft:
        writer.write(table, draft)

"""Which tables and figures a config asks for."""

from pathlib import Path

from cubetally.config.specs import Settings, TableSpec
from cubetally.pipeline.paths import OutputPaths
from cubetally.tables.writing import SUFFIXES


def table_files(paths: OutputPaths, table: TableSpec) -> list[Path]:
    """The files and stores under tables/ that a table is written to."""
    return [paths.tables / f"{table.name}{SUFFIXES[name]}" for name in table.formats]


def drawn_tables(settings: Settings) -> list[str]:
    """The tables that get a figure."""
    return [name for name, table in settings.tables.items() if table.formats and table.plot is not None]

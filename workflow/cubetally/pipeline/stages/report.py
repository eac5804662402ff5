"""Writes report.html."""

from cubetally.pipeline.paths import OutputPaths
from cubetally.report.page import write_report
from cubetally.tables.stored import load_table


def run(paths: OutputPaths) -> None:
    write_report(paths.output, lambda name: load_table(paths.stored_table(name)))

"""Draws one table."""

import json

from cubetally.pipeline.paths import OutputPaths
from cubetally.report.figures import draw
from cubetally.tables.stored import load_table


def run(paths: OutputPaths, table: str, plot: str) -> None:
    draw(load_table(paths.stored_table(table)), json.loads(plot), paths.figures)

"""The stages `figure` and `report`. They have no manifest: Snakemake itself decides when they are out of date."""

import json

from cubetally.pipeline.paths import OutputPaths
from cubetally.tables.stored import load_table


def run_figure(paths: OutputPaths, table: str, plot: str) -> None:
    """Draws one table. `plot` is the table's key of that name, as JSON."""
    from cubetally.report.figures import draw

    draw(load_table(paths.stored_table(table)), json.loads(plot), paths.figures)


def run(paths: OutputPaths) -> None:
    """Writes report.html."""
    from cubetally.report.page import write_report

    write_report(paths.output, lambda name: load_table(paths.stored_table(name)))

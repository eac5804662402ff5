"""The stages `figure` and `report`. They have no manifest: Snakemake itself decides when they are out of date."""

import json

from cubetally.pipeline.paths import OutputPaths
from cubetally.system.memory import spare_bytes
from cubetally.tables.cube import Cube
from cubetally.tables.stored import load_table

MOST_DRAWN_ROWS = 2**22  # of a cube
BYTES_PER_ROW, BYTES_PER_COLUMN = 100, 24  # while those are read and drawn


def run_figure(paths: OutputPaths, table: str, plot: str, memory_mb: str) -> None:
    """Draws one table. `plot` is the table's key of that name, as JSON."""
    from cubetally.report.figures import draw

    found, overrides = load_table(paths.stored_table(table)), json.loads(plot)
    if isinstance(found, Cube):
        affordable = spare_bytes(int(memory_mb)) // (BYTES_PER_ROW + BYTES_PER_COLUMN * len(found.columns))
        part = found.to_table(found.first_box(min(affordable, MOST_DRAWN_ROWS)))
        if len(part) < len(found):
            overrides["title"] = f"{overrides.get('title', table)} (the first {len(part):,} of {len(found):,} rows)"
        found = part
    draw(found, overrides, paths.figures)


def run(paths: OutputPaths) -> None:
    """Writes report.html."""
    from cubetally.report.page import write_report

    write_report(paths.output, lambda name: load_table(paths.stored_table(name)))

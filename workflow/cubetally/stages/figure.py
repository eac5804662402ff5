"""Draws one table."""

import json

from cubetally.ledger.places import Places
from cubetally.report.figures import draw
from cubetally.tables.stored import load_table


def run(places: Places, table: str, plot: str) -> None:
    draw(load_table(places.stored_table(table)), json.loads(plot), places.figures)

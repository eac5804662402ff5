"""Writes report.html."""

from cubetally.ledger.places import Places
from cubetally.report.page import write_report
from cubetally.tables.stored import load_table


def run(places: Places) -> None:
    write_report(places.output, lambda name: load_table(places.stored_table(name)))

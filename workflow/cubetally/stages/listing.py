"""Writes files.csv for people, and the catalog for `open_dataset`, `verify` and `clean`."""

from dataclasses import replace

from cubetally.ledger.catalog import write_catalog
from cubetally.ledger.failures import load_failures
from cubetally.ledger.orders import Listed, RecordOrder
from cubetally.ledger.places import Places
from cubetally.stages.running import Running
from cubetally.storage.atomic import write_bytes
from cubetally.tables.quoting import csv_field

HEADER = ("dataset", "file", "status", "note", "store")


def run(running: Running) -> str:
    order = write_listing(running.places, running.order())
    return f"listed {sum(len(listed.files) for listed in order.datasets):,} files"


def write_listing(places: Places, planned: RecordOrder) -> RecordOrder:
    """Returns the order as it turned out."""
    order = replace(planned, datasets=tuple(_with_late_failures(places, listed) for listed in planned.datasets))
    rows = [HEADER]
    for listed in order.datasets:
        for file in listed.files:
            if file.key in listed.skipped:
                rows.append((listed.scope.dataset, file.path, "skipped", listed.skipped[file.key], ""))
            else:
                store = file.store or (file.path if file.is_store else "")
                rows.append((listed.scope.dataset, file.path, "ok", listed.notes.get(file.key, ""), store))
    text = "".join(",".join(map(csv_field, row)) + "\n" for row in rows)
    write_bytes(places.file_list, text.encode(errors="backslashreplace"))
    write_catalog(places, order)
    return order


def _with_late_failures(places: Places, listed: Listed) -> Listed:
    skipped = load_failures(places, listed.scope) | listed.skipped
    notes = {key: note for key, note in listed.notes.items() if key not in skipped}
    return replace(listed, skipped=skipped, notes=notes)

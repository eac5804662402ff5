"""Writes files.csv for people, and the catalog for `open_dataset`, `verify` and `clean`."""

import sys
from dataclasses import replace

from cubetally.errors import listing
from cubetally.ledger.catalog import write_catalog
from cubetally.ledger.failures import load_failures
from cubetally.ledger.orders import InputFile, Listed, RecordOrder
from cubetally.ledger.places import Places
from cubetally.stages.running import Running
from cubetally.storage.atomic import write_bytes
from cubetally.storage.manifest import read_manifest
from cubetally.tables.quoting import csv_field

HEADER = ("dataset", "file", "status", "note", "store")


def run(running: Running) -> str:
    order, warnings = write_listing(running.places, running.order())
    for warning in warnings:
        print(f"Warning: {warning}", file=sys.stderr)
    return f"listed {sum(len(listed.files) for listed in order.datasets):,} files"


def write_listing(places: Places, planned: RecordOrder) -> tuple[RecordOrder, list[str]]:
    """Returns the order as it turned out, and warnings."""
    order = replace(planned, datasets=tuple(_with_late_failures(places, listed) for listed in planned.datasets))
    rows = [HEADER]
    omissions: dict[str, list[str]] = {}
    for listed in order.datasets:
        for file in listed.files:
            if file.key in listed.skipped:
                rows.append((listed.scope.dataset, file.path, "skipped", listed.skipped[file.key], ""))
            else:
                store = file.store or (file.path if file.is_store else "")
                if omission := _omission(places, file):
                    omissions.setdefault(omission, []).append(file.path)
                note = "; ".join(filter(None, [listed.notes.get(file.key), omission]))
                rows.append((listed.scope.dataset, file.path, "ok", note, store))
    text = "".join(",".join(map(csv_field, row)) + "\n" for row in rows)
    write_bytes(places.file_list, text.encode(errors="backslashreplace"))
    write_catalog(places, order)
    return order, [f"{listing(paths, 3)}: {omission}." for omission, paths in omissions.items()]


def _omission(places: Places, file: InputFile) -> str | None:
    """Variables that Zarr cannot hold must not vanish silently, even if no table asks for them."""
    manifest = read_manifest(f"{places.output}/{file.store}") if file.store else None
    if not manifest or not manifest.unreadable:
        return None
    return "the store lacks " + listing(f"'{name}' ({why})" for name, why in manifest.unreadable.items())


def _with_late_failures(places: Places, listed: Listed) -> Listed:
    skipped = load_failures(places, listed.scope) | listed.skipped
    notes = {key: note for key, note in listed.notes.items() if key not in skipped}
    return replace(listed, skipped=skipped, notes=notes)

"""Writes files.csv for people, and the catalog for `open_dataset`, `verify` and `clean`."""

import sys
from dataclasses import replace

from cubetally.errors import listing
from cubetally.io.store_manifest import read_manifest
from cubetally.pipeline.cache.failures import load_failures
from cubetally.pipeline.cache.orders import InputFile, Listed, RecordOrder
from cubetally.pipeline.catalog import write_catalog
from cubetally.pipeline.paths import OutputPaths
from cubetally.pipeline.stages.running import Running
from cubetally.system.atomic import write_bytes
from cubetally.tables.display import csv_field

HEADER = ("dataset", "file", "status", "note", "store")


def run(running: Running) -> str:
    order, warnings = write_listing(running.paths, running.order())
    for warning in warnings:
        print(f"Warning: {warning}", file=sys.stderr)
    return f"listed {sum(len(listed.files) for listed in order.datasets):,} files"


def write_listing(output: OutputPaths, planned: RecordOrder) -> tuple[RecordOrder, list[str]]:
    """Returns the order as it turned out, and warnings."""
    order = replace(planned, datasets=tuple(_with_late_failures(output, listed) for listed in planned.datasets))
    rows = [HEADER]
    omissions: dict[str, list[str]] = {}
    for listed in order.datasets:
        for file in listed.files:
            if file.key in listed.skipped:
                rows.append((listed.scope.dataset, file.path, "skipped", listed.skipped[file.key], ""))
            else:
                store = file.store or (file.path if file.is_store else "")
                if omission := _omission(output, file):
                    omissions.setdefault(omission, []).append(file.path)
                note = "; ".join(filter(None, [listed.notes.get(file.key), omission]))
                rows.append((listed.scope.dataset, file.path, "ok", note, store))
    text = "".join(",".join(map(csv_field, row)) + "\n" for row in rows)
    write_bytes(output.file_list, text.encode(errors="backslashreplace"))
    write_catalog(output, order)
    return order, [f"{listing(paths, 3)}: {omission}." for omission, paths in omissions.items()]


def _omission(paths: OutputPaths, file: InputFile) -> str | None:
    """Variables that Zarr cannot hold must not vanish silently, even if no table asks for them."""
    manifest = read_manifest(f"{paths.output}/{file.store}") if file.store else None
    if not manifest or not manifest.unreadable:
        return None
    return "the store lacks " + listing(f"'{name}' ({why})" for name, why in manifest.unreadable.items())


def _with_late_failures(paths: OutputPaths, listed: Listed) -> Listed:
    skipped = load_failures(paths, listed.scope) | listed.skipped
    notes = {key: note for key, note in listed.notes.items() if key not in skipped}
    return replace(listed, skipped=skipped, notes=notes)

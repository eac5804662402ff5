"""The last words of a run."""

from cubetally.driver import console
from cubetally.errors import listing
from cubetally.ledger.places import Places, names_in
from cubetally.ledger.receipts import read_receipt
from cubetally.storage.atomic import remove


def summarise(places: Places, has_report: bool = False) -> None:
    record = read_receipt(places.record)
    for warning in record.get("warnings", ()):
        console.warn(warning)
    if tables := [f"{name} ({rows:,} row{'s' * (rows != 1)})" for name, rows in record.get("rows", {}).items()]:
        console.say(f"The tables are in {places.tables}: {listing(tables)}.")
    if has_report:
        console.say(f"The report is {places.report}.")


def summarise_stores(places: Places) -> None:
    files = [file for files in read_receipt(places.catalog).get("datasets", {}).values() for file in files]
    if skipped := [f"{file['file']} ({file['skipped']})" for file in files if file["skipped"]]:
        console.warn(f"skipped {len(skipped):,} of {len(files):,} files: {listing(skipped, 10)}")
    console.say(f"{places.file_list} lists each file with its store.")


def relay_errors(places: Places) -> None:
    """Show what the failed jobs said. Those that share a cause say the same."""
    paths = [places.errors / name for name in names_in(places.errors)]
    for message in dict.fromkeys(path.read_text() for path in paths):
        console.complain(message)
    remove(places.errors)

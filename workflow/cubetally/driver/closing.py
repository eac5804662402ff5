"""The last words of a run."""

from contextlib import suppress

from cubetally.driver import console
from cubetally.errors import listing
from cubetally.ledger.places import Places, names_in
from cubetally.ledger.receipts import read_receipt
from cubetally.machine.disks import write_error
from cubetally.processes.explaining import explanation
from cubetally.storage.atomic import remove

UNEXPLAINED = (
    "No job left a message, so the scheduler most likely refused or ended one: see its words above. If a job ran out "
    "of memory, raise `memory_mb`; if out of time, add `--set-resources RULE:runtime=MINUTES`. "
    "The finished work is kept."
)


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


def relay_errors(places: Places, on_cluster: bool) -> None:
    """Show what the failed jobs said. Those that share a cause say the same."""
    paths = [places.errors / name for name in names_in(places.errors)]
    messages = list(dict.fromkeys(path.read_text() for path in paths))
    if not messages and (error := write_error(places.hidden)):
        messages = [explanation(OSError(error.errno, error.strerror, str(places.output))) or str(error)]
    for message in messages:
        console.complain(message)
    if not messages and on_cluster:
        console.complain(UNEXPLAINED)


def tidy(places: Places) -> None:
    """Once no job runs."""
    with suppress(OSError):
        console.say(places.scratch_note.read_text())
    remove(places.errors)

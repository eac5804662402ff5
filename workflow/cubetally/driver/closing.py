"""The last words of a run."""

from contextlib import suppress

from cubetally.driver import console
from cubetally.errors import counted, listing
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


def summarise(places: Places) -> None:
    record = read_receipt(places.record)
    for warning in record.get("warnings", ()):
        console.warn(warning)
    if rows := record.get("rows", {}):
        width = max(map(len, rows))
        lines = [f"  {name:{width}}  {counted(count, 'row')}" for name, count in rows.items()]
        console.say("\n".join([f"The tables are in {places.tables}:", *lines]))


def point_to_report(places: Places) -> None:
    console.say(f"Open {places.report} in a browser to see them, with their figures.")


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

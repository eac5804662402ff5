"""The last words of a run."""

from contextlib import suppress

from cubetally.errors import counted, listing
from cubetally.pipeline.cache.markers import read_marker
from cubetally.pipeline.driver import console
from cubetally.pipeline.paths import OutputPaths, names_in
from cubetally.system.atomic import remove
from cubetally.system.disks import write_error
from cubetally.system.explanations import explanation

UNEXPLAINED = (
    "No job left a message, so the scheduler most likely refused or ended one: see its words above. If a job ran out "
    "of memory, raise `memory_mb`; if out of time, add `--set-resources RULE:runtime=MINUTES`. "
    "The finished work is kept."
)


def summarise(paths: OutputPaths) -> None:
    record = read_marker(paths.record)
    for warning in record.get("warnings", ()):
        console.warn(warning)
    if rows := record.get("rows", {}):
        width = max(map(len, rows))
        lines = [f"  {name:{width}}  {counted(count, 'row')}" for name, count in rows.items()]
        console.say("\n".join([f"The tables are in {paths.tables}:", *lines]))


def point_to_report(paths: OutputPaths) -> None:
    console.say(f"Open {paths.report} in a browser to see them, with their figures.")


def summarise_stores(paths: OutputPaths) -> None:
    files = [file for files in read_marker(paths.catalog).get("datasets", {}).values() for file in files]
    if skipped := [f"{file['file']} ({file['skipped']})" for file in files if file["skipped"]]:
        console.warn(f"skipped {len(skipped):,} of {len(files):,} files: {listing(skipped, 10)}")
    console.say(f"{paths.file_list} lists each file with its store.")


def relay_errors(output: OutputPaths, on_cluster: bool) -> None:
    """Show what the failed jobs said. Those that share a cause say the same."""
    paths = [output.errors / name for name in names_in(output.errors)]
    messages = list(dict.fromkeys(path.read_text() for path in paths))
    if not messages and (error := write_error(output.hidden)):
        messages = [explanation(OSError(error.errno, error.strerror, str(output.output))) or str(error)]
    for message in messages:
        console.complain(message)
    if not messages and on_cluster:
        console.complain(UNEXPLAINED)


def tidy(paths: OutputPaths) -> None:
    """Once no job runs."""
    with suppress(OSError):
        console.say(paths.scratch_note.read_text())
    remove(paths.errors)

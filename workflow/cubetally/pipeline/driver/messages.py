"""What the main process tells the user: the plan at the start, and the results or the errors at the end."""

import atexit
import os
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from typing import TYPE_CHECKING

from cubetally.errors import bad_files, counted, listing
from cubetally.pipeline.cache.markers import read_marker
from cubetally.pipeline.driver.snakemake_adapter import complain, printable, say, warn
from cubetally.pipeline.paths import OutputPaths, names_in
from cubetally.pipeline.planning.forecast import forecast
from cubetally.query.tasks import unforeseen
from cubetally.system.atomic import remove
from cubetally.system.disks import FULL, write_error
from cubetally.system.explanations import explanation

if TYPE_CHECKING:
    from cubetally.pipeline.planning.plan import Plan

UNEXPLAINED = (
    "No job left a message, so the scheduler most likely refused or ended one: see its words above. If a job ran out "
    "of memory, raise `memory_mb`; if out of time, add `--set-resources RULE:runtime=MINUTES`. "
    "The finished work is kept."
)


def announce(plan: "Plan") -> None:
    """Says what the run will do, or that there is nothing to do."""
    options = plan.schedule.options
    if not options.executes and not options.is_dry_run:
        return
    if not plan.schedule.jobs and not options.stores_only:
        say("The tables are up to date.")
        summarise_tables(plan.paths)
        point_to_report(plan.paths)
        return
    if options.stores_only and not plan.listing:
        say("The stores are up to date.")
        return
    for name, dataset in plan.datasets.items():
        if dataset.bad and (dataset.skips or options.is_dry_run):
            fate = "are skipped" if dataset.skips else "would stop the run"
            warn(f"these files of '{name}' {fate}:\n{bad_files(dataset.bad_paths())}")
        elif dataset.bad:
            warn(f"'{name}' has bad files. The others are read first, so that this run can name them all.")
    expected = forecast(plan)
    say(expected.description)
    if expected.shortage:
        warn(expected.shortage)
    if options.is_dry_run:
        for warning in plan.warnings:
            warn(warning)
        say("This is a dry run, so none of that is done.")


def summarise_tables(paths: OutputPaths) -> None:
    """Gives the warnings of the last finished run, and its tables with their numbers of rows."""
    record = read_marker(paths.record)
    for warning in record.get("warnings", ()):
        warn(warning)
    if rows := record.get("rows", {}):
        width = max(map(len, rows))
        lines = [f"  {name:{width}}  {counted(count, 'row')}" for name, count in rows.items()]
        say("\n".join([f"The tables are in {paths.tables}:", *lines]))


def warn_without_record(plan: "Plan", tables: Iterable[str]) -> None:
    """Gives the warnings that the job `record` would have gathered, where only these tables were asked for."""
    from cubetally.pipeline.stages.record import changed_inputs

    of_jobs = [text for name in tables for text in read_marker(plan.paths.table_marker(name)).get("warnings", ())]
    for warning in (
        *plan.warnings,
        *unforeseen(of_jobs, plan.warnings),
        *changed_inputs(plan.paths, plan.record_params),
    ):
        warn(warning)


def point_to_report(paths: OutputPaths) -> None:
    """Says where report.html is, if it was made."""
    if paths.report.exists():
        say(f"Open {paths.report} in a browser to see them, with their figures.")


def summarise_stores(paths: OutputPaths) -> None:
    """Names the skipped files, and says where the stores are listed."""
    files = [file for files in read_marker(paths.catalog).get("datasets", {}).values() for file in files]
    if skipped := [f"{file['file']} ({file['skipped']})" for file in files if file["skipped"]]:
        warn(f"skipped {len(skipped):,} of {len(files):,} files: {listing(skipped, 10)}")
    say(f"{paths.file_list} lists each file with its store.")


def relay_errors(paths: OutputPaths, on_cluster: bool) -> None:
    """Shows each distinct message that the failed jobs left."""
    messages = list(dict.fromkeys((paths.errors / name).read_text() for name in names_in(paths.errors)))
    if not messages and (error := write_error(paths.hidden)):
        messages = [explanation(OSError(error.errno, error.strerror, str(paths.output))) or str(error)]
    for message in messages:
        complain(message)
    if not messages and on_cluster:
        complain(UNEXPLAINED, after_job_errors=True)


def clear_job_messages(paths: OutputPaths) -> None:
    """Shows the jobs' note on their scratch folder, and removes all that they left. No job may still be running."""
    with suppress(OSError):
        say(paths.scratch_note.read_text())
    remove(paths.errors)


def explain_full_disk(message: str) -> str | None:
    """A plain message for Snakemake's traceback, if that is about a full disk under the working directory."""
    for code in FULL:
        if f"[Errno {code}]" in message:
            return f"Error: {explanation(OSError(code, os.strerror(code), os.getcwd()))}"
    return None


@contextmanager
def exit_on_error() -> Iterator[None]:
    """Ends the process with the message of an expected error, which Snakemake would wrap in a traceback."""
    try:
        yield
    except Exception as error:
        if (message := explanation(error)) is None:
            raise
        print(f"Error: {printable(message)}", file=sys.stderr, flush=True)
        atexit._run_exitfuncs()  # releases the lock, and removes Snakemake's temporary folders
        os._exit(1)

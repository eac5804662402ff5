"""All use of Snakemake's Python objects: its workflow, its logger and its command line.

Little of this is public in Snakemake. tests/pipeline/test_snakemake_adapter.py names what a new version has broken.
"""

import argparse
import atexit
import io
import logging
import os
import re
import threading
from collections.abc import AsyncIterator, Callable, Iterable, Iterator
from contextlib import contextmanager, nullcontext, redirect_stderr
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from snakemake.exceptions import IncompleteCheckpointException
from snakemake.io import directory
from snakemake.logging import LogEvent, logger

from cubetally.system.deferred import deferred

COMMANDS = {  # the workflow's method for each
    "--list-untracked": "list_untracked",
    "--archive": "archive",
    "--export-cwl": "export_cwl",
    "--generate-unit-tests": "generate_unit_tests",
}
IncompleteCheckpoint = IncompleteCheckpointException


class SnakemakeJob(NamedTuple):
    """A job in Snakemake's DAG, of any rule."""

    rule: str
    outputs: list[Path]
    logs: list[Path]


def as_output(path: Path) -> Any:
    """A path as a rule's output. A Zarr store is a folder."""
    return directory(str(path)) if path.suffix == ".zarr" else str(path)


def _described(job: Any) -> SnakemakeJob:
    return SnakemakeJob(job.rule.name, list(map(Path, job.output)), list(map(Path, job.log)))


class SnakemakeWorkflow:
    """A Snakefile's `workflow` object. What concerns the execution is known only once Snakemake builds the DAG."""

    def __init__(self, workflow: Any) -> None:
        self._workflow = workflow
        self.is_module = not workflow.modifier.is_main_snakefile()  # holds only while the Snakefile is being read
        self.is_main_process: bool = workflow.is_main_process  # a cluster job reads the Snakefile again
        self.config_files: list[Path] = list(workflow.overwrite_configfiles or ())  # given with `--configfile`

    @property
    def targets(self) -> set[str]:
        """The rules and files named on the command line."""
        return set(self._workflow.dag_settings.targets)

    @property
    def is_dry_run(self) -> bool:
        """Whether `--dry-run` was given."""
        return bool(self._workflow.dryrun)

    @property
    def executes(self) -> bool:
        """Whether jobs will run. They do not with `--dry-run`, `--touch`, `--dag` and the like."""
        return self._workflow.executor_plugin is not None and not self._workflow.dryrun and not self._workflow.touch

    @property
    def forces_all(self) -> bool:
        """Whether `--forceall` was given."""
        return bool(self._workflow.dag_settings.forceall)

    @property
    def forced_outputs(self) -> list[str]:
        """The outputs of the rules and the files that `--forcerun` or `--force` named. They may hold wildcards."""
        dag = self._workflow.dag
        return [*map(str, dag.forcefiles), *(str(path) for rule in dag.forcerules for path in rule.output)]

    @property
    def touches(self) -> bool:
        """Whether `--touch` was given."""
        return bool(self._workflow.touch)

    @property
    def storage_options(self) -> list[str]:
        """Those given of the options that change where outputs go. They are known while the Snakefile is read."""
        storage = self._workflow.storage_settings
        given = {"--default-storage-provider": "default_storage_provider", "--all-temp": "all_temp"}
        return [option for option, name in given.items() if getattr(storage, name, None)]

    @property
    def submits_immediately(self) -> bool:
        """Whether `--immediate-submit` was given."""
        return bool(getattr(self._workflow.remote_execution_settings, "immediate_submit", False))

    @property
    def batched_outputs(self) -> list[str] | None:
        """The outputs of the rule that `--batch` names, if it was given."""
        batch = self._workflow.dag_settings.batch
        return batch and [str(path) for path in self._workflow.get_rule(batch.rulename).output]

    def makers(self, path: str) -> list[list[str]]:
        """The outputs of each rule that can make a file."""
        rules = self._workflow.dag.output_index.match_producers(path)
        return [list(map(str, rule.output)) for rule in rules]

    @property
    def all_outputs(self) -> list[str]:
        """The outputs of all rules, which may hold wildcards."""
        return [str(path) for rule in self._workflow.rules for path in rule.output]

    @property
    def is_local(self) -> bool:
        """Whether the executor runs jobs on this machine."""
        return bool(self._workflow.local_exec)

    @property
    def cluster_jobs(self) -> int | None:
        """How many cluster jobs may run at once, or None for a local run. A dry run with `--jobs` alone has some."""
        limits = self._workflow.resource_settings
        if self.is_local and not (self.is_dry_run and limits.nodes and not limits.cores):
            return None
        return limits.nodes or 1

    @property
    def local_cores(self) -> int:
        """The cores of this machine that the run may use."""
        limits = self._workflow.resource_settings
        return (limits.cores if self.cluster_jobs is None else limits.local_cores) or os.cpu_count() or 1

    @property
    def uses_conda(self) -> bool:
        """Whether jobs run in their conda environment."""
        return any(method.name == "CONDA" for method in self._workflow.deployment_settings.deployment_method)

    @property
    def deploys_software(self) -> bool:
        """Whether jobs run with other software than this process: from conda, a container or environment modules."""
        return bool(self._workflow.deployment_settings.deployment_method)

    @property
    def calls_handlers(self) -> bool:
        """Whether the main process will call this Snakefile's `onsuccess` and `onerror`."""
        has_hooks = self._workflow.remote_exec or not getattr(self._workflow.execution_settings, "no_hooks", True)
        return has_hooks and not self.is_module

    @property
    def retries(self) -> int:
        """How often a failed job is tried again."""
        return self._workflow.execution_settings.retries

    def cancel_retries(self) -> None:
        """Tries no failed job again from now on."""
        self._workflow.execution_settings.retries = 0

    def set_default_target(self, rule: str) -> None:
        """Makes a rule of an included Snakefile the default, which `default_target: True` there does not."""
        self._workflow.default_target = rule

    def rerun_incomplete(self) -> None:
        """Acts as if `--rerun-incomplete` had been given."""
        self._workflow.dag_settings.force_incomplete = True

    def force(self, outputs: Iterable[Path]) -> None:
        """Runs the jobs that make these files, as `--forcerun` would."""
        self._workflow.dag.forcefiles.update(map(str, outputs))

    def run_locally(self, output: Path) -> None:
        """Makes the rule with this output a local rule, after the Snakefile has been read."""
        self._workflow.localrules(*(rule.name for rule in self._workflow.rules if str(output) in rule.output))

    def on_unlock(self, callback: Callable[[], None]) -> None:
        """Calls `callback` before `--unlock` removes Snakemake's own lock."""
        self._before("unlock", callback)

    def on_command(self, callback: Callable[[str], None]) -> None:
        """Calls `callback` with the option, before Snakemake acts on one of `COMMANDS`."""
        for option, method in COMMANDS.items():
            self._before(method, partial(callback, option))

    def _before(self, method: str, callback: Callable[[], None]) -> None:
        original = getattr(self._workflow, method)

        def replacement(*arguments: Any, **options: Any) -> Any:
            callback()
            return original(*arguments, **options)

        setattr(self._workflow, method, replacement)

    def before_jobs(self, callback: Callable[[list[SnakemakeJob]], None]) -> None:
        """Calls `callback` with the jobs that have yet to run: before the first starts, and after each checkpoint."""
        dag, persistence = self._workflow.dag, self._workflow.persistence
        postprocess = dag.postprocess

        async def replacement(*arguments: Any, **options: Any) -> None:
            await postprocess(*arguments, **options)
            callback(list(map(_described, dag.needrun_jobs())))

        dag.postprocess = replacement
        # From here on, an error of ours may end the process while Snakemake holds its lock.
        atexit.register(lambda: getattr(persistence, "_lockfile", None) and persistence.unlock())

    def on_delete_all_output(self, callback: Callable[[list[SnakemakeJob], bool], None]) -> None:
        """Calls `callback` with all jobs and whether this is a dry run, before their outputs are deleted."""
        dag = self._workflow.dag
        clean = dag.clean

        async def replacement(only_temp: bool = False, dryrun: bool = False) -> None:
            if not only_temp:
                callback(list(map(_described, dag.jobs)), dryrun)
            await clean(only_temp=only_temp, dryrun=dryrun)

        dag.clean = replacement

    def amend_summary(self, hidden: Path, more: Callable[[], Iterable[dict[str, str]]]) -> None:
        """Makes `--summary` leave out the files in the folder `hidden`, and end with `more` rows."""
        dag = self._workflow.dag
        summary = dag.summary

        async def replacement(detailed: bool = False) -> AsyncIterator[str]:
            lines = [line async for line in summary(detailed=detailed)]
            for line in lines:
                if not Path(line.partition("\t")[0]).is_relative_to(hidden):
                    yield line
            for row in more():
                yield "\t".join(row.get(column, "-") for column in lines[0].split("\t"))

        dag.summary = replacement

    def after_job(self, callback: Callable[[SnakemakeJob], None]) -> None:
        """Calls `callback` with each job that has succeeded, once Snakemake has touched its outputs."""
        dag = self._workflow.dag
        check = dag.check_and_touch_output

        async def replacement(job: Any, *arguments: Any, **options: Any) -> None:
            await check(job, *arguments, **options)
            callback(_described(job))

        dag.check_and_touch_output = replacement


def exit_promptly() -> None:
    """Keeps the process from waiting up to a second, after its last job, for the timer of `--max-jobs-per-timespan`."""
    from snakemake.scheduling.job_scheduler import JobScheduler

    def wake_later(scheduler: Any, delay: float) -> None:
        timer = threading.Timer(delay, scheduler._open_jobs.release)
        timer.daemon = True
        timer.start()

    JobScheduler._schedule_reevalutation = wake_later  # Snakemake's spelling


# The logger


def say(text: str) -> None:
    """Writes to the console and to Snakemake's log file."""
    logger.info(printable(text))


def warn(text: str) -> None:
    """Like `say`, for a warning."""
    logger.warning(f"Warning: {printable(text)}")


def complain(text: str, *, after_job_errors: bool = False) -> None:
    """Like `say`, for an error. With `after_job_errors`, the log filter first shows the reports that it held back."""
    logger.error(f"Error: {printable(text)}", extra={"after_job_errors": after_job_errors})


def printable(text: str) -> str:
    """The text with escapes for the bytes of file names that are not UTF-8."""
    return text.encode(errors="backslashreplace").decode()


def on_logged_error(callback: Callable[[str], str | None]) -> None:
    """Calls `callback` with each error, before the failed job's retry is decided. It may return a better message."""

    def notice(record: logging.LogRecord) -> bool:
        if record.levelno >= logging.ERROR and (message := callback(str(record.msg))):
            record.msg = message
        return True

    logger.filters.insert(0, notice)  # before any that hides the record


ROUTINE_EVENTS = {
    LogEvent.WORKFLOW_STARTED,
    LogEvent.RESOURCES_INFO,
    LogEvent.RUN_INFO,
    LogEvent.JOB_INFO,
    LogEvent.GROUP_INFO,
    LogEvent.JOB_STARTED,
    LogEvent.JOB_FINISHED,
    LogEvent.PROGRESS,
}
# A message that is not listed is shown, so that a new Snakemake can make the console louder but never hide anything.
ROUTINE = re.compile(
    r"host: |Assuming unrestricted|Building DAG|Using shell|Provided |Rules claiming|Conda environments: ignored"
    r"|Select jobs|Processed \d+ potential|Complete log|Elapsed time|Reasons:|Some jobs were triggered|Rules with prov"
    r"|\d+ jobs have|Activating conda|Shutting down|Removing output files|Job \d+ has been submitted|Submitted "
    r"|SLURM run ID|Cleaning up SLURM|Updating checkpoint|DAG of jobs will be|Touching output"
    r"|Nothing to be done|This was a dry-run|\s*\Z"
)
FAILED_COMMAND = re.compile(r"RuleException:\s+CalledProcessError|Exiting because a job")
FAILED_RUN = re.compile(r"WorkflowError:\s+At least one job")


@contextmanager
def filtered_console() -> Iterator[None]:
    """Keeps Snakemake's account of each job off the console. Its log file still gets everything."""
    log_filter = _LogFilter()

    def install(_record: logging.LogRecord) -> bool:
        # Snakemake makes its handlers only once it runs, and has no hook for that.
        for handler in _console_handlers():
            handler.addFilter(log_filter)
        return True

    logger.addFilter(install)
    try:
        yield
    finally:
        logger.removeFilter(install)


def _console_handlers() -> list[logging.Handler]:
    return [handler for handler in logger.handlers if not isinstance(handler, logging.FileHandler)]


class _LogFilter(logging.Filter):
    """Hides routine messages. Reports of failed jobs are shown at the end, and only if the jobs left no message."""

    def __init__(self) -> None:
        super().__init__()
        self._held: list[logging.LogRecord] = []
        self._is_explained = False

    def filter(self, record: logging.LogRecord) -> bool:
        event, text = getattr(record, "event", None), str(record.msg or "")
        if getattr(record, "after_job_errors", False) or (FAILED_RUN.match(text) and not self._is_explained):
            self._show_held()
            return True
        if record.pathname == __file__:  # from `say`, `warn` or `complain`
            self._is_explained |= record.levelno >= logging.ERROR
            return True
        if event in (LogEvent.JOB_ERROR, LogEvent.GROUP_ERROR):
            self._held.append(record)
            return False
        if FAILED_COMMAND.match(text) or FAILED_RUN.match(text):
            return False
        return record.levelno > logging.INFO or not (event in ROUTINE_EVENTS or ROUTINE.match(text))

    def _show_held(self) -> None:
        while self._held:
            record = self._held.pop(0)
            for handler in _console_handlers():
                handler.emit(record)


# The command line


class UsageError(Exception):
    """Snakemake refused its arguments. The message is its reason, without its hundred lines of usage."""

    def __init__(self, reason: str, status: int | str) -> None:
        super().__init__(reason)
        self.status = status  # that Snakemake would exit with


class CommandLine:
    """Snakemake's arguments, parsed and merged with their profiles."""

    def __init__(self, snakefile: Path, arguments: list[str]) -> None:
        with deferred("pandas"):  # a third of Snakemake's start, and only for a report of its Slurm plugin
            from snakemake.cli import parse_args

        stderr = io.StringIO()
        try:
            with redirect_stderr(stderr):
                self._parser, self._options = parse_args([f"--snakefile={snakefile}", *arguments])
        except SystemExit as stop:
            if not stop.code:  # `--help` or `--version`
                raise
            reason = re.split("error: ", stderr.getvalue(), flags=re.IGNORECASE)[-1].strip()
            raise UsageError(reason, stop.code) from None
        self.targets: list[str] = self._options.targets
        self.directory: Path | None = self._options.directory

    def execute(self, config_file: Path, show_jobs: bool) -> bool:
        """Runs Snakemake in this process, by default on all cores, and returns whether it succeeded."""
        from snakemake.cli import args_to_api
        from snakemake.utils import available_cpu_count

        options = self._options
        options.configfile = [config_file, *options.configfile]
        if options.cores is None and options.jobs is None and options.executor in (None, "local"):
            options.cores = available_cpu_count()
        with nullcontext() if show_jobs or _asks_for_output(options) else filtered_console():
            return bool(args_to_api(options, self._parser))


def _asks_for_output(options: argparse.Namespace) -> bool:
    return bool(options.verbose or options.printshellcmds or options.debug_dag or options.logger)


def finds_profile(name: str) -> bool:
    """Whether Snakemake finds a profile of this name or path by itself."""
    from snakemake.cli import get_profile_dir

    return get_profile_dir(name) is not None


def print_exception(error: Exception) -> None:
    """Reports an exception as the `snakemake` command would."""
    from snakemake import exceptions

    exceptions.print_exception(error)

"""Keeps Snakemake's account of each job off the console, where it would bury ours. Its log file still gets all."""

import logging
import re
from collections.abc import Iterator
from contextlib import contextmanager

from snakemake.logging import logger
from snakemake_interface_logger_plugins.common import LogEvent

from cubetally.driver import console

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
    r"|\d+ jobs have|Activating conda|Shutting down|Removing output files|Job \d+ has been submitted|Submitted |\s*\Z"
)
FAILED_JOB = re.compile(r"RuleException|Exiting because a job|WorkflowError:\s+At least one job")


@contextmanager
def calm_console() -> Iterator[None]:
    sieve = _Sieve()
    logger.addFilter(sieve)
    try:
        yield
    finally:
        logger.removeFilter(sieve)


class _Sieve(logging.Filter):
    """Holds back the reports of failed jobs to the end. They are shown only if the jobs left no words of their own."""

    def __init__(self) -> None:
        super().__init__()
        self._held: list[logging.LogRecord] = []
        self._is_explained = False

    def filter(self, record: logging.LogRecord) -> bool:
        event, text = getattr(record, "event", None), str(record.msg or "")
        if record.pathname == console.__file__:
            self._is_explained |= record.levelno >= logging.ERROR
            return True
        if event in (LogEvent.JOB_ERROR, LogEvent.GROUP_ERROR):
            self._held.append(record)
        elif FAILED_JOB.match(text):
            if text.startswith("WorkflowError") and not self._is_explained:  # the last word of a failed run
                _emit(self._held, to_console=True)
                return True
        elif record.levelno > logging.INFO or not (event in ROUTINE_EVENTS or ROUTINE.match(text)):
            return True
        _emit([record], to_console=False)
        return False


def _emit(records: list[logging.LogRecord], to_console: bool) -> None:
    for handler in logger.handlers:
        if isinstance(handler, logging.FileHandler) != to_console:
            for record in records:
                handler.handle(record)

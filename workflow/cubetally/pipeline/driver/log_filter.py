"""Keeps Snakemake's account of each job off the console, where it would bury ours. Its log file still gets all."""

import logging
import re
from collections.abc import Iterator
from contextlib import contextmanager

from snakemake.logging import LogEvent, logger

from cubetally.pipeline.driver import console
from cubetally.pipeline.driver.closing import UNEXPLAINED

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
    r"|SLURM run ID|Cleaning up SLURM|Nothing to be done|This was a dry-run|\s*\Z"
)
FAILED_COMMAND = re.compile(r"RuleException:\s+CalledProcessError|Exiting because a job")
LAST_WORD = re.compile(r"WorkflowError:\s+At least one job")


@contextmanager
def calm_console() -> Iterator[None]:
    sieve = _Sieve()

    def fit_sieve(_record: logging.LogRecord) -> bool:
        """Snakemake makes its handlers only once it runs, and has no hook for that."""
        for handler in _consoles():
            handler.addFilter(sieve)
        return True

    logger.addFilter(fit_sieve)
    try:
        yield
    finally:
        logger.removeFilter(fit_sieve)


def _consoles() -> list[logging.Handler]:
    return [handler for handler in logger.handlers if not isinstance(handler, logging.FileHandler)]


class _Sieve(logging.Filter):
    """Holds back the reports of failed jobs to the end. They are shown only if the jobs left no words of their own."""

    def __init__(self) -> None:
        super().__init__()
        self._held: list[logging.LogRecord] = []
        self._is_explained = False

    def filter(self, record: logging.LogRecord) -> bool:
        event, text = getattr(record, "event", None), str(record.msg or "")
        if text.endswith(UNEXPLAINED) or (LAST_WORD.match(text) and not self._is_explained):
            self._release()
            return True
        if record.pathname == console.__file__:
            self._is_explained |= record.levelno >= logging.ERROR
            return True
        if event in (LogEvent.JOB_ERROR, LogEvent.GROUP_ERROR):
            self._held.append(record)
            return False
        if FAILED_COMMAND.match(text) or LAST_WORD.match(text):
            return False
        return record.levelno > logging.INFO or not (event in ROUTINE_EVENTS or ROUTINE.match(text))

    def _release(self) -> None:
        while self._held:
            record = self._held.pop(0)
            for handler in _consoles():
                handler.emit(record)

"""Acts on the errors that Snakemake logs, as they happen."""

import os
from logging import ERROR, LogRecord
from typing import Any

from snakemake.logging import logger

from cubetally.pipeline.paths import OutputPaths
from cubetally.system.disks import FULL
from cubetally.system.explanations import explanation


def listen(workflow: Any, paths: OutputPaths) -> None:
    def notice(record: LogRecord) -> bool:
        if record.levelno >= ERROR:
            # A failure is logged before its retry is decided. The run is lost, and each retry would wait in the queue.
            if paths.fatal.exists():
                workflow.execution_settings.retries = 0
            _explain_full_disk(record)
        return True

    logger.filters.insert(0, notice)  # before any that hides the record


def _explain_full_disk(record: LogRecord) -> None:
    """Snakemake's own records lie in the working directory, and it meets a full disk there with a traceback."""
    for code in FULL:
        if f"[Errno {code}]" in str(record.msg):
            record.msg = f"Error: {explanation(OSError(code, os.strerror(code), os.getcwd()))}"

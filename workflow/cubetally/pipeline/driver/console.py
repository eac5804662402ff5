"""Speaks through Snakemake's logger, so that the words reach the console and its log file."""

import atexit
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager

from snakemake.logging import logger

from cubetally.system.explanations import explanation


def say(text: str) -> None:
    logger.info(_printable(text))


def warn(text: str) -> None:
    logger.warning(f"Warning: {_printable(text)}")


def complain(text: str) -> None:
    logger.error(f"Error: {_printable(text)}")


@contextmanager
def stopping_on_error() -> Iterator[None]:
    """Snakemake would wrap any exception of ours in a traceback."""
    try:
        yield
    except Exception as error:
        if (message := explanation(error)) is None:
            raise
        print(f"Error: {_printable(message)}", file=sys.stderr, flush=True)
        atexit._run_exitfuncs()  # frees the output folder, and removes Snakemake's temporary ones
        os._exit(1)


def _printable(text: str) -> str:
    return text.encode(errors="backslashreplace").decode()

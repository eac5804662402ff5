"""Reads files' headers for the plan, in a process of its own."""

from collections.abc import Callable

from cubetally.cf.opening import open_cube
from cubetally.config.specs import Reading
from cubetally.errors import BadFile
from cubetally.processes.watchdog import patience
from cubetally.storage.opening import open_source
from cubetally.survey.codec import dump_facts
from cubetally.survey.facts import facts_of

# Far more than a header takes. The rate allows for large coordinates.
PATIENCE_SECONDS, BYTES_PER_SECOND = 15, 5e6


def start(reading: Reading) -> Callable[[str], bytes | str]:
    def read(path: str) -> bytes | str:
        """The file's facts, or why it is bad."""
        try:
            with patience(path, PATIENCE_SECONDS, BYTES_PER_SECOND), open_source(path) as source:
                return dump_facts([facts_of(open_cube(source, reading))])
        except BadFile as error:
            return error.cause

    return read

"""Reads files' headers for the plan, in a process of its own."""

from collections.abc import Callable

from cubetally.cf.opening import decode_source
from cubetally.config.specs import Reading
from cubetally.dataset.header import header_of
from cubetally.dataset.header_codec import dump_headers
from cubetally.errors import BadFile
from cubetally.io.opening import open_source
from cubetally.system.isolation import patience

# Far more than a header takes. The rate allows for large coordinates.
PATIENCE_SECONDS, BYTES_PER_SECOND = 15, 5e6


def start(reading: Reading) -> Callable[[str], bytes | str]:
    def read(path: str) -> bytes | str:
        """The file's facts, or why it is bad."""
        try:
            with patience(path, PATIENCE_SECONDS, BYTES_PER_SECOND), open_source(path) as source:
                return dump_headers([header_of(decode_source(source, reading))])
        except BadFile as error:
            return error.cause

    return read

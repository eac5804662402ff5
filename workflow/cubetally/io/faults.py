"""Tells a damaged input from a machine that is short of something."""

import errno
import os
from collections.abc import Iterator
from contextlib import contextmanager

from cubetally.errors import BadFile, UserError

NETCDF_NO_MEMORY = -61
MACHINE_FAULTS = {errno.ENOSPC, errno.EDQUOT, errno.EMFILE, errno.ENFILE}


class Damaged(Exception):
    """Stored bytes make no sense. The reader that knows the file's path turns this into BadFile."""


def blame(error: Exception, path: str, part: str = "") -> Exception:
    """What to raise for an error that was met while reading `part` of the file."""
    number = getattr(error, "errno", None)
    if isinstance(error, UserError | MemoryError) or number in MACHINE_FAULTS:
        return error
    if number in (errno.ENOMEM, NETCDF_NO_MEMORY) or "memory allocation" in str(error).lower():
        return MemoryError(f"out of memory while reading {path}")
    if number == errno.ENOENT and not part:
        if os.path.islink(path):
            return BadFile(path, f"a dangling link to {os.readlink(path)}")
        return BadFile(path, "the file does not exist")
    reason = getattr(error, "strerror", None) or str(error) or type(error).__name__
    state = "unreadable" if isinstance(number, int) and number > 0 else "damaged"
    return BadFile(path, f"{part} is {state}: {reason}" if part else f"{state}: {reason}")


@contextmanager
def blaming(path: str, part: str = "") -> Iterator[None]:
    """Libraries raise almost anything on damaged bytes."""
    try:
        yield
    except Exception as error:
        raise blame(error, path, part) from None


def check_link(path: str) -> None:
    """A link whose target was never fetched, as git-annex leaves them, must not pass for an absent file."""
    if os.path.islink(path) and not os.path.exists(path):
        raise Damaged(f"a dangling link to {os.readlink(path)}")


def truncated(path: str, size: int, expected: int) -> BadFile:
    return BadFile(path, f"truncated: it has {size:,} of {expected:,} bytes; copy or download it again")

"""What goes wrong in reading: errors become BadFile, unless the machine is at fault, and some parts go unread."""

import errno
import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

from cubetally.errors import BadFile, UserError

NETCDF_NO_MEMORY = -61
MACHINE_FAULTS = {errno.ENOSPC, errno.EDQUOT, errno.EMFILE, errno.ENFILE}
OTHER_NAME = "it has another name in this file"


class Damaged(Exception):
    """Stored bytes make no sense. The reader that knows the file's path turns this into BadFile."""


def blame(error: Exception, path: str, part: str = "") -> Exception:
    """The exception to raise for an error that was met while reading `part` of the file at `path`.

    That is BadFile, which a run may skip, unless the machine lacks memory, disk space or file descriptors.
    """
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
    """Pass every exception of the block through `blame`, since libraries raise almost anything on damaged bytes."""
    try:
        yield
    except Exception as error:
        raise blame(error, path, part) from None


def check_link(path: str) -> None:
    """Raise Damaged for a dangling link, as git-annex leaves them, so that it does not pass for an absent chunk."""
    if os.path.islink(path) and not os.path.exists(path):
        raise Damaged(f"a dangling link to {os.readlink(path)}")


def truncated(path: str, size: int, expected: int) -> BadFile:
    """The error for a file that has `size` bytes where its header promises `expected`."""
    return BadFile(path, f"truncated: it has {size:,} of {expected:,} bytes; copy or download it again")


def loses_values(unreadable: str, reason: str, arrays: Iterable[str]) -> bool:
    """Whether an entry of `Source.unreadable` stands for values that go unread.

    An attribute does not, nor another name of an array, nor a compound whose members are among `arrays`.
    """
    if ":" in unreadable or reason.startswith(OTHER_NAME):
        return False
    return not any(name.startswith(f"{unreadable}.") for name in arrays)

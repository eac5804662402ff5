"""Tells the failures that are not bugs from those that are, and words them for the user."""

import errno

from cubetally.errors import UserError
from cubetally.system.disks import FULL

OUT_OF_MEMORY = (
    "ran out of memory. Run with fewer `--cores`, or set `memory_mb` to what this machine or queue gives one job. "
    "The finished work is kept."
)
FORBIDDEN = (errno.EROFS, errno.EACCES, errno.EPERM, errno.ENOTDIR, errno.EEXIST)


class TransientError(UserError):
    """A failure that may not recur on another node, or with more memory."""


def is_fatal(error: BaseException) -> bool:
    """Whether another attempt would fail alike."""
    if isinstance(error, OSError):
        return error.errno in (*FULL, *FORBIDDEN)
    return isinstance(error, UserError) and not isinstance(error, TransientError)


def explanation(error: BaseException) -> str | None:
    """The message to show for the error, or None for a bug, which keeps its traceback."""
    if isinstance(error, UserError):
        return str(error)
    if isinstance(error, MemoryError):
        return f"A job {OUT_OF_MEMORY}"
    if not isinstance(error, OSError) or error.errno is None:
        return None
    place = f" ({error.filename})" if error.filename else ""
    if error.errno in FULL:
        return (
            f"The disk is full, or the quota is used up: {error.strerror}{place}. Free some space, move `output` to a "
            "larger disk, or set `convert: false`. Then run again: the finished work is kept."
        )
    if error.errno in FORBIDDEN:
        return f"{error.strerror}{place}. Check the permissions, and that `output` is a folder that you can write to."
    return f"{error.strerror}{place}. Once that is mended, run again: the finished work is kept."

"""Files and folders appear whole or not at all: they are written under another name, then renamed."""

import errno
import os
import shutil
import socket
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from cubetally.errors import UserError
from cubetally.system.disks import UNFINISHED, is_full

PERMIT_VARIABLE = "CUBETALLY_PERMIT"  # names a file that must exist for this process to publish anything
AT_FDCWD, RENAME_EXCHANGE = -100, 2  # as Linux defines them

_checks: list[Callable[[Path, Path], None]] = []


def unfinished_name(path: Path) -> Path:
    """A temporary name beside `path`, so that the rename stays on one file system. It names its writer."""
    return path.with_name(f"{UNFINISHED}{os.urandom(4).hex()}-{os.getpid()}-{socket.gethostname()}")


def remove(path: Path) -> None:
    """Remove what can be removed. NFS keeps a file that is still open, which must never fail a run."""
    if path.is_dir() and not path.is_symlink():
        shutil.rmtree(path, ignore_errors=True)
    else:
        with suppress(OSError):
            path.unlink()


def remove_drafts(folder: Path) -> None:
    """Remove the files and folders that writers have left unfinished in `folder`."""
    with suppress(OSError):
        for name in os.listdir(folder):
            if name.startswith(UNFINISHED):
                with suppress(OSError):  # renamed first, so that its writer cannot publish what is left of it
                    remove((folder / name).rename(unfinished_name(folder / name)))


def require_permit(permit: str | None = None) -> None:
    """Stop a job whose run has ended: the file that `permit` or the environment names must exist."""
    if (permit := permit or os.environ.get(PERMIT_VARIABLE)) and not os.path.exists(permit):
        raise UserError("This job's run has ended, or its lock was removed with `--unlock`, so the job stops.")


@contextmanager
def before_publishing(check: Callable[[Path, Path], None]) -> Iterator[None]:
    """Within the block, `published` calls `check` with each finished draft and its path. It may raise to stop that."""
    _checks.append(check)
    try:
        yield
    finally:
        _checks.remove(check)


@contextmanager
def published(path: Path) -> Iterator[Path]:
    """Yield a name to write a file or folder under. It replaces `path` when the block succeeds."""
    path.parent.mkdir(parents=True, exist_ok=True)
    draft, old = unfinished_name(path), None
    try:
        yield draft
        require_permit()
        for check in _checks:
            check(draft, path)
        if path.is_dir() and _exchange(draft, path):  # a folder cannot be renamed over
            old = draft
        else:
            old = path.rename(unfinished_name(path)) if path.is_dir() else None
            draft.replace(path)
    except BaseException as error:
        # Libraries have odd words for a full disk, and removing the draft will hide the cause.
        lacks_room = isinstance(error, Exception) and not isinstance(error, UserError) and is_full(path.parent)
        remove(draft)
        if lacks_room:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC), str(path)) from error
        raise
    if old:
        remove(old)


def _exchange(first: Path, second: Path) -> bool:
    """Swap two names in one step, and say whether that worked. Linux can, but not on NFS."""
    import ctypes

    swap = getattr(ctypes.CDLL(None), "renameat2", None)
    return swap is not None and swap(AT_FDCWD, bytes(first), AT_FDCWD, bytes(second), RENAME_EXCHANGE) == 0


def write_bytes(path: Path, content: bytes) -> None:
    """Write a file, whole or not at all."""
    with published(path) as draft:
        draft.write_bytes(content)

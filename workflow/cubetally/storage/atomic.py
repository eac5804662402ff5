"""Files and folders appear whole or not at all: they are written under another name, then renamed."""

import os
import shutil
import socket
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

UNFINISHED = ".unfinished-"


def unfinished_name(path: Path) -> Path:
    """A sibling, so that the rename stays on one file system. It names its writer, so that stale ones can be told."""
    return path.with_name(f"{UNFINISHED}{os.urandom(4).hex()}-{os.getpid()}-{socket.gethostname()}")


def remove(path: Path) -> None:
    """Remove what can be removed. NFS keeps a file that is still open, which must never fail a run."""
    if path.is_dir() and not path.is_symlink():
        shutil.rmtree(path, ignore_errors=True)
    else:
        with suppress(OSError):
            path.unlink()


@contextmanager
def published(path: Path) -> Iterator[Path]:
    """Yield a name to write a file or folder under. It replaces `path` when the block succeeds."""
    path.parent.mkdir(parents=True, exist_ok=True)
    draft, old = unfinished_name(path), None
    try:
        yield draft
        if path.is_dir():  # a folder cannot be renamed over
            old = path.rename(unfinished_name(path))
        draft.replace(path)
    except BaseException:
        remove(draft)
        raise
    if old:
        remove(old)


def write_bytes(path: Path, content: bytes) -> None:
    with published(path) as draft:
        draft.write_bytes(content)

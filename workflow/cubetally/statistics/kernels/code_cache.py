"""Keeps compiled kernels on disk, in the first folder that can be written. With none, each job compiles its own."""

import hashlib
import os
import tempfile
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

DIGEST_BYTES = 32


def load(key: str) -> bytes | None:
    for folder in folders():
        with suppress(OSError):
            content = (folder / key).read_bytes()
            code = content[DIGEST_BYTES:]
            if content[:DIGEST_BYTES] == _digest(key, code):  # false too while another job is writing it
                return code
    return None


def save(key: str, code: bytes) -> None:
    for folder in folders():
        with suppress(OSError):
            folder.mkdir(parents=True, exist_ok=True)
            (folder / key).write_bytes(_digest(key, code) + code)
            return


def folders() -> Iterator[Path]:
    if chosen := os.environ.get("NUMBA_CACHE_DIR"):
        yield Path(chosen, "cubetally")
        return
    yield Path(__file__).with_name("__pycache__")
    home = Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"))
    if home.is_absolute():
        yield home / "cubetally"
    with suppress(OSError):
        temporary = Path(tempfile.gettempdir(), f"cubetally-kernels-{os.getuid()}")
        temporary.mkdir(0o700, exist_ok=True)
        status = temporary.lstat()
        if status.st_uid == os.getuid() and not status.st_mode & 0o077:  # never run code that others could put there
            yield temporary


def _digest(key: str, code: bytes) -> bytes:
    return hashlib.sha256(key.encode() + code).digest()

"""Keeps compiled kernels on disk, in the first folder that can be written. With none, each job compiles its own."""

import hashlib
import os
import tempfile
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from cubetally.machine.scratch import cache_folder, private_folder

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
    home = Path(cache_folder())
    if home.is_absolute():
        yield home / "cubetally"
    with suppress(OSError):
        if temporary := private_folder(tempfile.gettempdir()):
            yield Path(temporary)


def _digest(key: str, code: bytes) -> bytes:
    return hashlib.sha256(key.encode() + code).digest()

"""Files of serialized data that carry a checksum, which is checked whenever they are read.

Layout: a mark that names the kind of file and its format (32 bytes), the serialized content, and the XXH3 checksum
of both (8 bytes). A JSON object carries its checksum as its last entry.
"""

import json
import mmap
import os
from pathlib import Path
from typing import Any

from xxhash import xxh3_64

from cubetally.errors import UserError
from cubetally.system import serialization
from cubetally.system.atomic import published

MARK_BYTES = 2 * serialization.ALIGNMENT
CHECKSUM_BYTES = 8
READ_BYTES = 2**20
JSON_ENTRY = b', "checksum": "'


class DamagedFile(UserError):
    """A file that cubetally wrote no longer holds what was written. Whatever rests on it must be made again."""

    def __init__(self, path: Path) -> None:
        super().__init__(path)
        self.path = path

    def __str__(self) -> str:
        return f"{self.path} is damaged. Run the workflow again to make it anew."


class OtherFormat(UserError):
    """A file is whole, but its mark is not the expected one."""


def save(path: Path, mark: str, content: Any) -> None:
    """Write the file, whole or not at all. `mark` reads like "cubetally table 2"."""
    checksum = xxh3_64()
    with published(path) as draft, draft.open("wb") as file:
        for piece in (padded_mark(mark), *serialization.pieces(content)):
            checksum.update(piece)
            file.write(piece)
        file.write(checksum.digest())


def load(path: Path, mark: str) -> Any:
    """The content that was saved. Its arrays are read-only views of the file, and take memory only where used."""
    with path.open("rb") as file:
        end = os.fstat(file.fileno()).st_size - CHECKSUM_BYTES
        found = file.read(MARK_BYTES)
        checksum = xxh3_64(found)
        for start in range(MARK_BYTES, end, READ_BYTES):  # through the map, every page would count as memory in use
            checksum.update(file.read(min(READ_BYTES, end - start)))
        if file.read() != checksum.digest():
            raise DamagedFile(path)
        if found != padded_mark(mark):
            raise OtherFormat(f"{path} is from another version of cubetally. Use that one, or delete it and run again.")
        mapped = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
    return serialization.loads(memoryview(mapped)[MARK_BYTES:end])


def is_whole(path: Path, mark: str) -> bool:
    """Whether `load` would succeed."""
    try:
        load(path, mark)
    except (FileNotFoundError, DamagedFile, OtherFormat):
        return False
    return True


def is_damaged(path: Path) -> bool:
    """Whether a file of any mark fails its checksum."""
    try:
        load(path, "")
    except UserError as error:
        return isinstance(error, DamagedFile)
    return False


def to_json(content: dict[str, Any]) -> bytes:
    """A JSON object with its checksum. It must have an entry."""
    start = json.dumps(content, allow_nan=False).encode()[:-1]
    return start + JSON_ENTRY + xxh3_64(start).hexdigest().encode() + b'"}'


def from_json(text: bytes) -> dict[str, Any]:
    """The object of `to_json`, or one of release 1, which has no checksum. Raises ValueError if it is damaged."""
    content = json.loads(text)
    if not isinstance(content, dict):
        raise ValueError("it is not a JSON object")
    if content.pop("checksum", None) not in (None, xxh3_64(text.rpartition(JSON_ENTRY)[0]).hexdigest()):
        raise ValueError("its checksum is wrong")
    return content


def padded_mark(mark: str) -> bytes:
    """The bytes with which a file of this mark starts."""
    return mark.encode().ljust(MARK_BYTES)

"""Notices that an input has changed, from sizes and times alone."""

import hashlib
import json
import os
import stat
from collections.abc import Iterator
from dataclasses import dataclass

from cubetally.io.source import StrPath

METADATA_FILES = ("zarr.json", ".zgroup", ".zarray", ".zattrs", ".zmetadata")

Status = os.stat_result | int  # or the number of the error
Seen = frozenset[tuple[int, int]]  # the folders above, since links may form a loop


@dataclass(frozen=True)
class Fingerprint:
    """A digest that changes whenever a file or store does, with the input's size and kind."""

    digest: str
    size: int  # bytes, of the files that were looked at
    is_store: bool


def fingerprint(path: StrPath, mode: str = "chunks") -> Fingerprint:
    """The fingerprint of a file or store. With `mode` "metadata", a store's chunks are not looked at.

    An error, such as that of a missing file, becomes part of the digest and is never raised.
    """
    path = os.fspath(path)
    found = _status(path)
    is_store = not isinstance(found, int) and stat.S_ISDIR(found.st_mode)
    walk = _metadata_files if mode == "metadata" else _all_files
    lines, size = [], 0
    for name, status in walk(path, "", frozenset()) if is_store else [("", found)]:
        if isinstance(status, int):
            lines.append(f"{name}\0{status}")
        else:
            # The change time gives away a replacement that kept the size and the modification time.
            lines.append(f"{name}\0{status.st_size} {status.st_mtime_ns} {status.st_ctime_ns}")
            size += status.st_size
    text = "\0".join(sorted(lines)).encode(errors="surrogateescape")
    return Fingerprint(hashlib.blake2b(text, digest_size=12).hexdigest(), size, is_store)


def _status(path: str, folder: int | None = None) -> Status:
    try:
        return os.stat(path, dir_fd=folder)
    except OSError as error:
        return error.errno or 0


def _entries(folder: str) -> list[tuple[str, Status]]:
    try:
        handle = os.open(folder, os.O_RDONLY | os.O_DIRECTORY)  # spares the kernel a walk along each path
    except OSError as error:
        return [("", error.errno or 0)]
    try:
        return [(name, _status(name, handle)) for name in os.listdir(handle)]
    except OSError as error:
        return [("", error.errno or 0)]
    finally:
        os.close(handle)


def _all_files(folder: str, prefix: str, seen: Seen) -> Iterator[tuple[str, Status]]:
    """The name and status of every file below a folder."""
    for name, status in _entries(folder):
        if isinstance(status, int) or not stat.S_ISDIR(status.st_mode):
            yield prefix + name, status
        elif (identity := (status.st_dev, status.st_ino)) not in seen:
            yield from _all_files(f"{folder}/{name}", f"{prefix}{name}/", seen | {identity})


def _metadata_files(folder: str, prefix: str, seen: Seen) -> Iterator[tuple[str, Status]]:
    """The name and status of the Zarr metadata files in a folder and, if it is a group, below it."""
    present = [name for name in METADATA_FILES if os.path.lexists(f"{folder}/{name}")]
    yield from ((prefix + name, _status(f"{folder}/{name}")) for name in present)
    if ".zgroup" not in present and not ("zarr.json" in present and _is_group(f"{folder}/zarr.json")):
        return
    for name, status in _entries(folder):
        if isinstance(status, int) or not stat.S_ISDIR(status.st_mode):
            continue
        if (identity := (status.st_dev, status.st_ino)) not in seen:
            yield from _metadata_files(f"{folder}/{name}", f"{prefix}{name}/", seen | {identity})


def _is_group(document: str) -> bool:
    try:
        with open(document, "rb") as file:
            return json.load(file)["node_type"] == "group"
    except (OSError, ValueError, KeyError, TypeError):
        return False

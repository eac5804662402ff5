"""Notices that an input has changed, from sizes and times or ETags alone."""

import errno
import hashlib
import json
import os
import stat
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice

from cubetally.config.urls import is_url
from cubetally.errors import BadFile, UserError
from cubetally.io.bytestores.base import ByteStore, CannotList, Entry, Info, StrPath
from cubetally.io.bytestores.local import info_of
from cubetally.io.bytestores.registry import store_of
from cubetally.io.faults import blaming
from cubetally.io.formats import is_zipped_zarr

METADATA_FILES = ("zarr.json", ".zgroup", ".zarray", ".zattrs", ".zmetadata")
MOST_UNLISTED_CHUNKS = 100_000  # each takes a request

Status = os.stat_result | int  # or the number of the error
Seen = frozenset[tuple[int, int]]  # the folders above, since links may form a loop


@dataclass(frozen=True)
class Fingerprint:
    """A digest that changes whenever a file or store does, with the input's size and kind."""

    digest: str
    size: int  # bytes, of the files that were looked at
    is_store: bool  # a folder, or a zipped Zarr store


def fingerprint(path: StrPath, mode: str = "chunks", listed: Entry | None = None) -> Fingerprint:
    """The fingerprint of a file or store. With `mode` "metadata", a store's chunks are not looked at.

    `listed` is what a listing has just said of a URL, which saves a request. An error, such as that of a missing file,
    becomes part of the digest. Only a failure of the network or a refusal by a server is raised.
    """
    path = os.fspath(path)
    if is_url(path):
        return _of_url(store_of(path), path, mode, listed)
    found = _status(path)
    is_store = not isinstance(found, int) and stat.S_ISDIR(found.st_mode)
    walk = _metadata_files if mode == "metadata" else _all_files
    statuses = walk(path, "", frozenset()) if is_store else [("", found)]
    return _of_files(
        ((name, each if isinstance(each, int) else info_of(each)) for name, each in statuses),
        is_store or is_zipped_zarr(path),
    )


def _of_files(files: Iterable[tuple[str, Info | int]], is_store: bool) -> Fingerprint:
    lines, size = [], 0
    for name, info in files:
        if isinstance(info, int):
            lines.append(f"{name}\0{info}")
        else:
            lines.append(f"{name}\0{info.size} {info.version}")
            size += info.size
    text = "\0".join(sorted(lines)).encode(errors="surrogateescape")
    return Fingerprint(hashlib.blake2b(text, digest_size=12).hexdigest(), size, is_store)


def _of_url(files: ByteStore, url: str, mode: str, listed: Entry | None) -> Fingerprint:
    found = listed if listed and (listed.is_folder or listed.info) else files.find(url)
    if not found or not found.is_folder:
        return _of_files([("", (found and found.info) or errno.ENOENT)], is_zipped_zarr(url))
    if mode != "metadata":
        with suppress(CannotList):
            return _of_files(((entry.name, entry.info or 0) for entry in files.walk(url)), True)
    return _of_files(_named_files(files, url, mode), True)


def _named_files(files: ByteStore, url: str, mode: str) -> Iterator[tuple[str, Info | int]]:
    """The files of a remote store as its metadata names them, for a store that cannot or need not be listed whole."""
    from cubetally.io.zarr.zarr_store import store_contents

    try:
        with blaming(url):
            documents, chunks = store_contents(url)
    except BadFile:  # opening it will say why
        return
    yield from ((name, Info(len(text), hashlib.blake2b(text).hexdigest())) for name, text in documents.items())
    names = [] if mode == "metadata" else list(islice(chunks, MOST_UNLISTED_CHUNKS + 1))
    if len(names) > MOST_UNLISTED_CHUNKS:
        raise UserError(
            f"{url} has over {MOST_UNLISTED_CHUNKS:,} chunks, and this server must be asked for each to notice a "
            "change. Set `fingerprint: metadata`."
        )
    for name, info in zip(names, files.map(files.info, names), strict=True):
        yield name.removeprefix(url), info or errno.ENOENT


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

"""The manifest of a converted store: a file in it that records its origin, its files and their checksums."""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from xxhash import xxh3_64_hexdigest

from cubetally.io.bytestores.base import ByteStore
from cubetally.io.bytestores.registry import store_of
from cubetally.system import checksummed

STORE_FORMAT = 1  # raise it when stores written before must be converted again
MANIFEST = ".cubetally.json"
CHECKSUM_DIGITS = 16
NOT_AS_CONVERTED = f"it is not as it was converted. If you changed it on purpose, delete the store's {MANIFEST}"


@dataclass
class Manifest:
    """The content of a store's manifest. The field names are part of the stored format."""

    format: int
    origin: str  # names what the store was made from, such as the source's fingerprint
    sizes: dict[str, int]  # of the store's other files
    documents: dict[str, str]  # the checksums of those that hold metadata
    checksums: dict[str, str]  # of each array's values
    typed: dict[str, dict[str, Any]]  # by group or array, the attributes that JSON cannot hold exactly
    unreadable: dict[str, str]  # the source's variables that were left out, and why
    chunks: dict[str, str] | None = None  # by array, the checksums of its stored chunks in C order; not in release 1
    # Only a combined store has these. Its `documents` hold the checksums of all its files.
    shards: dict[str, list[str]] | None = None  # the files of each shard, by its key
    warnings: dict[str, list[str]] | None = None  # by the key of the input that gave them, or by ""


def stored_checksum(content: bytes) -> str:
    """The checksum of a metadata file or of a stored chunk, as the manifest records it."""
    return xxh3_64_hexdigest(content)


def read_manifest(store: str | os.PathLike[str], files: ByteStore | None = None) -> Manifest | None:
    """The store's manifest, or None if cubetally did not write the store. `files` is its archive, if it has one.

    Raises ValueError or TypeError if the manifest is damaged.
    """
    try:
        path = os.path.join(store, MANIFEST)
        return Manifest(**checksummed.from_json((files or store_of(path)).get(path)))
    except FileNotFoundError:
        return None


def write_manifest(store: str | os.PathLike[str], manifest: Manifest) -> None:
    """Write the manifest as the store's newest file, so that a later change to any other shows by its time."""
    path = os.path.join(store, MANIFEST)
    with open(path, "wb") as file:
        file.write(checksummed.to_json(vars(manifest)))
    # On a parallel file system, files get their times from different clocks.
    newest = max(os.stat(f"{store}/{name}").st_mtime_ns for name in manifest.sizes)
    if os.stat(path).st_mtime_ns < newest:
        os.utime(path, ns=(newest, newest))


def is_intact(store: str | os.PathLike[str], origin: str) -> bool:
    """Whether the store has this `origin` and its chunks' checksums, and each of its files is there and untouched."""
    try:
        if not (manifest := read_manifest(store)) or manifest.origin != origin or manifest.chunks is None:
            return False
        finished = os.stat(os.path.join(store, MANIFEST)).st_mtime_ns
        for name, size in manifest.sizes.items():
            status = os.stat(f"{store}/{name}")
            if status.st_size != size or status.st_mtime_ns > finished:
                return False
    except (OSError, ValueError, TypeError, AttributeError):
        return False
    return True


def edited_files(store: Path) -> list[str]:
    """The files that were written to after the conversion. Of a store that has no manifest, that may be all."""
    try:
        manifest = read_manifest(store)
    except (ValueError, TypeError):
        return []
    if manifest is None:
        return [str(file.relative_to(store)) for file in store.rglob("*") if file.is_file()]
    finished = (store / MANIFEST).stat().st_mtime_ns
    edited = []
    for name, size in manifest.sizes.items():
        if not (file := store / name).is_file() or file.stat().st_mtime_ns <= finished:
            continue
        # Copying a store gives its files new times, so the content decides where the manifest knows it.
        known = manifest.documents.get(name) or (manifest.chunks or {}).get(name.rpartition("/")[0], "")
        is_whole_file = len(known) == CHECKSUM_DIGITS
        if file.stat().st_size != size or (is_whole_file and stored_checksum(file.read_bytes()) != known):
            edited.append(name)
    return edited

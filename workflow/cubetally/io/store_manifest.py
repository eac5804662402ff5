"""The manifest of a converted store: a file in it that records its origin, its files and their checksums."""

import json
import os
from dataclasses import dataclass
from typing import Any

from cubetally.io.source import StrPath

MANIFEST = ".cubetally.json"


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


def read_manifest(store: StrPath) -> Manifest | None:
    """The store's manifest, or None if cubetally did not write the store.

    Raises ValueError or TypeError if the manifest is damaged.
    """
    try:
        with open(os.path.join(store, MANIFEST), "rb") as file:
            return Manifest(**json.loads(file.read()))
    except FileNotFoundError:
        return None


def write_manifest(store: StrPath, manifest: Manifest) -> None:
    """Write the manifest as the store's newest file, so that a later change to any other shows by its time."""
    path = os.path.join(store, MANIFEST)
    with open(path, "wb") as file:
        file.write(json.dumps(vars(manifest), allow_nan=False).encode())
    # On a parallel file system, files get their times from different clocks.
    newest = max(os.stat(f"{store}/{name}").st_mtime_ns for name in manifest.sizes)
    if os.stat(path).st_mtime_ns < newest:
        os.utime(path, ns=(newest, newest))


def is_intact(store: StrPath, origin: str) -> bool:
    """Whether the store was converted with this `origin`, and each of its files is there and untouched since."""
    try:
        if not (manifest := read_manifest(store)) or manifest.origin != origin:
            return False
        finished = os.stat(os.path.join(store, MANIFEST)).st_mtime_ns
        for name, size in manifest.sizes.items():
            status = os.stat(f"{store}/{name}")
            if status.st_size != size or status.st_mtime_ns > finished:
                return False
    except (OSError, ValueError, TypeError, AttributeError):
        return False
    return True

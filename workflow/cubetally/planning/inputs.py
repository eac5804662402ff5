"""A dataset's files as they are now, with the names of their versions."""

import os
import re

from cubetally.config.specs import DatasetSpec
from cubetally.inventory.entry import Entry
from cubetally.inventory.listing import list_files
from cubetally.ledger.keys import key_of
from cubetally.ledger.orders import InputFile
from cubetally.storage import packing
from cubetally.storage.conversion import STORE_FORMAT
from cubetally.storage.fingerprints import fingerprint

LONGEST_STEM = 80


def current_inputs(dataset: DatasetSpec, output: str) -> list[InputFile]:
    conversion = packing.digest(STORE_FORMAT, dataset.store.format, sorted(dataset.store.chunks.items()))
    return [_input(entry, dataset, conversion) for entry in list_files(dataset, output)]


def _input(entry: Entry, dataset: DatasetSpec, conversion: str) -> InputFile:
    found = fingerprint(entry.path, dataset.fingerprint)
    is_converted = dataset.convert and not found.is_store
    store = f"zarr/{dataset.name}/{_store_name(entry.path)}" if is_converted else None
    origin = key_of(found.digest, conversion if is_converted else "")
    key = key_of(entry.path, origin, repr(entry.labels))
    return InputFile(entry.path, entry.labels, found.digest, found.size, found.is_store, store, origin, key)


def _store_name(path: str) -> str:
    """Recognisable, harmless in a shell, and distinct for files of one name in different folders."""
    stem = re.sub(r"[^A-Za-z0-9_.-]", "_", os.path.splitext(os.path.basename(path))[0]).lstrip(".-")
    return f"{stem[:LONGEST_STEM]}-{key_of(path)[:12]}.zarr"

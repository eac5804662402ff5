"""The versions of a dataset's files: as the plan finds them, and as the record job finds them again."""

import os
import re

from cubetally.config.specs import DatasetSpec
from cubetally.dataset.files import LabelledPath, list_files
from cubetally.io.fingerprints import fingerprint
from cubetally.io.zarr.store_manifest import STORE_FORMAT
from cubetally.pipeline.cache.keys import key_of
from cubetally.pipeline.cache.links import target_suffix
from cubetally.pipeline.cache.manifests import InputFile
from cubetally.system import serialization
from cubetally.system.threads import WAITING_THREADS, map_ahead

LONGEST_STEM = 80


def current_inputs(dataset: DatasetSpec, output: str, passed_over: list[str] | None = None) -> list[InputFile]:
    """The files that a dataset matches now, with their fingerprints."""
    conversion = serialization.digest(STORE_FORMAT, dataset.store.format, sorted(dataset.store.chunks.items()))
    entries = list_files(dataset, output, passed_over)
    threads = WAITING_THREADS if any(entry.listed and not entry.listed.info for entry in entries) else 1
    return list(map_ahead(lambda entry: _input(entry, dataset, conversion), entries, threads))


def _input(entry: LabelledPath, dataset: DatasetSpec, conversion: str) -> InputFile:
    found = fingerprint(entry.path, dataset.fingerprint, entry.listed)
    is_converted = dataset.convert and not found.is_store
    store = f"zarr/{dataset.name}/{_store_name(entry.path)}" if is_converted else None
    target = target_suffix(entry.path)
    origin = key_of(found.digest, conversion if is_converted else "") + target
    key = key_of(entry.path, origin, repr(entry.labels))
    return InputFile(entry.path, entry.labels, found.digest + target, found.size, found.is_store, store, origin, key)


def _store_name(path: str) -> str:
    """A name that is recognisable, harmless in a shell, and distinct for files of one name in different folders."""
    stem = re.sub(r"[^A-Za-z0-9_.-]", "_", os.path.splitext(os.path.basename(path))[0]).lstrip(".-")
    return f"{stem[:LONGEST_STEM]}-{key_of(path)[:12]}.zarr"

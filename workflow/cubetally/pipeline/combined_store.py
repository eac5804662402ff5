"""A dataset's combined store in the output folder: what its jobs are told, and where they leave their work.

Jobs write each shard into a folder of its own under `.cubetally/`, named by its key. The last job links those, and
the shards of the earlier store that still hold, into a draft, which then takes the store's place in one step.
"""

import os
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any
from warnings import catch_warnings, simplefilter

from cubetally.config.specs import DatasetSpec
from cubetally.errors import DataWarning
from cubetally.io.zarr.store_manifest import MANIFEST, Manifest, read_manifest
from cubetally.pipeline.cache.keys import key_of
from cubetally.pipeline.cache.manifests import FailureScope, InputFile
from cubetally.pipeline.cache.markers import read_marker
from cubetally.pipeline.versions import arithmetic_version
from cubetally.system import serialization

if TYPE_CHECKING:
    from cubetally.combined.rechunking import Rechunking
    from cubetally.combined.store_array import StoreArray

SHARD_MARKER = ".shard.json"  # in a shard's folder: the size and checksum of each of its files
Index = tuple[int, ...]


@dataclass(frozen=True)
class ArrayCopy:
    """What a job must know to copy one array."""

    array: "StoreArray"
    rechunking: "Rechunking"
    source: list[Any]  # the plain VirtualArray, with the fragments that the job reads
    regions: tuple[Index, ...]  # those that are written in this run
    key: str  # of all that the files of its blocks depend on


@dataclass(frozen=True)
class CopyItem:
    """An item of a combine job: a region with the shards to write of it, or without any, a block to split."""

    array: str
    index: Index
    shards: tuple[tuple[Index, str], ...] = ()  # each one's index and key


@dataclass(frozen=True)
class CopyParams:
    """What all the items of a combine job have in common."""

    dataset: DatasetSpec
    files: dict[int, InputFile]  # by the number that fragments give them
    arrays: dict[str, ArrayCopy]


@dataclass(frozen=True)
class PublishParams:
    """The store that the last combine job of a dataset puts together."""

    dataset: DatasetSpec
    scope: FailureScope
    inputs: tuple[InputFile, ...]
    origin: str
    files: dict[str, bytes]  # those that are no shards
    shards: tuple[str, ...]  # keys
    warnings: tuple[str, ...]


def inputs_key(files: Iterable[tuple[str, str]]) -> str:
    """How a store's origin begins, given the path and the origin of each of its input files."""
    return key_of(*(text for file in files for text in file))


def combined_origin(dataset: DatasetSpec, files: Sequence[InputFile]) -> str:
    """Names all that a dataset's combined store depends on."""
    settings = serialization.digest(arithmetic_version(), dataset.reading, dataset.overlap, dataset.store)
    return inputs_key((file.path, file.origin) for file in files) + key_of(settings, *(file.key for file in files))


def block_name(key: str, index: Index) -> str:
    """The name of the file that holds a block's pieces."""
    return f"{key}.{'.'.join(map(str, index))}"


def manifest_of(store: Path) -> Manifest | None:
    """The manifest of a combined store. None if it is gone or damaged, or is that of a converted store."""
    with suppress(OSError, ValueError, TypeError):
        if (manifest := read_manifest(store)) and manifest.shards is not None:
            return manifest
    return None


def kept_shards(store: Path) -> dict[str, dict[str, list[Any]]]:
    """By key, the store's shards that are untouched since they were written, each as `staged_shard` gives it."""
    if not (manifest := manifest_of(store)) or not manifest.shards:
        return {}
    finished = (store / MANIFEST).stat().st_mtime_ns
    shards = {
        key: {name: [manifest.sizes[name], manifest.documents[name]] for name in names}
        for key, names in manifest.shards.items()
    }
    return {key: files for key, files in shards.items() if _are_untouched(store, files, finished)}


def staged_shard(folder: Path) -> dict[str, list[Any]]:
    """The size and checksum of each file of a shard that a job has written, by name. Empty unless all are there."""
    files = read_marker(folder / SHARD_MARKER).get("files", {})
    return files if _are_untouched(folder, files) else {}


def _are_untouched(folder: Path, files: dict[str, list[Any]], since: int | None = None) -> bool:
    for name, (size, _) in files.items():
        try:
            status = os.stat(f"{folder}/{name}")
        except OSError:
            return False
        if status.st_size != size or (since is not None and status.st_mtime_ns > since):
            return False
    return True


@contextmanager
def collected_warnings() -> Iterator[list[str]]:
    """Yields a list that holds the texts of the block's DataWarnings once it has ended."""
    texts: list[str] = []
    with catch_warnings(record=True) as caught:
        simplefilter("always", DataWarning)
        yield texts
    texts += dict.fromkeys(str(each.message) for each in caught if each.category is DataWarning)

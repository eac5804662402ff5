"""Rereads a converted store and its source, and says where they differ.

The libraries read the source's values, so that a fault of the reader that converted them shows too.
"""

import os
from collections.abc import Iterator
from pathlib import Path

from cubetally.errors import BadFile
from cubetally.io.arrays import ChunkedArray
from cubetally.io.bytestores.base import StrPath
from cubetally.io.bytestores.registry import store_of
from cubetally.io.opening import open_by_library, open_source
from cubetally.io.source import Array, Shape, Source
from cubetally.io.zarr import json_attributes
from cubetally.io.zarr.conversion import checksum_text, chunk_checksum, map_chunks
from cubetally.io.zarr.store_manifest import MANIFEST, Manifest, read_manifest, stored_checksum, write_manifest

MEMORY_MB = 1000


def verify_store(store: StrPath, source_path: StrPath, threads: int = 1) -> list[str]:
    """Compare a converted store with its manifest and its source, and return a line for each difference.

    Each line begins with "missing", "altered" (the store has changed) or "stale" (the source has changed).
    """
    manifest, problems = verify_files(store)
    if not manifest:
        return problems
    try:
        converted = open_source(store)
    except BadFile as error:
        return [*problems, f"altered: {error.cause}"]
    problems += _value_problems(converted, converted, manifest, "altered", threads)
    try:
        with open_source(source_path) as source:
            problems += _header_problems(source, converted, "altered" if problems else "stale")
        with open_by_library(source_path) as source:
            problems += _value_problems(source, converted, manifest, "stale", threads)
    except BadFile as error:
        exists = store_of(os.fspath(source_path)).find(os.fspath(source_path))
        problems.append(f"{'stale' if exists else 'missing'}: the source {error}")
    return problems


def verify_files(store: StrPath) -> tuple[Manifest | None, list[str]]:
    """A store's manifest, if it can be read, and a line for each file whose size or checksum is not the one there."""
    if not os.path.isdir(store):
        return None, ["missing: the whole store"]
    try:
        manifest = read_manifest(store)
    except (OSError, ValueError, TypeError):
        return None, [f"altered: {MANIFEST}, which holds the checksums"]
    if not manifest:
        return None, [f"missing: {MANIFEST}, which holds the checksums"]
    return manifest, list(_file_problems(Path(store), manifest))


def add_chunk_checksums(store: StrPath, source_path: StrPath, origins: tuple[str, ...], threads: int) -> bool:
    """Complete the manifest of a store that release 1 converted, which spares converting it again.

    Returns False unless the store is such a one, has one of the `origins`, and verifies. It is given the first.
    """
    try:
        manifest = read_manifest(store)
    except (OSError, ValueError, TypeError):
        return False
    if not manifest or manifest.chunks is not None or manifest.origin not in origins:
        return False
    if verify_store(store, source_path, threads):
        return False
    arrays = open_source(store).arrays
    manifest.chunks = {
        path: array.stored_checksums() for path, array in arrays.items() if isinstance(array, ChunkedArray)
    }
    manifest.origin = origins[0]
    write_manifest(store, manifest)
    return True


def _file_problems(store: Path, manifest: Manifest) -> Iterator[str]:
    for name, size in manifest.sizes.items():
        try:
            if (found := (store / name).stat().st_size) != size:
                yield f"altered: {name} has {found:,} bytes, and was written with {size:,}"
            elif (digest := manifest.documents.get(name)) and digest != stored_checksum((store / name).read_bytes()):
                yield f"altered: {name}"
        except OSError as error:
            yield f"missing: {name} ({error.strerror})"


def _checksum(array: Array, chunks: Shape, threads: int) -> str:
    return checksum_text(sum(map_chunks(array, chunks, chunk_checksum, threads, MEMORY_MB)))


def _value_problems(source: Source, converted: Source, manifest: Manifest, state: str, threads: int) -> Iterator[str]:
    """A line for each array of `source`, which may be the store itself, whose checksum is not the recorded one."""
    for path, recorded in manifest.checksums.items():
        array, stored = source.arrays.get(path), converted.arrays.get(path)
        if not array or not stored or array.shape != stored.shape:
            continue  # reported with the headers
        try:
            if _checksum(array, stored.chunks, threads) != recorded:
                yield f"{state}: the values of {path} in {source.path} are not those that were converted"
        except BadFile as error:
            yield f"{state}: the values of {path} cannot be read: {error}"


def _headers(source: Source) -> dict[str, object]:
    """Each group's attributes and each array's header, in a form that can be compared, by the name for messages."""

    def exact(attrs: dict[str, object]) -> object:
        return json_attributes.to_json(attrs, None, 3), json_attributes.typed(attrs)

    groups = {f"the group /{path}": exact(attrs) for path, attrs in source.group_attrs.items()}
    return groups | {path: (a.dims, a.shape, a.dtype, exact(a.attrs)) for path, a in source.arrays.items()}


def _header_problems(source: Source, converted: Source, state: str) -> Iterator[str]:
    original, stored = _headers(source), _headers(converted)
    for name in original | stored:
        if name not in stored:
            yield f"missing: {name} is in the source and not in the store"
        elif name not in original:
            yield f"{state}: {name} is in the store and not in the source"
        elif original[name] != stored[name]:
            yield f"{state}: {name} differs from the source in its shape, type or attributes"

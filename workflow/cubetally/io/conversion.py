"""Writes a netCDF file as a Zarr store, with its stored values unchanged."""

import os
from math import prod
from pathlib import Path

import numpy as np

from cubetally.config.specs import StoreOptions
from cubetally.errors import BadFile, UserError
from cubetally.io import json_attributes, store_layout
from cubetally.io.codecs import with_crc32c
from cubetally.io.fingerprints import METADATA_FILES, fingerprint
from cubetally.io.formats import StrPath
from cubetally.io.opening import open_source
from cubetally.io.source import Array, Shape, Source, whole
from cubetally.io.store_layout import ArrayPlan, array_documents, fill_of, group_documents, metadata_files, plan_array
from cubetally.io.store_manifest import MANIFEST, Manifest, write_manifest
from cubetally.io.streaming import checksum_text, chunk_checksum, document_checksum, map_chunks
from cubetally.io.zarr_arrays import ABSENT
from cubetally.system.atomic import published

STORE_FORMAT = 1  # raise it when stores written before must be converted again
DISK_BLOCK = 4096
GROWTH = 1.5  # of a store over a compressed source, at most, as a rule


def convert(path: StrPath, target: StrPath, options: StoreOptions, origin: str, threads: int, memory_mb: int) -> None:
    """The store appears whole or not at all. `origin` is recorded for `is_intact`."""
    before = fingerprint(path)
    with published(Path(target)) as draft:
        try:
            with open_source(path) as source:
                _write_store(source, str(draft), options, origin, threads, memory_mb)
        except BadFile:
            _check_unchanged(path, before.digest)
            raise
        _check_unchanged(path, before.digest)


def estimate(source: Source, options: StoreOptions) -> tuple[int, int]:
    """The bytes and inodes that the store is likely to need, at most."""
    arrays = source.arrays.values()
    files = sum(plan_array(array, options).files for array in arrays)
    nodes = len(arrays) + len(source.group_attrs)
    inodes = files + (3 * nodes + 2 if options.format == 2 else 2 * nodes + 1)
    decoded = sum(prod(array.shape) * array.dtype.itemsize for array in arrays)
    return min(decoded, int(GROWTH * fingerprint(source.path).size)) + DISK_BLOCK * inodes, inodes


def _check_unchanged(path: StrPath, digest: str) -> None:
    if fingerprint(path).digest != digest:
        raise UserError(f"{path} changed while it was read. Run again when nothing is writing to it.") from None


def _write_store(source: Source, folder: str, options: StoreOptions, origin: str, threads: int, memory_mb: int) -> None:
    manifest = Manifest(STORE_FORMAT, origin, {}, {}, {}, {}, source.unreadable)
    nodes = {}
    for path, attrs in source.group_attrs.items():
        _make_folder(source, folder, path)
        nodes[path] = group_documents(attrs, options.format)
        manifest.typed[path] = json_attributes.typed(attrs)
    for path, array in source.arrays.items():
        _make_folder(source, folder, path)
        plan = plan_array(array, options)
        files = _ChunkFiles(folder, path, plan, options.format, manifest.sizes)
        blosc, manifest.checksums[path] = _write_values(array, plan, files, threads, memory_mb)
        nodes[path] = array_documents(array, plan, blosc, options.format)
        manifest.typed[path] = json_attributes.typed(array.attrs)
    for name, content in metadata_files(nodes, options.format).items():
        _append(folder, name, content, manifest.sizes)
        manifest.documents[name] = document_checksum(content)
    write_manifest(folder, manifest)


def _make_folder(source: Source, folder: str, path: str) -> None:
    name = path.rpartition("/")[2]
    if name in (".", "..", MANIFEST, *METADATA_FILES) or len(os.fsencode(name)) > 255:
        raise BadFile(source.path, f"Zarr cannot hold the name '{name}'; rename it, or set `convert: false`")
    os.mkdir(f"{folder}/{path}")


def _append(folder: str, name: str, content: bytes, sizes: dict[str, int]) -> None:
    descriptor = os.open(f"{folder}/{name}", os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o666)
    try:
        rest = memoryview(content)
        while rest:
            rest = rest[os.write(descriptor, rest) :]
    finally:
        os.close(descriptor)
    sizes[name] = sizes.get(name, 0) + len(content)


class _ChunkFiles:
    """Takes an array's chunks in any order. No file stays open, for the order may visit many shards in turn."""

    def __init__(self, folder: str, path: str, plan: ArrayPlan, version: int, sizes: dict[str, int]) -> None:
        self._folder, self._path, self._per_shard, self._sizes = folder, path, plan.per_shard, sizes
        self._prefix = ["c"] if version == 3 else []
        self._indexes: dict[str, np.ndarray] = {}

    def add(self, index: Shape, payload: bytes) -> None:
        if self._per_shard:
            outer, inner = zip(*map(divmod, index, self._per_shard), strict=True)
            if (name := self._name(outer)) not in self._indexes:
                self._indexes[name] = np.full((*self._per_shard, 2), ABSENT, np.uint64)
            self._indexes[name][inner] = self._sizes.get(name, 0), len(payload)
        else:
            name = self._name(index)
        _append(self._folder, name, payload, self._sizes)

    def finish(self) -> None:
        for name, index in self._indexes.items():
            _append(self._folder, name, with_crc32c(index.tobytes()), self._sizes)

    def _name(self, index: Shape) -> str:
        return f"{self._path}/{'.'.join([*self._prefix, *map(str, index)]) or 0}"


def _write_values(
    array: Array, plan: ArrayPlan, files: _ChunkFiles, threads: int, memory_mb: int
) -> tuple[store_layout.Blosc, str]:
    """Returns the compression that the first chunk suggested, and the values' checksum."""
    blosc = store_layout.TIGHT

    def encode(index: Shape, values: np.ndarray) -> tuple[Shape, bytes, int]:
        nonlocal blosc
        if not any(index):
            blosc = store_layout.choose(values)
        padded = values
        if values.shape != plan.chunks:
            padded = np.full(plan.chunks, fill_of(array))
            padded[whole(values.shape)] = values
        return index, blosc.encode(padded), chunk_checksum(index, values)

    total = 0
    for index, payload, checksum in map_chunks(array, plan.chunks, encode, threads, memory_mb):
        files.add(index, payload)
        total += checksum
    files.finish()
    return blosc, checksum_text(total)

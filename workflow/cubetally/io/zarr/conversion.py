"""Writes a data file as a Zarr store, chunk by chunk, with its stored values unchanged and their checksums."""

import os
import pickle
from collections.abc import Callable, Iterator
from math import prod
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import xxhash

from cubetally.config.specs import StoreOptions
from cubetally.errors import BadFile, UserError
from cubetally.io.bytestores.base import StrPath
from cubetally.io.bytestores.prefetching import AHEAD_BYTES, Prefetch, map_prefetched
from cubetally.io.codecs import as_bytes, with_crc32c
from cubetally.io.fingerprints import METADATA_FILES, fingerprint
from cubetally.io.opening import open_source
from cubetally.io.source import (
    CHUNK_CELLS,
    Array,
    Shape,
    Source,
    chunk_box,
    counts,
    grown,
    overlaps,
    shrunk,
    whole,
)
from cubetally.io.zarr import json_attributes, store_layout
from cubetally.io.zarr.store_layout import (
    ArrayPlan,
    array_documents,
    group_documents,
    metadata_files,
    padded,
    plan_array,
)
from cubetally.io.zarr.store_manifest import MANIFEST, STORE_FORMAT, Manifest, stored_checksum, write_manifest
from cubetally.io.zarr.zarr_arrays import ABSENT, Document
from cubetally.system.atomic import published
from cubetally.system.memory import spare_bytes
from cubetally.system.threads import Result, map_ahead

MOST_REMEMBERED = 128  # small arrays
DISK_BLOCK = 4096
GROWTH = 1.5  # of a store over a compressed source, at most, as a rule

LIBRARIES_MB = 120  # fewer are loaded than for a table
COPIES = 4  # of a region, for each thread: as read, as padded, and two results that wait to be written


def convert(path: StrPath, target: StrPath, options: StoreOptions, origin: str, threads: int, memory_mb: int) -> None:
    """Write the file at `path` as a Zarr store at `target`, which appears whole or not at all.

    `origin` names what the store is made from. It is recorded in the manifest, for `store_manifest.is_intact`.
    """
    before = fingerprint(path)
    with published(Path(target)) as draft:
        try:
            with open_source(path) as source:
                if source.format.startswith("zarr"):
                    raise UserError(f"{path} is a zipped Zarr store. Name it *.zarr.zip, or set `convert: false`.")
                _write_store(source, str(draft), options, origin, threads, memory_mb)
        except BadFile:
            _check_unchanged(path, before.digest)
            raise
        _check_unchanged(path, before.digest)


def estimate(source: Source, options: StoreOptions) -> tuple[int, int]:
    """The most bytes and inodes that a store of this source is likely to need."""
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
    nodes, manifest.chunks = {}, {}
    for path, attrs in source.group_attrs.items():
        _make_folder(source, folder, path)
        nodes[path] = group_documents(attrs, options.format)
        manifest.typed[path] = json_attributes.typed(attrs)
    for path, array in source.arrays.items():
        _make_folder(source, folder, path)
        if _is_small(array, options):
            small = _encoded_whole(array, options.format)
            _append(folder, chunk_name(path, (0,) * len(array.shape), options.format), small.payload, manifest.sizes)
            manifest.checksums[path], manifest.chunks[path] = small.checksum, stored_checksum(small.payload)
            nodes[path], manifest.typed[path] = small.documents, small.typed
            continue
        plan = plan_array(array, options)
        files = ChunkWriter(folder, path, plan, options.format, manifest.sizes)
        blosc, manifest.checksums[path] = _write_values(array, plan, files, threads, memory_mb)
        manifest.chunks[path] = "".join(files.checksums[index] for index in sorted(files.checksums))
        nodes[path] = array_documents(array, plan, blosc, options.format)
        manifest.typed[path] = json_attributes.typed(array.attrs)
    for name, content in metadata_files(nodes, options.format).items():
        _append(folder, name, content, manifest.sizes)
        manifest.documents[name] = stored_checksum(content)
    write_manifest(folder, manifest)


class _EncodedArray(NamedTuple):
    """All that a store holds of an array of one chunk."""

    payload: bytes
    checksum: str  # of its values
    documents: dict[str, Document]
    typed: dict[str, Any]


_recently_encoded: dict[bytes, _EncodedArray] = {}  # for file after file has the same coordinates


def _is_small(array: Array, options: StoreOptions) -> bool:
    """Whether the array becomes one chunk, whose compression is not worth choosing."""
    size = prod(array.shape) * array.dtype.itemsize
    return 0 < size <= store_layout.SMALL_BYTES and array.dtype.kind != "O" and not options.chunks


def _encoded_whole(array: Array, version: int) -> _EncodedArray:
    """A small array as Zarr format `version` holds it."""
    values, blosc = array.read(), store_layout.COMPACT
    checksum = checksum_text(chunk_checksum((0,) * values.ndim, values))
    key = pickle.dumps((checksum, array.dims, array.shape, array.dtype.str, array.attrs, version))  # never loaded
    if (encoded := _recently_encoded.get(key)) is None:
        if len(_recently_encoded) >= MOST_REMEMBERED:
            _recently_encoded.clear()
        documents = array_documents(array, ArrayPlan(array.shape, None, 1), blosc, version)
        encoded = _EncodedArray(blosc.encode(values), checksum, documents, json_attributes.typed(array.attrs))
        _recently_encoded[key] = encoded
    return encoded


def is_array_name(name: str) -> bool:
    """Whether an array or group of a store can have this name."""
    return name not in (".", "..", MANIFEST, *METADATA_FILES) and "/" not in name and len(os.fsencode(name)) <= 255


def _make_folder(source: Source, folder: str, path: str) -> None:
    name = path.rpartition("/")[2]
    if not is_array_name(name):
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


class ChunkWriter:
    """Writes an array's encoded chunks, given in any order, to their files or shards.

    No file stays open, for the order may visit many shards in turn.
    """

    def __init__(self, folder: str, path: str, plan: ArrayPlan, version: int, sizes: dict[str, int]) -> None:
        self._folder, self._path, self._per_shard, self._sizes = folder, path, plan.per_shard, sizes
        self._version = version
        self._indexes: dict[str, np.ndarray] = {}
        self.checksums: dict[Shape, str] = {}

    def add(self, index: Shape, payload: bytes) -> None:
        self.checksums[index] = stored_checksum(payload)
        if self._per_shard:
            outer, inner = zip(*map(divmod, index, self._per_shard), strict=True)
            if (name := self._name(outer)) not in self._indexes:
                self._indexes[name] = np.full((*self._per_shard, 2), ABSENT, np.uint64)
            self._indexes[name][inner] = self._sizes.get(name, 0), len(payload)
        else:
            name = self._name(index)
        _append(self._folder, name, payload, self._sizes)

    def finish(self) -> None:
        """Append its index to each shard."""
        for name, index in self._indexes.items():
            _append(self._folder, name, with_crc32c(index.tobytes()), self._sizes)

    def _name(self, index: Shape) -> str:
        return chunk_name(self._path, index, self._version)


def chunk_name(path: str, index: Shape, version: int) -> str:
    """The file of a chunk or shard of the array at `path`, in Zarr format `version`."""
    prefix = ["c"] if version == 3 else []
    return f"{path}/{'.'.join([*prefix, *map(str, index)]) or 0}"


def _write_values(
    array: Array, plan: ArrayPlan, files: ChunkWriter, threads: int, memory_mb: int
) -> tuple[store_layout.Blosc, str]:
    """Write an array's chunks. Returns their compression, which the first chunk decides, and their checksum."""
    blosc = store_layout.COMPACT

    def encode(index: Shape, values: np.ndarray) -> tuple[Shape, bytes, int]:
        nonlocal blosc
        if not any(index):
            blosc = store_layout.choose_compression(values)
        return index, blosc.encode(padded(values, plan.chunks, array)), chunk_checksum(index, values)

    total = 0
    for index, payload, checksum in map_chunks(array, plan.chunks, encode, threads, memory_mb):
        files.add(index, payload)
        total += checksum
    files.finish()
    return blosc, checksum_text(total)


def chunk_checksum(index: Shape, values: np.ndarray) -> int:
    """The checksum of a chunk's values and index. An array's is the sum of these, so their order does not matter."""
    return xxhash.xxh3_128_intdigest(as_bytes(values).data, seed=xxhash.xxh3_64_intdigest(repr(index).encode()))


def checksum_text(total: int) -> str:
    """The sum of an array's chunk checksums, as the manifest records it."""
    return f"{total % 2**128:032x}"


def map_chunks(
    array: Array, chunks: Shape, function: Callable[[Shape, np.ndarray], Result], threads: int, memory_mb: int
) -> Iterator[Result]:
    """Cut an array into `chunks`, and yield what `function` returns for each one's index and values.

    The work is done on threads and within `memory_mb`. The order of the results does not depend on the threads, and the
    call for the first chunk ends before any other begins.
    """
    grid = counts(array.shape, chunks)
    if prod(grid) <= 1:
        yield from (function(index, array.read()) for index in np.ndindex(grid))
        return
    spare = spare_bytes(memory_mb, LIBRARIES_MB)
    chunk_bytes = prod(chunks) * array.dtype.itemsize
    # A region spans a source chunk if memory allows. Otherwise source chunks are inflated more than once.
    spanning = counts(tuple(map(min, array.chunks, array.shape)), chunks)
    step = shrunk(grown(spanning, grid, CHUNK_CELLS // prod(chunks)), max(spare // (COPIES * chunk_bytes), 1))
    region = tuple(count * length for count, length in zip(step, chunks, strict=True))

    def work(place: Shape) -> list[Result]:
        box = chunk_box(place, region, array.shape)
        values = array.read(box)
        return [function(index, np.asarray(values[part], order="C")) for index, _, part in overlaps(box, chunks)]

    places = (place for place, _, _ in overlaps(whole(array.shape), region))
    thread_bytes = (COPIES * prod(region) + 3 * prod(array.chunks)) * array.dtype.itemsize
    yield from work(next(places))
    threads = min(threads, spare // thread_bytes)
    if array.is_remote:

        def prefetch(place: Shape) -> Prefetch:
            return array.prefetch([chunk_box(place, region, array.shape)])

        outcomes = map_prefetched(work, places, prefetch, threads, min(spare // 4, AHEAD_BYTES))
    else:
        outcomes = map_ahead(work, places, threads)
    for results in outcomes:
        yield from results

"""Reads one array of a Zarr store: directly for the usual types and codecs, and through zarr-python for the rest."""

import base64
import os
import sys
import warnings
from collections.abc import Container, Iterable, Iterator
from dataclasses import dataclass, replace
from math import prod
from typing import Any

import numpy as np

from cubetally.io.arrays import ChunkedArray, check_chunk_size
from cubetally.io.bytestores.base import ByteFile, ByteStore
from cubetally.io.bytestores.local import LOCAL, will_need
from cubetally.io.bytestores.prefetching import Prefetch, Range
from cubetally.io.codecs import COMPRESSORS, Pipeline
from cubetally.io.faults import Damaged, blaming, check_link
from cubetally.io.source import TIME_UNITS, Array, Box, Shape, counts, lengths, overlaps, whole
from cubetally.statistics.summaries import Summary, SummaryRequest

Document = dict[str, Any]
NUMBERS = {f"{kind}{bits}" for kind in ("int", "uint") for bits in (8, 16, 32, 64)} | {"float32", "float64"}
CHAR = {"name": "null_terminated_bytes", "configuration": {"length_bytes": 1}}
ARRAY_KEYS = {"zarr_format", "node_type", "shape", "data_type", "chunk_grid", "chunk_key_encoding", "fill_value"}
ARRAY_KEYS |= {"codecs", "attributes", "dimension_names"}

ABSENT = 2**64 - 1  # a chunk's offset and size in a shard's index
MOST_INDEXES = 64
MOST_OPEN_SHARDS = 256


@dataclass(frozen=True)
class Sharding:
    """How the chunks of a sharded array lie in its files, and how each file's index is stored."""

    chunks: Shape  # in a shard, along each axis
    index: Pipeline
    index_first: bool


@dataclass(frozen=True)
class ZarrLayout:
    """All that DirectArray needs to find and decode an array's chunks."""

    chunks: Shape
    fill: np.ndarray  # 0-d, in the array's type
    pipeline: Pipeline
    key_prefix: tuple[str, ...]
    separator: str
    sharding: Sharding | None = None

    def key(self, index: Shape) -> str:
        """The name of the file that holds the chunk or shard at `index`, within the array's folder."""
        return self.separator.join([*self.key_prefix, *map(str, index)]) or "0"


def layout_of(document: Document) -> ZarrLayout | None:
    """The layout that an array's metadata describes, or None if it is unusual and so left to zarr-python."""
    layout = _layout_v2(document) if document["zarr_format"] == 2 else _layout_v3(document)
    if layout and layout.fill.dtype.kind == "O" and layout.pipeline.compressor not in (None, "blosc"):
        return None
    return layout


def checked_lengths(lengths: Any, least: int, rank: int | None = None) -> Shape:
    """A shape from the metadata. Raises Damaged unless it is whole numbers from `least` up, `rank` of them if given."""
    if any(type(length) is not int or length < least for length in lengths) or rank not in (None, len(lengths)):
        raise Damaged(f"{lengths} cannot be its shape or that of its chunks")
    return tuple(lengths)


def _fill_value(written: Any, dtype: np.dtype) -> np.ndarray:
    if dtype.kind == "O":
        return np.array(written if isinstance(written, str) else "", object)
    if written is None:
        return np.zeros((), dtype)
    if dtype.kind == "S":
        return np.array(base64.b64decode(written or ""), dtype)
    if isinstance(written, str) and written.startswith("0x"):
        return np.array(int(written, 16), f"u{dtype.itemsize}").view(dtype)
    with np.errstate(over="ignore"):
        return np.array(float(written) if dtype.kind == "f" else int(written), dtype)


def _layout_v2(document: Document) -> ZarrLayout | None:
    if not isinstance(document["dtype"], str):
        return None
    stored, filters = np.dtype(document["dtype"]), document.get("filters") or []
    compressor = (document.get("compressor") or {"id": None})["id"]
    shuffle = filters == [{"id": "shuffle", "elementsize": stored.itemsize}]
    if stored.kind == "O":
        usual = filters == [{"id": "vlen-utf8"}]
    else:
        usual = (stored.name in NUMBERS or stored == "S1") and (shuffle or not filters)
    if not usual or compressor not in (None, *COMPRESSORS):
        return None
    rank = len(document["shape"])
    order = tuple(reversed(range(rank))) if document.get("order") == "F" and rank > 1 else None
    return ZarrLayout(
        checked_lengths([length or 1 for length in document["chunks"]], 1, rank),
        _fill_value(document.get("fill_value"), stored.newbyteorder("=")),
        Pipeline(order, not stored.isnative, shuffle, compressor),
        (),
        document.get("dimension_separator") or ".",
    )


def _named(item: Any) -> tuple[str, Document]:
    """The name and configuration of a codec or other extension of Zarr format 3."""
    return (item, {}) if isinstance(item, str) else (item["name"], item.get("configuration") or {})


def _layout_v3(document: Document) -> ZarrLayout | None:
    kind = document["data_type"]
    (grid, grid_options), (keys, key_options) = _named(document["chunk_grid"]), _named(document["chunk_key_encoding"])
    extended = any(value for key, value in document.items() if key not in ARRAY_KEYS)
    if extended or grid != "regular" or keys not in ("default", "v2") or kind not in (CHAR, "string", *NUMBERS):
        return None
    dtype = np.dtype("S1" if kind == CHAR else object if kind == "string" else kind)
    rank = len(document["shape"])
    chunks = checked_lengths([length or 1 for length in grid_options["chunk_shape"]], 1, rank)
    codecs, sharding = document["codecs"], None
    name, options = _named(codecs[0])
    if name == "sharding_indexed" and len(codecs) == 1:
        shard, chunks, codecs = chunks, checked_lengths(options["chunk_shape"], 1, rank), options["codecs"]
        index = _pipeline(options["index_codecs"])
        if not index or index.compressor or any(outer % inner for outer, inner in zip(shard, chunks, strict=True)):
            return None
        per_shard = tuple(outer // inner for outer, inner in zip(shard, chunks, strict=True))
        sharding = Sharding(per_shard, index, options.get("index_location") == "start")
    if not (pipeline := _pipeline(codecs)):
        return None
    prefix, separator = (("c",), "/") if keys == "default" else ((), ".")
    fill = _fill_value(document["fill_value"], dtype)
    return ZarrLayout(chunks, fill, pipeline, prefix, key_options.get("separator", separator), sharding)


def _pipeline(codecs: list[Any]) -> Pipeline | None:
    """The Pipeline for a list of format 3 codecs, or None if it cannot express them."""
    steps = [_named(codec) for codec in codecs]
    pipeline = Pipeline()
    if steps and steps[0][0] == "transpose":
        pipeline = replace(pipeline, order=tuple(steps.pop(0)[1]["order"]) or None)
    if not steps or steps[0][0] not in ("bytes", "vlen-utf8"):
        return None
    pipeline = replace(pipeline, swapped=steps.pop(0)[1].get("endian", sys.byteorder) != sys.byteorder)
    if steps and (compressor := steps[0][0].removeprefix("numcodecs.")) in COMPRESSORS:
        pipeline, steps = replace(pipeline, compressor=compressor), steps[1:]
    if steps and steps[0][0] == "crc32c":
        pipeline, steps = replace(pipeline, crc32c=True), steps[1:]
    return None if steps else pipeline


class Unsupported(Exception):
    """An array is sound, but cubetally cannot read its type or codecs. The message says why."""


class DirectArray(ChunkedArray):
    """A Zarr array whose chunk files we read ourselves. It holds no descriptor or lock, so it survives a fork."""

    def __init__(
        self,
        store: str,
        path: str,
        files: ByteStore,
        folder: str,
        *,
        shape: Shape,
        layout: ZarrLayout,
        written: Container[str],
    ) -> None:
        """`written` names the files that the store's manifest lists. One of those that is absent has been lost."""
        super().__init__(store, path, shape, layout.chunks, layout.fill)
        self._folder, self._layout, self._written = folder, layout, written
        self._files = files
        self.is_remote = self._files.is_remote
        self._indexes: dict[str, np.ndarray] = {}
        self._shards: dict[str, tuple[ByteFile, np.ndarray] | None] = {}  # remote ones stay open; None if absent

    def file_names(self) -> Iterator[str]:
        """The path of each file that may hold chunks."""
        per_file = self._layout.sharding.chunks if self._layout.sharding else (1,) * len(self.shape)
        return map(self._name, np.ndindex(counts(counts(self.shape, self.chunks), per_file)))

    def _name(self, outer: Shape) -> str:
        return f"{self._folder}/{self._layout.key(outer)}"

    def _place(self, index: Shape, sharding: Sharding) -> tuple[str, Shape]:
        """The shard that holds a chunk, and the chunk's index in it."""
        outer = tuple([at // n for at, n in zip(index, sharding.chunks, strict=True)])
        return self._name(outer), tuple([at % n for at, n in zip(index, sharding.chunks, strict=True)])

    def _fetch(self, index: Shape) -> bytes | None:
        sharding = self._layout.sharding
        name, inner = self._place(index, sharding) if sharding else (self._name(index), index)
        try:
            if not sharding:
                return self._files.get(name)
            if self.is_remote:
                if shard := self._remote_shard(name):
                    return _from_shard(*shard, inner)
            else:
                with self._files.open_file(name) as file:
                    return _from_shard(file, self._local_index(name, file, sharding), inner)
        except FileNotFoundError:
            pass
        self._check_absent(name)
        return None

    def read_ahead(self, indexes: Iterable[Shape]) -> None:
        if self._files is LOCAL and not self._layout.sharding:  # within one file, the system reads ahead by itself
            for index in indexes:
                will_need(self._name(index))

    def _prefetch(self, indexes: list[Shape]) -> Prefetch:
        if not (sharding := self._layout.sharding):
            return self._files.prefetch(map(self._name, indexes), prod(self.chunks) * self.dtype.itemsize)
        wanted: dict[str, list[Shape]] = {}
        for name, inner in (self._place(index, sharding) for index in indexes):
            wanted.setdefault(name, []).append(inner)
        is_open = wanted.keys() <= self._shards.keys()
        shards = list((map if is_open else self._files.map)(self._remote_shard, wanted))
        return Prefetch.of_all(
            shard[0].prefetch(filter(None, (_range_in(*shard, inner) for inner in inners)))
            for shard, inners in zip(shards, wanted.values(), strict=True)
            if shard
        )

    def _remote_shard(self, name: str) -> tuple[ByteFile, np.ndarray] | None:
        """A shard with its index. They are kept together, so that both are of one version."""
        assert self._layout.sharding
        if name not in (shards := self._shards):
            if len(shards) >= MOST_OPEN_SHARDS:
                self._shards = shards = dict(list(shards.items())[MOST_OPEN_SHARDS // 2 :])
            try:
                file = self._files.open_file(name)
                shards[name] = file, _shard_index(file, self._layout.sharding)
            except FileNotFoundError:
                shards[name] = None
        return shards[name]

    def _local_index(self, name: str, file: ByteFile, sharding: Sharding) -> np.ndarray:
        if (index := self._indexes.get(name)) is None:
            if len(self._indexes) >= MOST_INDEXES:
                self._indexes = {}
            self._indexes[name] = index = _shard_index(file, sharding)
        return index

    def _check_absent(self, name: str) -> None:
        """Raise Damaged if a chunk's file is lost or out of reach, so that it does not pass for the fill value."""
        check_link(name)
        if self.path + name.removeprefix(self._folder) in self._written:
            raise Damaged("its file is missing")
        if self._files is LOCAL and not os.access(self._folder, os.F_OK):
            raise Damaged("its folder was removed while it was read")

    def _decode(self, index: Shape, payload: bytes, out: np.ndarray, wanted: slice | None) -> None:
        self._layout.pipeline.decode(payload, out, wanted)

    def _summarize(self, payload: bytes, request: SummaryRequest) -> Summary | None:
        return self._layout.pipeline.summarize(payload, self.dtype, request)


def _shard_index(file: ByteFile, sharding: Sharding) -> np.ndarray:
    """The offset and the size of each chunk in a shard."""
    size = 16 * prod(sharding.chunks) + 4 * sharding.index.crc32c
    if size > file.size:
        raise Damaged("its shard is truncated")
    index = np.empty((*sharding.chunks, 2), np.uint64)
    try:
        sharding.index.decode(file.get_exactly(0 if sharding.index_first else file.size - size, size), index)
    except Damaged:
        raise Damaged("its shard is truncated or has a broken index") from None
    return index


def _range_in(shard: ByteFile, index: np.ndarray, inner: Shape) -> Range | None:
    offset, size = index[inner].tolist()
    if offset == size == ABSENT:
        return None
    if offset + size > shard.size:
        raise Damaged("its shard is truncated")
    return offset, size


def _from_shard(shard: ByteFile, index: np.ndarray, inner: Shape) -> bytes | None:
    span = _range_in(shard, index, inner)
    return span and shard.get_exactly(*span)


class ZarrLibraryArray(Array):
    """A Zarr array as zarr-python reads it. A type that netCDF lacks is given as the nearest one that it has."""

    def __init__(self, store: str, path: str, files: ByteStore, folder: str, document: Document) -> None:
        import zarr
        from zarr.storage import StorePath

        from cubetally.io.zarr.zarr_adapter import ZarrAdapter

        if any(
            codec.get("id") == "pickle"
            for codec in [*(document.get("filters") or []), document.get("compressor") or {}]
        ):
            raise Unsupported("it holds pickled objects, and reading those could run any code")
        try:
            with warnings.catch_warnings():
                warnings.simplefilter("ignore")
                self._array: Any = zarr.Array.from_dict(StorePath(ZarrAdapter(files, folder)), dict(document))
            self.chunks = tuple(max(length, 1) for length in self._array.chunks)
        except (ValueError, KeyError, TypeError, NotImplementedError) as error:
            raise Unsupported(f"zarr-python cannot read it: {error}") from None
        self._store, self._folder, self.path, self.shape = store, folder, path, self._array.shape
        stored = self._array.dtype
        self.dtype = _nearest_type(stored)
        self.implied_attrs = _time_attributes(stored) if stored.kind in "mM" else {}
        fill = self._array.metadata.fill_value
        self.fill = None if fill is None else self._converted(np.asarray(fill, stored))
        check_chunk_size(store, path, self.chunks, self.dtype)

    def file_names(self) -> Iterator[str]:
        """The path of each file that may hold chunks."""
        return self._names(whole(self.shape))

    def _names(self, box: Box) -> Iterator[str]:
        for index, _, _ in overlaps(box, self._array.shards or self.chunks):
            yield f"{self._folder}/{self._array.metadata.encode_chunk_key(index)}"

    def read(self, box: Box | None = None) -> np.ndarray:
        box = whole(self.shape) if box is None else box
        with blaming(self._store, f"a chunk of {self.path}"):
            for name in self._names(box):
                check_link(name)
            return self._converted(np.asarray(self._array[box])).reshape(lengths(box))

    def _converted(self, values: np.ndarray) -> np.ndarray:
        if values.dtype.kind in "mM":  # to steps of one unit
            values = values.astype(f"{values.dtype.kind}8[{np.datetime_data(values.dtype)[0]}]")
        if self.dtype.kind != "O":
            return values.astype(self.dtype, order="C")
        texts = [item.decode(errors="replace") if isinstance(item, bytes) else str(item) for item in values.flat]
        return np.array(texts, object).reshape(values.shape)


def _nearest_type(stored: np.dtype) -> np.dtype:
    if stored.kind in "iu" or stored == "S1":
        return stored.newbyteorder("=")
    if stored.kind == "f":
        return np.dtype(f"f{max(stored.itemsize, 4)}")
    if stored.kind not in "bmMOSTU":
        raise Unsupported(f"its type, {stored}, is neither a real number nor text")
    return np.dtype({"b": "u1", "m": "i8", "M": "i8"}.get(stored.kind, "O"))


def _time_attributes(stored: np.dtype) -> dict[str, Any]:
    """The CF attributes under which the integers of a datetime64 or timedelta64 array mean the same."""
    unit, _ = np.datetime_data(stored)
    if unit not in TIME_UNITS:
        raise Unsupported(f"its type, {stored}, has no equivalent in CF units")
    attrs = {"units": TIME_UNITS[unit], "_FillValue": np.int64(np.iinfo(np.int64).min)}
    if stored.kind == "M":
        attrs |= {"units": f"{TIME_UNITS[unit]} since 1970-01-01", "calendar": "proleptic_gregorian"}
    return attrs

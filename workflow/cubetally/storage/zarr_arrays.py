"""The two readers of a Zarr array: ours for the usual kinds, and zarr-python for the rest."""

import os
import warnings
from collections.abc import Container
from math import prod
from typing import Any

import numpy as np

from cubetally.storage.boxes import Shape, lengths, overlaps, whole
from cubetally.storage.chunked import ChunkedArray, check_chunk_size
from cubetally.storage.faults import Damaged, blaming, check_link
from cubetally.storage.source import Array, Box
from cubetally.storage.strided import read_exactly
from cubetally.storage.zarr_layout import Document, Layout, Sharding

ABSENT = 2**64 - 1  # a chunk's offset and size in a shard's index
MOST_INDEXES = 64
TIME_UNITS = {"D": "days", "h": "hours", "m": "minutes", "s": "seconds"}
TIME_UNITS |= {"ms": "milliseconds", "us": "microseconds", "ns": "nanoseconds"}


class Unsupported(Exception):
    """The array is sound, but of no use here. The message says why."""


class DirectArray(ChunkedArray):
    """Holds no open file and no lock, and so also works in a forked process."""

    def __init__(
        self, store: str, path: str, folder: str, shape: Shape, layout: Layout, written: Container[str]
    ) -> None:
        """`written` holds the store's files that are known to have been there."""
        super().__init__(store, path, shape, layout.chunks, layout.fill)
        self._folder, self._layout, self._written = folder, layout, written
        self._indexes: dict[str, np.ndarray] = {}

    def _fetch(self, index: Shape) -> bytes | None:
        sharding = self._layout.sharding
        outer = tuple([at // n for at, n in zip(index, sharding.chunks, strict=True)]) if sharding else index
        name = f"{self._folder}/{self._layout.key(outer)}"
        try:
            descriptor = os.open(name, os.O_RDONLY)
        except FileNotFoundError:
            self._check_absent(name)
            return None
        try:
            size, offset = os.lseek(descriptor, 0, os.SEEK_END), 0
            if sharding:
                inner = tuple([at % n for at, n in zip(index, sharding.chunks, strict=True)])
                file_size, (offset, size) = size, self._index(name, descriptor, size, sharding)[inner].tolist()
                if offset == size == ABSENT:
                    return None
                if offset + size > file_size:
                    raise Damaged("its shard is truncated")
            return read_exactly(descriptor, size, offset)
        finally:
            os.close(descriptor)

    def _check_absent(self, name: str) -> None:
        """Data that are merely out of reach must not pass for the fill value."""
        check_link(name)
        if self.path + name.removeprefix(self._folder) in self._written:
            raise Damaged("its file is missing")
        if not os.access(self._folder, os.F_OK):
            raise Damaged("its folder was removed while it was read")

    def _index(self, name: str, descriptor: int, file_size: int, sharding: Sharding) -> np.ndarray:
        if (index := self._indexes.get(name)) is None:
            size = 16 * prod(sharding.chunks) + 4 * sharding.index.crc32c
            if size > file_size:
                raise Damaged("its shard is truncated")
            index = np.empty((*sharding.chunks, 2), np.uint64)
            try:
                sharding.index.decode(
                    read_exactly(descriptor, size, 0 if sharding.index_first else file_size - size), index
                )
            except Damaged:
                raise Damaged("its shard is truncated or has a broken index") from None
            if len(self._indexes) >= MOST_INDEXES:
                self._indexes = {}
            self._indexes[name] = index
        return index

    def _decode(self, index: Shape, payload: bytes, out: np.ndarray, wanted: slice | None) -> None:
        self._layout.pipeline.decode(payload, out, wanted)

    def _narrowed(self, payload: bytes, out: np.ndarray) -> np.ndarray | None:
        return self._layout.pipeline.narrowed(payload, out)


class LibraryArray(Array):
    """Types that netCDF lacks are given as the nearest that it has."""

    def __init__(self, store: str, path: str, folder: str, document: Document) -> None:
        import zarr
        from zarr.storage import LocalStore, StorePath

        if any(
            codec.get("id") == "pickle"
            for codec in [*(document.get("filters") or []), document.get("compressor") or {}]
        ):
            raise Unsupported("it holds pickled objects, and reading those could run any code")
        try:
            with warnings.catch_warnings():
                warnings.simplefilter("ignore")
                self._array: Any = zarr.Array.from_dict(StorePath(LocalStore(folder, read_only=True)), dict(document))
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

    def read(self, box: Box | None = None) -> np.ndarray:
        box = whole(self.shape) if box is None else box
        with blaming(self._store, f"a chunk of {self.path}"):
            for index, _, _ in overlaps(box, self._array.shards or self.chunks):
                check_link(f"{self._folder}/{self._array.metadata.encode_chunk_key(index)}")
            return self._converted(np.asarray(self._array[box])).reshape(lengths(box))

    def _converted(self, values: np.ndarray) -> np.ndarray:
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
    unit, step = np.datetime_data(stored)
    if unit not in TIME_UNITS or step != 1:
        raise Unsupported(f"its type, {stored}, has no equivalent in CF units")
    attrs = {"units": TIME_UNITS[unit], "_FillValue": np.int64(np.iinfo(np.int64).min)}
    if stored.kind == "M":
        attrs |= {"units": f"{TIME_UNITS[unit]} since 1970-01-01", "calendar": "proleptic_gregorian"}
    return attrs

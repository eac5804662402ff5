"""Reads a netCDF-4 variable's bytes from the places that h5py finds, outside HDF5 and its lock."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any, BinaryIO

import numpy as np

from cubetally.io.arrays import ChunkedArray, StridedArray, read_exactly
from cubetally.io.codecs import Pipeline
from cubetally.io.netcdf_handles import Handle
from cubetally.io.source import Array, Box, Shape, chunk_box, lengths, whole

DEFLATE, SHUFFLE, ZSTD = 1, 2, 32015
PIPELINES = {
    (*shuffle, *filters): Pipeline(shuffle=bool(shuffle), compressor=compressor)
    for shuffle in ((), (SHUFFLE,))
    for filters, compressor in (((), None), ((DEFLATE,), "zlib"), ((ZSTD,), "zstd"))
}
NOT_COORDINATE = "_nc4_non_coord_"  # marks a variable that has a dimension's name without being its coordinate
Reader = Callable[[Box], np.ndarray]


class Hdf5Chunks(ChunkedArray):
    """Chunks with other filters, or with a filter left out, are decoded by the library."""

    def __init__(self, file: BinaryIO, like: Array, dataset: Any, general: Reader, fill: np.ndarray) -> None:
        chunks = dataset.chunks or like.chunks
        super().__init__(file.name, like.path, dataset.shape, chunks, fill)
        self._file, self._general = file, general
        properties = dataset.id.get_create_plist()
        pipeline = PIPELINES.get(tuple(properties.get_filter(at)[0] for at in range(properties.get_nfilters())))
        self._pipeline = pipeline and replace(pipeline, swapped=not dataset.dtype.isnative)
        self._places: dict[Shape, tuple[int, int]] = {}

        def note(chunk: Any) -> None:
            index = tuple([start // step for start, step in zip(chunk.chunk_offset, chunks, strict=True)])
            self._places[index] = (chunk.size if pipeline and not chunk.filter_mask else 0, chunk.byte_offset)

        if dataset.chunks:
            dataset.id.chunk_iter(note)

    def _fetch(self, index: Shape) -> bytes | None:
        place = self._places.get(index)
        return None if place is None else read_exactly(self._file.fileno(), *place)

    def _decode(self, index: Shape, payload: bytes, out: np.ndarray, wanted: slice | None) -> None:
        if payload and self._pipeline:
            self._pipeline.decode(payload, out, wanted)
        else:
            box = chunk_box(index, self.chunks, self.shape)
            out[whole(lengths(box))] = self._general(box)


class Padded(Array):
    """A variable that ends before its unlimited dimension does."""

    def __init__(self, written: Array, shape: Shape, fill: np.ndarray) -> None:
        self._written, self._fill = written, fill
        self.shape, self.chunks = shape, written.chunks

    def read(self, box: Box | None = None) -> np.ndarray:
        box = whole(self.shape) if box is None else box
        out = np.full(lengths(box), self._fill)
        inside = tuple(slice(min(s.start, n), min(s.stop, n)) for s, n in zip(box, self._written.shape, strict=True))
        out[whole(lengths(inside))] = self._written.read(inside)
        return out


def direct_array(handle: Handle, like: Array, general: Reader, fill: np.ndarray) -> Array | None:
    """A reader of the variable's values, or None for a layout that is left to the library."""
    import h5py

    dataset = _dataset(handle, like.path)
    if dataset is None or handle.hdf5().userblock_size or not _is_plain(dataset, like):
        return None
    properties, layouts = dataset.id.get_create_plist(), h5py.h5d
    if properties.get_layout() not in (layouts.CHUNKED, layouts.CONTIGUOUS) or properties.get_external_count():
        return None
    written: Array
    if not dataset.chunks and (offset := dataset.id.get_offset()) is not None:
        written = StridedArray(handle.file, like.path, dataset.shape, dataset.dtype, offset)
    else:
        is_filled = properties.get_fill_time() != layouts.FILL_TIME_NEVER and properties.fill_value_defined()
        absent = np.array(dataset.fillvalue, like.dtype) if is_filled else fill
        written = Hdf5Chunks(handle.file, like, dataset, general, absent)
    return written if dataset.shape == like.shape else Padded(written, like.shape, fill)


def legacy_strings(handle: Handle, path: str, box: Box) -> np.ndarray:
    """Strings of which some are not UTF-8, which netCDF4-python refuses. Those are read as Latin-1."""

    def decoded(stored: bytes) -> str:
        try:
            return stored.decode()
        except UnicodeDecodeError:
            return stored.decode("latin-1")

    stored = np.asarray(_dataset(handle, path)[box], object)
    texts = np.full(lengths(box), "", object)
    texts[whole(stored.shape)] = np.frompyfunc(decoded, 1, 1)(stored)
    return texts


def has_dimensions(handle: Handle, path: str, dimensions: Any) -> bool:
    """Whether the variable lies on these of the library's dimensions. Old files record only its lengths."""
    dataset = _dataset(handle, path)
    if (recorded := dataset.attrs.get("_Netcdf4Coordinates")) is not None:
        return bool(recorded.tolist() == [dim._dimid for dim in dimensions])
    pairs = zip(dataset.shape, dimensions, strict=True)
    return all(size <= len(dim) if dim.isunlimited() else size == len(dim) for size, dim in pairs)


def dataset_kinds(handle: Handle) -> dict[str, str]:
    """NumPy's kind for each dataset that holds values, by path."""
    import h5py

    kinds = {}

    def note(path: str, node: Any) -> None:
        if isinstance(node, h5py.Dataset) and not node.is_scale:
            kinds[path.replace(NOT_COORDINATE, "")] = node.dtype.kind

    handle.hdf5().visititems(note)
    return kinds


def _dataset(handle: Handle, path: str) -> Any:
    import h5py

    group, _, name = path.rpartition("/")
    found = (handle.hdf5().get(f"{group}/{prefix}{name}") for prefix in (NOT_COORDINATE, ""))
    return next((each for each in found if isinstance(each, h5py.Dataset)), None)


def _is_plain(dataset: Any, like: Array) -> bool:
    """Whether the stored bytes are NumPy's for that type; HDF5 also has numbers of odd precision."""
    import h5py

    if dataset.shape is None or len(dataset.shape) != len(like.shape) or dataset.dtype.newbyteorder("=") != like.dtype:
        return False
    stored = dataset.id.get_type()
    return like.dtype.kind == "S" or stored == h5py.h5t.py_create(dataset.dtype, logical=True)

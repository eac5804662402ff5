"""Reads a netCDF-4 variable's bytes from where h5py says that they lie, so that threads need not wait for HDF5's lock.

Only layouts that are known and tested are read so, and the libraries read the rest. It also asks h5py what
netCDF4-python cannot tell. Throughout, `hdf5` is the file as an open `h5py.File`.
"""

import ctypes
from collections.abc import Callable, Iterable
from contextlib import AbstractContextManager
from dataclasses import replace
from typing import Any

import numpy as np

from cubetally.io.arrays import ChunkedArray, StridedArray
from cubetally.io.bytestores.base import ByteFile
from cubetally.io.bytestores.prefetching import Prefetch, Range
from cubetally.io.codecs import Pipeline
from cubetally.io.netcdf.hdf5_filters import filters_of, needs_plugins, with_plugins
from cubetally.io.netcdf.hdf5_links import with_external_storage
from cubetally.io.source import Array, Box, Shape, chunk_box, lengths, overlaps, whole

DEFLATE, SHUFFLE, BLOSC, ZSTD = 1, 2, 32001, 32015
PIPELINES = {
    (*shuffle, *filters): Pipeline(shuffle=bool(shuffle), compressor=compressor)
    for shuffle in ((), (SHUFFLE,))
    for filters, compressor in (((), None), ((DEFLATE,), "zlib"), ((ZSTD,), "zstd"))
} | {(BLOSC,): Pipeline(compressor="blosc")}
NOT_COORDINATE = "_nc4_non_coord_"  # marks a variable that has a dimension's name without being its coordinate
# The kinds of chunk index. For an extensible array along an inner axis, HDF5 reports the chunks' places wrongly.
BTREE, SINGLE_CHUNK, IMPLICIT, FIXED_ARRAY, EXTENSIBLE_ARRAY, BTREE_2 = KNOWN_INDEXES = range(6)
Reader = Callable[[Box], np.ndarray]
Lock = Callable[[], AbstractContextManager[None]]


class Hdf5Chunks(ChunkedArray):
    """A chunked HDF5 dataset. Chunks with an unusual filter, or with a filter left out, go to `library_read`."""

    def __init__(self, file: ByteFile, variable: Array, dataset: Any, library_read: Reader, fill: np.ndarray) -> None:
        chunks = dataset.chunks or variable.chunks
        super().__init__(file.name, variable.path, dataset.shape, chunks, fill)
        self._file, self._library_read, self.is_remote = file, library_read, file.is_remote
        pipeline = PIPELINES.get(tuple(filters_of(dataset)))
        self._pipeline = pipeline and replace(pipeline, swapped=not dataset.dtype.isnative)
        self._locations: dict[Shape, Range] = {}  # size 0 leaves a chunk to the library

        def note(chunk: Any) -> None:
            size = chunk.size if pipeline and not chunk.filter_mask else 0
            self._locations[_index_of(chunk, chunks)] = (chunk.byte_offset, size)

        if dataset.chunks:
            dataset.id.chunk_iter(note)

    def _fetch(self, index: Shape) -> bytes | None:
        location = self._locations.get(index)
        return None if location is None else self._file.get_exactly(*location)

    def _prefetch(self, indexes: list[Shape]) -> Prefetch:
        return self._file.prefetch(self._locations[index] for index in indexes if index in self._locations)

    def _decode(self, index: Shape, payload: bytes, out: np.ndarray, wanted: slice | None) -> None:
        if payload and self._pipeline:
            self._pipeline.decode(payload, out, wanted)
        else:
            box = chunk_box(index, self.chunks, self.shape)
            out[whole(lengths(box))] = self._library_read(box)


class LibraryDataset(Array):
    """An HDF5 dataset that a library reads, within the dataset's own extent."""

    def __init__(self, variable: Array, dataset: Any, read: Reader) -> None:
        self.shape, self.chunks, self._read = dataset.shape, variable.chunks, read

    def read(self, box: Box | None = None) -> np.ndarray:
        return self._read(whole(self.shape) if box is None else box)


class PaddedArray(Array):
    """A variable that ends before its unlimited dimension does. The rest reads as the fill value."""

    def __init__(self, written: Array, shape: Shape, fill: np.ndarray) -> None:
        self._written, self._fill = written, fill
        self.shape, self.chunks = shape, written.chunks

    def read(self, box: Box | None = None) -> np.ndarray:
        box = whole(self.shape) if box is None else box
        out = np.full(lengths(box), self._fill)
        inside = _clipped(box, self._written.shape)
        out[whole(lengths(inside))] = self._written.read(inside)
        return out

    def prefetch(self, boxes: Iterable[Box]) -> Prefetch:
        return self._written.prefetch(_clipped(box, self._written.shape) for box in boxes)


class StoredRanges:
    """Where the bytes of a variable lie, for fetching them before a library reads it."""

    def __init__(self, hdf5: Any, path: str) -> None:
        self._dataset = dataset = _dataset(hdf5, path)
        self._chunks: list[Any] = []
        self._by_index: dict[Shape, Range] | None = None
        if dataset.chunks:
            dataset.id.chunk_iter(self._chunks.append)
        if dataset.chunks and _has_known_layout(dataset) and not hdf5.userblock_size:
            self._by_index = {_index_of(each, dataset.chunks): (each.byte_offset, each.size) for each in self._chunks}

    def of_box(self, box: Box) -> list[Range]:
        """The ranges that hold a box. HDF5 reads ahead in a contiguous dataset, so that is needed whole."""
        dataset = self._dataset
        if self._by_index is not None:
            found = (self._by_index.get(index) for index, _, _ in overlaps(box, dataset.chunks))
            return list(filter(None, found))
        if dataset.file.userblock_size:  # HDF5's versions differ in whether they count it
            return [(0, dataset.file.id.get_filesize() + dataset.file.userblock_size)]
        if dataset.chunks:
            return [(each.byte_offset, each.size) for each in self._chunks]
        return [] if (offset := dataset.id.get_offset()) is None else [(offset, dataset.id.get_storage_size())]

    def visit_strings(self, box: Box) -> None:
        """Has h5py read the box if it holds strings, whose text lies elsewhere in the file."""
        if self._dataset.dtype.hasobject:
            self._dataset[box]


def _index_of(chunk: Any, chunks: Shape) -> Shape:
    return tuple([start // step for start, step in zip(chunk.chunk_offset, chunks, strict=True)])


def _clipped(box: Box, shape: Shape) -> Box:
    return tuple(slice(min(s.start, n), min(s.stop, n)) for s, n in zip(box, shape, strict=True))


def direct_array(file: ByteFile, hdf5: Any, variable: Array, library_read: Reader, fill: np.ndarray) -> Array | None:
    """An array that reads the variable's bytes from `file`, or None for a layout that is left to the libraries.

    `library_read` reads a box through netCDF4-python. `fill` is the value of cells that were never written.
    """
    dataset = _dataset(hdf5, variable.path)
    if dataset is None or hdf5.userblock_size or not _is_plain(dataset, variable) or not _has_known_layout(dataset):
        return None
    written: Array
    if not dataset.chunks and (offset := dataset.id.get_offset()) is not None:
        written = StridedArray(file, variable.path, dataset.shape, dataset.dtype, offset)
    else:
        absent = np.array(dataset.fillvalue, variable.dtype) if _is_filled(dataset) else fill
        written = Hdf5Chunks(file, variable, dataset, library_read, absent)
    return _padded(written, variable, fill)


def library_array(
    path: str, hdf5: Any, variable: Array, library_read: Reader, fill: np.ndarray, lock: Lock
) -> Array | None:
    """An array that reads the variable through the libraries, without netCDF4-python's faults. None if that must do.

    h5py reads, under `lock`, what lies in other files and what may have cells that nothing filled.
    """
    dataset = _dataset(hdf5, variable.path)
    if dataset is None or not _is_plain(dataset, variable):
        return None
    if dataset.external:
        dataset = with_external_storage(dataset, dataset.file.filename)

    def read(box: Box) -> np.ndarray:
        out = np.full(lengths(box), fill)  # HDF5 leaves alone what was never written
        if out.size:
            with lock(), with_plugins(path, dataset):
                dataset.read_direct(out, box or None)
        return out

    needs_h5py = dataset.external or dataset.is_virtual or not _is_filled(dataset)
    return _padded(LibraryDataset(variable, dataset, read if needs_h5py else library_read), variable, fill)


def filtered_reader(path: str, hdf5: Any, variable: str) -> Reader | None:
    """Reads a variable through h5py, if it has a filter that netCDF4-python may lack. `path` is the file's."""
    dataset = _dataset(hdf5, variable)
    if dataset is None or not needs_plugins(dataset):
        return None

    def read(box: Box) -> np.ndarray:
        with with_plugins(path, dataset):
            if dataset.dtype.kind == "O" or (dataset.dtype.kind == "S" and dataset.dtype.itemsize > 1):
                return legacy_strings(hdf5, variable, box)
            stored = dataset[box]
        out = np.full(lengths(box), dataset.fillvalue, stored.dtype)  # it may end before its unlimited dimension
        out[whole(stored.shape)] = stored
        return out

    return read


def has_irregular_chunks(hdf5: Any, path: str) -> bool:
    """Whether a variable's chunks are not all where HDF5 reports them, or are not all filtered as it reports."""
    dataset = _dataset(hdf5, path)
    return dataset is not None and bool(dataset.chunks) and not _has_known_layout(dataset)


def _has_known_layout(dataset: Any) -> bool:
    import h5py

    properties = dataset.id.get_create_plist()
    if properties.get_layout() != h5py.h5d.CHUNKED:
        return bool(properties.get_layout() == h5py.h5d.CONTIGUOUS and not properties.get_external_count())
    index = _ask_hdf5("H5Dget_chunk_index_type", dataset.id.id)
    if index not in KNOWN_INDEXES or (index == EXTENSIBLE_ARRAY and dataset.maxshape[0] is not None):
        return False
    return _ask_hdf5("H5Pget_chunk_opts", properties.id) == 0  # the one option leaves edge chunks unfiltered


def _ask_hdf5(function: str, identifier: int) -> int | None:
    """The number that a C function which h5py does not wrap gives for an HDF5 object, or None if it gives none."""
    import h5py

    answer = ctypes.c_int()
    try:
        status = getattr(ctypes.PyDLL(h5py.h5d.__file__), function)(ctypes.c_int64(identifier), ctypes.byref(answer))
    except (OSError, AttributeError):
        return None
    return answer.value if status >= 0 else None


def _is_filled(dataset: Any) -> bool:
    """Whether HDF5 gives a fill value for cells that were never written."""
    import h5py

    properties = dataset.id.get_create_plist()
    return bool(properties.get_fill_time() != h5py.h5d.FILL_TIME_NEVER and properties.fill_value_defined())


def _padded(written: Array, variable: Array, fill: np.ndarray) -> Array:
    return written if written.shape == variable.shape else PaddedArray(written, variable.shape, fill)


def legacy_strings(hdf5: Any, path: str, box: Box) -> np.ndarray:
    """Read strings that netCDF4-python refuses because some are not UTF-8. Those are taken as Latin-1."""

    def decoded(stored: bytes) -> str:
        try:
            return stored.decode()
        except UnicodeDecodeError:
            return stored.decode("latin-1")

    stored = np.asarray(_dataset(hdf5, path)[box], object)
    texts = np.full(lengths(box), "", object)
    texts[whole(stored.shape)] = np.frompyfunc(decoded, 1, 1)(stored)
    return texts


def has_dimensions(hdf5: Any, path: str, dimensions: Any) -> bool:
    """Whether the variable lies on these of the library's dimensions. Old files record only its lengths."""
    dataset = _dataset(hdf5, path)
    if (recorded := dataset.attrs.get("_Netcdf4Coordinates")) is not None:
        return bool(recorded.tolist() == [dim._dimid for dim in dimensions])
    pairs = zip(dataset.shape, dimensions, strict=True)
    return all(size <= len(dim) if dim.isunlimited() else size == len(dim) for size, dim in pairs)


def dataset_kinds(hdf5: Any) -> dict[str, str]:
    """NumPy's kind for each dataset that holds values, by path."""
    import h5py

    kinds = {}

    def note(path: str, node: Any) -> None:
        if isinstance(node, h5py.Dataset) and not node.is_scale:
            kinds[path.replace(NOT_COORDINATE, "")] = node.dtype.kind

    hdf5.visititems(note)
    return kinds


def _dataset(hdf5: Any, path: str) -> Any:
    """The h5py dataset of the netCDF variable at `path`, or None."""
    import h5py

    group, _, name = path.rpartition("/")
    found = (hdf5.get(f"{group}/{prefix}{name}") for prefix in (NOT_COORDINATE, ""))
    return next((each for each in found if isinstance(each, h5py.Dataset)), None)


def _is_plain(dataset: Any, variable: Array) -> bool:
    """Whether the stored bytes are NumPy's for that type; HDF5 also has numbers of odd precision."""
    import h5py

    if (
        dataset.shape is None
        or len(dataset.shape) != len(variable.shape)
        or dataset.dtype.newbyteorder("=") != variable.dtype
    ):
        return False
    stored = dataset.id.get_type()
    return variable.dtype.kind == "S" or stored == h5py.h5t.py_create(dataset.dtype, logical=True)

"""Reads a small netCDF-4 file of the usual kind without the libraries, which take ten times as long to open it.

The usual kind has no groups, and only variables of numbers or chars on named dimensions. `netcdf4` reads any other
file, and says what is wrong with a damaged one.
"""

import re
import struct
from dataclasses import replace
from functools import lru_cache
from math import prod
from typing import Any

import numpy as np

from cubetally.errors import BadFile
from cubetally.io.arrays import ChunkedArray, StridedArray
from cubetally.io.bytestores.base import ByteFile
from cubetally.io.bytestores.prefetching import Range
from cubetally.io.codecs import Pipeline
from cubetally.io.faults import Damaged
from cubetally.io.netcdf import hdf5_format
from cubetally.io.netcdf.hdf5 import NOT_COORDINATE, PIPELINES, SHUFFLE
from cubetally.io.netcdf.hdf5_format import (
    DATASPACE,
    DATATYPE,
    FILL,
    FILTERS,
    GROUP_INFO,
    LAYOUT,
    OLD_FILL,
    UNDEFINED,
    Hdf5File,
    Hdf5Object,
    Unusual,
    require,
)
from cubetally.io.source import Array, Shape, Source, counts, flat_chunks

MOST_BYTES = 2**24
MOST_CHUNKS = 512  # of a variable. The library reads many tiny ones faster
CONTIGUOUS, CHUNKED = b"\3\1", b"\3\2"  # how a layout begins
DATASET_MESSAGES = frozenset({DATASPACE, DATATYPE, OLD_FILL, FILL, LAYOUT, FILTERS})
ONLY_A_DIMENSION = "This is a netCDF dimension but not a netCDF variable"
# The attributes that netCDF-C hides, and those that some of its versions do.
HIDDEN = ("CLASS", "NAME", "DIMENSION_LIST", "REFERENCE_LIST", "_Netcdf4Coordinates", "_Netcdf4Dimid")
HIDDEN_IN_ROOT = ("_NCProperties", "_nc3_strict")
RESERVED = re.compile(
    rf"(?im)^(_(nc|netcdf|isnetcdf|superblock|format|codecs|array_|quantize)|(?-i:{'|'.join(HIDDEN)})$)"
)


class StoredChunks(ChunkedArray):
    """An array whose chunks lie at known places of one file."""

    def __init__(
        self, file: ByteFile, path: str, shape: Shape, chunks: Shape, fill: np.ndarray, pipeline: Pipeline
    ) -> None:
        super().__init__(file.name, path, shape, chunks, fill)
        self._file, self._pipeline = file, pipeline
        self.places: dict[Shape, Range] = {}

    def _fetch(self, index: Shape) -> bytes | None:
        place = self.places.get(index)
        return place and self._file.get_exactly(*place)

    def _decode(self, index: Shape, payload: bytes, out: np.ndarray, wanted: slice | None) -> None:
        self._pipeline.decode(payload, out, wanted)


def open_small_netcdf4(path: str, file: ByteFile) -> Source | None:
    """Read the header of a file, or give None if it is not small and usual. A Source takes over `file`."""
    if file.size > MOST_BYTES or file.is_remote:
        return None
    try:
        hdf5 = Hdf5File(file)
        root = hdf5.object_at(hdf5.root)
        require(root.messages.keys() == {GROUP_INFO})
        arrays = _variables(file, hdf5, root.links)
        return Source(path, "netcdf4", arrays, {"": _shown(root.attrs, HIDDEN_IN_ROOT)}, release=file.close)
    except (Unusual, BadFile, Damaged, struct.error, LookupError, ValueError, TypeError, ArithmeticError):
        return None


def _variables(file: ByteFile, hdf5: Hdf5File, links: dict[str, int]) -> dict[str, Array]:
    """The variables among a file's datasets. Those that share a dimension must have one length along it."""
    datasets = {}
    for name, address in links.items():
        datasets[name] = dataset = hdf5.object_at(address)
        require(DATASET_MESSAGES.issuperset(dataset.messages))
    scales = {links[name]: name for name, dataset in datasets.items() if "CLASS" in dataset.attrs}
    lengths, numbers = {}, {}
    for name in scales.values():
        attrs, ((length,), (limit,)) = datasets[name].attrs, hdf5_format.extent_of(datasets[name].messages[DATASPACE])
        require(attrs["CLASS"] == "DIMENSION_SCALE")
        numbers[name] = attrs.get("_Netcdf4Dimid")
        if limit != UNDEFINED:
            lengths[name] = length
    fixed, arrays = set(lengths), {}
    for name, dataset in datasets.items():
        attrs = dataset.attrs
        if name in numbers and attrs["NAME"].startswith(ONLY_A_DIMENSION):
            continue
        array = _array(file, hdf5, name.removeprefix(NOT_COORDINATE), dataset)
        array.dims = (name,) if name in numbers else tuple([scales[at] for at in attrs.get("DIMENSION_LIST", ())])
        if (listed := attrs.get("_Netcdf4Coordinates")) is not None:  # the library goes by these
            require(listed.reshape(-1).tolist() == [numbers[dim] for dim in array.dims])
        for dim, length in zip(array.dims, array.shape, strict=True):
            require(length and lengths.setdefault(dim, length) == length)
        require(fixed.issuperset(array.dims[1:]) and array.path not in arrays)
        array.attrs, array.from_netcdf = _shown(attrs, HIDDEN), True
        arrays[array.path] = array
    known = [number for number in numbers.values() if number is not None]
    require(arrays and len(set(known)) == len(known) and len(set(links.values())) == len(links))
    return arrays


def _shown(attrs: dict[str, Any], hidden: tuple[str, ...]) -> dict[str, Any]:
    """The attributes that are the user's."""
    shown = {name: value for name, value in attrs.items() if name not in hidden}
    require(_are_usual(tuple(shown)) and not [value for value in shown.values() if value is None])
    return shown


@lru_cache(maxsize=256)
def _are_usual(names: tuple[str, ...]) -> bool:
    return not RESERVED.search("\n".join(names))


def _array(file: ByteFile, hdf5: Hdf5File, path: str, dataset: Hdf5Object) -> Array:
    messages, layout = dataset.messages, dataset.messages[LAYOUT]
    (shape, _), stored = hdf5_format.extent_of(messages[DATASPACE]), hdf5_format.type_of(messages[DATATYPE])
    if not isinstance(stored, np.dtype) or (stored.kind == "S" and stored.itemsize > 1):
        raise Unusual
    places = []
    if layout.startswith(CONTIGUOUS):
        address, size = struct.unpack_from("<QQ", layout, 2)
        require(size == prod(shape) * stored.itemsize and FILTERS not in messages)
        if address != UNDEFINED:
            require(address + size <= hdf5.end)
            return StridedArray(file, path, shape, stored, address)
        chunks = flat_chunks(shape)
    else:
        address, *lengths, width = struct.unpack_from(f"<Q{len(shape) + 1}I", layout, 3)
        require(layout.startswith(CHUNKED) and layout[2] == len(shape) + 1 and width == stored.itemsize)
        require(prod(counts(shape, chunks := tuple(lengths))) <= MOST_CHUNKS)
        places = list(hdf5.chunks_at(address, chunks))
    # The index has no checksum, so a file with some of its chunks absent may be damaged.
    is_whole = [index for index, _ in places] == _indexes(counts(shape, chunks))
    fill = hdf5_format.fill_in(messages[FILL])
    require(is_whole or (fill and address == UNDEFINED))
    absent = np.frombuffer(fill or bytes(stored.itemsize), stored).astype(stored.newbyteorder("=")).reshape(())
    array = StoredChunks(file, path, shape, chunks, absent, _pipeline(messages.get(FILTERS), stored))
    array.places.update(places)
    return array


@lru_cache(maxsize=16)
def _indexes(grid: Shape) -> list[Shape]:
    return list(np.ndindex(grid))


@lru_cache(maxsize=64)
def _pipeline(message: bytes | None, stored: np.dtype) -> Pipeline:
    filters = hdf5_format.filters_in(message) if message else ()
    require(all(settings == (stored.itemsize,) for number, settings in filters if number == SHUFFLE))
    return replace(PIPELINES[tuple(number for number, _ in filters)], swapped=not stored.isnative)

"""The interface of every reader, a Source of Arrays exactly as stored, and the arithmetic of boxes and chunks."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import product
from math import prod
from typing import Any, Self

import numpy as np

from cubetally.io.bytestores.prefetching import Prefetch
from cubetally.io.chunk_cache import ChunkCache
from cubetally.statistics.summaries import Summary, SummaryRequest, summarize

Box = tuple[slice, ...]  # one slice per dimension, with explicit start and stop, inside the array
Shape = tuple[int, ...]  # also the index of a chunk
CHUNK_CELLS = 2**20  # in a chunk whose size we choose
# What CF calls the units of datetime64 and timedelta64.
TIME_UNITS = {"Y": "years", "M": "months", "W": "weeks", "D": "days", "h": "hours", "m": "minutes", "s": "seconds"}
TIME_UNITS |= {"ms": "milliseconds", "us": "microseconds", "ns": "nanoseconds"}

# An attribute of a combined store's arrays, and a key of xarray's encoding: a `cf.rounding.Rounding` as JSON.
ROUNDING = "cubetally_rounding"
INTEGER_FILLS = {  # netCDF's defaults
    "i2": -32767,
    "u2": 65535,
    "i4": -2147483647,
    "u4": 4294967295,
    "i8": -9223372036854775806,
    "u8": 18446744073709551614,
}


class Array(ABC):
    """One stored variable. Reads are safe from several threads, and raise BadFile for damaged data."""

    path: str  # "tas", or "data_01/ku/swh" in a group
    dims: tuple[str, ...]
    shape: tuple[int, ...]
    dtype: np.dtype  # in native byte order. `S1` for netCDF chars; object, holding str, for strings
    attrs: dict[str, Any]  # numbers keep their type, as NumPy scalars and arrays, wherever the format records it
    chunks: tuple[int, ...]  # the cheapest piece to read; each length is at least 1
    from_netcdf: bool  # netCDF's default fills apply: it is netCDF, or a store that we converted from it
    unnamed: bool = False  # the store names none of its axes, so `dims` are made up
    fill_marker: Any = None  # a Zarr fill_value that also marks missing values
    doubtful_fill: Any = None  # a Zarr fill_value that does not, though its writer may have meant it to
    unpacked_with: tuple[Any, Any] | None = None  # the scale and offset that xarray has already applied
    packed_as: np.dtype | None = None  # the type of the integers that it applied them to
    packed_fill: int | None = None  # netCDF's default fill among those, which xarray takes for a value
    rounding: str | None = None  # of values that we have decoded and combined: see ROUNDING
    is_remote = False  # reads wait for the network, so `prefetch` pays

    @abstractmethod
    def read(self, box: Box | None = None) -> np.ndarray:
        """A new C-ordered array with the values in `box`; by default all of them."""

    def read_chunk(self, index: tuple[int, ...], buffer: np.ndarray) -> np.ndarray:
        """The chunk at `index` of the chunk grid, clipped to the array; or a 0-d array if it holds one value.

        `buffer` is a C-ordered array of `chunks` and `dtype`. The result may be a view of it.
        """
        return self.read(chunk_box(index, self.chunks, self.shape))

    def read_summary(self, index: tuple[int, ...], buffer: np.ndarray, request: SummaryRequest) -> Summary | np.ndarray:
        """The summary of a whole chunk of integers, or the 0-d array that `read_chunk` gives for it."""
        chunk = self.read_chunk(index, buffer)
        return summarize(chunk, request) if chunk.ndim else chunk

    def keep_chunks(self, cache: ChunkCache) -> None:  # noqa: B027
        """Keep decoded chunks in `cache` from now on, since they will be read again. An array may ignore this."""

    def read_ahead(self, indexes: Iterable[tuple[int, ...]]) -> None:  # noqa: B027
        """Has the system begin to load these chunks from a disk into its cache. An array may ignore this."""

    def prefetch(self, boxes: Iterable[Box]) -> Prefetch:
        """Begins to fetch the bytes of boxes that will be read, as far as they are few enough to hold."""
        return Prefetch()


@dataclass
class Source:
    """An open file or Zarr store."""

    path: str
    format: str  # "netcdf3", "netcdf4", "grib", "zarr2" or "zarr3"
    arrays: dict[str, Array]  # of all groups, by path
    group_attrs: dict[str, dict[str, Any]]  # of every group, by path; "" is the root
    unreadable: dict[str, str] = field(default_factory=dict)  # variables that are not in `arrays`, and why
    release: Callable[[], None] | None = None
    linked: tuple[str, ...] = ()  # the paths of other files that hold some of its values
    irregular: bool = False  # it has chunks that only the libraries read rightly, and that release 1 misread

    def close(self) -> None:
        """Release the file, if one is held."""
        release, self.release = self.release, None
        if release:
            release()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def whole(shape: Sequence[int]) -> Box:
    """The box that covers an array of this shape."""
    return tuple([slice(0, size) for size in shape])


def lengths(box: Box) -> Shape:
    """The shape of a box."""
    return tuple([span.stop - span.start for span in box])


def counts(shape: Sequence[int], chunks: Sequence[int]) -> Shape:
    """The number of chunks along each axis."""
    return tuple([-(-size // step) for size, step in zip(shape, chunks, strict=True)])


def chunk_box(index: Sequence[int], chunks: Sequence[int], shape: Sequence[int]) -> Box:
    """The box of the chunk at `index`, clipped to the array."""
    spans = zip(index, chunks, shape, strict=True)
    return tuple([slice(at * step, min((at + 1) * step, size)) for at, step, size in spans])


def overlaps(box: Box, chunks: Sequence[int]) -> Iterator[tuple[Shape, Box, Box]]:
    """For each chunk that meets the box: its index, and their common part within the chunk and within the box."""
    axes = []
    for span, step in zip(box, chunks, strict=True):
        along = []
        for at in range(span.start // step, -(-span.stop // step)) if span.stop > span.start else ():
            low, high = max(at * step, span.start), min((at + 1) * step, span.stop)
            along.append((at, slice(low - at * step, high - at * step), slice(low - span.start, high - span.start)))
        axes.append(along)
    for parts in product(*axes):
        yield tuple(zip(*parts, strict=True)) if parts else ((), (), ())  # type: ignore[misc]


def grown(unit: Sequence[int], shape: Sequence[int], cells: int, fixed: Sequence[int] = ()) -> Shape:
    """The largest multiple of the shape `unit` that has at most `cells` cells and cuts `shape` about evenly.

    The last axis grows first. The axes in `fixed` keep their length.
    """
    result = list(unit)
    for axis in reversed(range(len(shape))):
        if axis not in fixed:
            units = max(-(-shape[axis] // unit[axis]), 1)
            pieces = -(-units // max(cells // prod(result), 1))
            result[axis] *= -(-units // pieces)
    return tuple(result)


def shrunk(block: Sequence[int], cells: int, fixed: Sequence[int] = ()) -> Shape:
    """The shape `block`, cut evenly from the first axis on until it has at most `cells` cells.

    The axes in `fixed` keep their length.
    """
    result = list(block)
    for axis, length in enumerate(block):
        if axis not in fixed and prod(result) > cells:
            pieces = -(-length // max(cells * length // prod(result), 1))
            result[axis] = -(-length // pieces)
    return tuple(result)


def flat_chunks(shape: Sequence[int]) -> Shape:
    """The chunks in which to read an array that is stored without any."""
    return shrunk([max(size, 1) for size in shape], CHUNK_CELLS)

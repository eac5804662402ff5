"""What every reader offers: a file's arrays, exactly as stored."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np

Box = tuple[slice, ...]  # one slice per dimension, with explicit start and stop, inside the array


class Array(ABC):
    """One stored variable. Reads are safe from several threads, and raise BadFile for damaged data."""

    path: str  # "tas", or "data_01/ku/swh" in a group
    dims: tuple[str, ...]
    shape: tuple[int, ...]
    dtype: np.dtype  # in native byte order. `S1` for netCDF chars; object, holding str, for strings
    attrs: dict[str, Any]  # numbers keep their type, as NumPy scalars and arrays, wherever the format records it
    chunks: tuple[int, ...]  # the cheapest piece to read; each length is at least 1
    from_netcdf: bool  # netCDF's default fills apply: it is netCDF, or a store that we converted from it
    fill_marker: Any = None  # a Zarr fill_value that also marks missing values

    @abstractmethod
    def read(self, box: Box | None = None) -> np.ndarray:
        """A new C-ordered array with the values in `box`; by default all of them."""

    def read_chunk(self, index: tuple[int, ...], buffer: np.ndarray) -> np.ndarray:
        """The chunk at `index` of the chunk grid, clipped to the array; or a 0-d array if it holds one value.

        `buffer` is a C-ordered array of `chunks` and `dtype`. The result may be a view of it. Integers that all fit
        in a byte may come as uint8.
        """
        spans = zip(index, self.chunks, self.shape, strict=True)
        return self.read(tuple(slice(at * step, min((at + 1) * step, size)) for at, step, size in spans))


@dataclass
class Source:
    """An open netCDF file or Zarr store."""

    path: str
    format: str  # "netcdf3", "netcdf4", "zarr2" or "zarr3"
    arrays: dict[str, Array]  # of all groups, by path
    group_attrs: dict[str, dict[str, Any]]  # of every group, by path; "" is the root
    unreadable: dict[str, str] = field(default_factory=dict)  # variables that are not in `arrays`, and why
    release: Callable[[], None] | None = None

    def close(self) -> None:
        """Release the file, if one is held."""
        release, self.release = self.release, None
        if release:
            release()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

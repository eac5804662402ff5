"""Lets dask read an array a box at a time."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from cubetally.io.source import Box, Shape, lengths


def lazy_array(read: Callable[[Box], np.ndarray], shape: Shape, dtype: np.dtype, chunks: Any, name: str | bool) -> Any:
    """A dask array of what `read` gives, which must be picklable. `chunks` and `name` are as for `from_array`."""
    import dask.array

    meta = np.empty((0,) * len(shape), dtype)
    return dask.array.from_array(_Indexable(read, shape, dtype), chunks, name, asarray=False, fancy=False, meta=meta)


@dataclass(frozen=True, eq=False)
class _Indexable:
    """What `dask.array.from_array` needs of an array."""

    read: Callable[[Box], np.ndarray]
    shape: Shape
    dtype: np.dtype

    @property
    def ndim(self) -> int:
        return len(self.shape)

    def __getitem__(self, index: Any) -> np.ndarray:
        """Reads a chunk. Dask fuses later slicing into the index, so it may hold integers and steps."""
        index = index if isinstance(index, tuple) else (index,)
        box: list[slice] = []
        rest: list[Any] = []
        for item, size in zip((*index, *[slice(None)] * (self.ndim - len(index))), self.shape, strict=True):
            picked = range(size)[item]
            ends = [picked] if isinstance(picked, int) else [*picked[:1], *picked[-1:]]
            box.append(slice(min(ends, default=0), max(ends, default=-1) + 1))
            rest.append(0 if isinstance(picked, int) else slice(None, None, picked.step))
        shape = lengths(tuple(box))
        values = np.empty(shape, self.dtype) if 0 in shape else self.read(tuple(box))
        return values[(*rest, ...)]

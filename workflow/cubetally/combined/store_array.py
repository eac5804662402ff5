"""An array of a combined store, and the values that it holds. Jobs need this, but not how the store was laid out."""

from dataclasses import dataclass
from math import prod
from typing import Any

import numpy as np

from cubetally.cf.calendars import to_elapsed
from cubetally.cf.dataset import VariableMeta
from cubetally.combined.numpy_types import to_numpy
from cubetally.expressions.values import Values
from cubetally.io.source import Shape, counts
from cubetally.io.zarr.store_layout import ArrayPlan

SHARD_BYTES = 2**25  # decoded. A shard is held whole while it is written
NO_TIME = np.iinfo(np.int64).min


@dataclass(frozen=True)
class StoreArray:
    """An array of the combined store."""

    name: str
    dims: tuple[str, ...]
    shape: Shape
    type: str  # NumPy's name for it
    attrs: dict[str, Any]
    chunks: Shape
    per_shard: Shape  # chunks along each axis. In format 2 these are still written together, but each as a file
    format: int

    @property
    def dtype(self) -> np.dtype:
        return np.dtype(self.type)

    @property
    def shard(self) -> Shape:
        """The shape of a shard."""
        return tuple(length * count for length, count in zip(self.chunks, self.per_shard, strict=True))

    @property
    def plan(self) -> ArrayPlan:
        """How its chunks are put into files."""
        if self.format == 2 or prod(self.per_shard) == 1:
            return ArrayPlan(self.chunks, None, prod(counts(self.shape, self.chunks)))
        return ArrayPlan(self.chunks, self.per_shard, prod(counts(self.shape, self.shard)))


def stored_values(values: Values, meta: VariableMeta, dtype: np.dtype) -> np.ndarray:
    """What a sharded array of this type holds for the values of its VirtualArray."""
    if meta.kind != "time":
        return (values.data if values.mask is None else to_numpy(values, meta)).astype(dtype, copy=False)
    data, valid = np.full(values.data.shape, NO_TIME), ~values.missing()
    data[valid] = to_elapsed(values.data[valid], meta.calendar)
    return data

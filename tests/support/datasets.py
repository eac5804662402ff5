"""Datasets over arrays in memory, for tests of what stored values mean."""

import numpy as np

from cubetally.cf import stamps
from cubetally.cf.lookup import lookup
from cubetally.cf.opening import decode_source
from cubetally.config.specs import Reading
from cubetally.io.source import Array, Source


class MemoryArray(Array):
    def __init__(self, path, dims, stored, attrs=None, from_netcdf=True):
        self.stored = np.asarray(stored)
        self.path, self.dims, self.attrs, self.from_netcdf = path, tuple(dims.split()), attrs or {}, from_netcdf
        self.shape, self.dtype = self.stored.shape, self.stored.dtype
        self.chunks = tuple(max(size, 1) for size in self.shape)
        self.reads = 0

    def read(self, box=None):
        self.reads += 1
        return np.array(self.stored[(*(box or ()), ...)], order="C")


def source_of(variables, attrs=None):
    """`variables` maps paths to ("dim dim", stored values) or ("dim dim", stored values, attributes)."""
    groups = {"/".join(path.split("/")[:depth]): {} for path in variables for depth in range(path.count("/") + 1)}
    arrays = {path: MemoryArray(path, *parts) for path, parts in variables.items()}
    return Source("a.nc", "netcdf4", arrays, {**groups, "": attrs or {}})


def dataset_of(reading=None, **variables):
    """`reading` holds the keys of a Reading."""
    return decode_source(source_of(variables), Reading(**(reading or {})))


def listed(variable, box=None):
    """A variable's values as nested lists, with None in the gaps and times as text."""
    values = variable.read(box)
    data = stamps.formatted(values.data) if variable.meta.kind == "time" else values.data
    return np.where(values.missing(), None, data.astype(object)).tolist()


def values_of(ds, name):
    return listed(lookup(ds, name))


def characters(texts, length):
    return np.array(texts, f"S{length}")[..., None].view("S1")

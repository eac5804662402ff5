"""Runs the engine in this process, on arrays in memory or on files, with budgets that small data can exceed."""

from contextlib import contextmanager
from unittest import mock

import numpy as np

from cubetally.cf.labels import with_labels
from cubetally.cf.opening import decode_source
from cubetally.config.loading import load_settings
from cubetally.config.specs import Reading
from cubetally.engine.aggregate.finalize import finalize_table
from cubetally.engine.budget import Budget
from cubetally.engine.reduce.reduction import reduce_queries
from cubetally.expressions.tree import aggregates
from cubetally.io.source import Array, Source
from cubetally.query.binding import bind
from cubetally.query.tasks import FileTask, PlanSummary
from cubetally.tables.arrow import to_frame


class HeldArray(Array):
    """Notes which chunks are read, and gives a constant chunk as its one value, as the Zarr reader does."""

    from_netcdf = False

    def __init__(self, path, dims, values, chunks=None, attrs=None):
        self.path, self.dims, self.values, self.attrs = path, tuple(dims), values, attrs or {}
        self.shape, self.dtype, self.chunks = values.shape, values.dtype, tuple(chunks or values.shape)
        self.touched = np.zeros(values.shape, bool)

    def read(self, box=None):
        self.touched[(*(box or ()), ...)] = True
        return np.array(self.values[(*(box or ()), ...)], order="C")

    def read_chunk(self, index, buffer):
        chunk = super().read_chunk(index, buffer)
        if (chunk == chunk.flat[0]).all():
            return np.array(chunk.flat[0])
        view = buffer[tuple(map(slice, chunk.shape))]
        view[...] = chunk
        return view


def dataset_of(name, *arrays):
    source = Source(name, "zarr3", {array.path: array for array in arrays}, {"": {}})
    return with_labels(decode_source(source, Reading()), {"file": name}, Reading())


def spec_of(table, groupings=None):
    return load_settings(
        {"datasets": {"d": {"files": "x"}}, "tables": {"t": table}, "groupings": groupings or {}}
    ).tables["t"]


def task_of(spec):
    return FileTask((0,), aggregates(*(column.tree for column in spec.columns)))


@contextmanager
def budget(block_cells, state_bytes):
    with mock.patch.object(Budget, "of", return_value=Budget(block_cells, state_bytes)):
        yield


def frame_of(spec, reductions):
    pieces = [piece for each in reductions for piece in each.pieces]
    return to_frame(finalize_table(spec, pieces, PlanSummary(10, {}), 2000))


def tally(spec, datasets, threads=1, slabs=1):
    reductions = [
        reduce_queries([list(bind(ds, spec, task_of(spec)))], 2000, threads, (slab, slabs))[0]
        for ds in datasets
        for slab in range(slabs)
    ]
    return frame_of(spec, reductions)

"""The fork servers of a run, and what they load for the jobs to come.

Each step of loading is short, so that no job waits long for the libraries of another.
"""

import os
from collections.abc import Iterator
from functools import cache
from importlib import import_module

from cubetally.system import forkserver, launch
from cubetally.system.scratch import redirect_caches

# In the order in which a run needs them.
FOR_TABLES = (
    "cubetally.dataset.header_reading",
    "netCDF4",
    "h5py",
    "cubetally.pipeline.stages.convert",
    "cubetally.io.zarr.verification",
    "numcodecs.blosc",
    "cubetally.pipeline.stages.reduce",
    "cubetally.pipeline.stages.reduce_worker",
    "cubetally.pipeline.stages.shard_worker",
    "cubetally.pipeline.stages.audit",
    "cubetally.pipeline.stages.aggregate",
    "cubetally.tables.csv_file",
    "cubetally.tables.parquet_file",
    "pyarrow.compute",
    "cubetally.pipeline.stages.record",
    "cubetally.pipeline.stages.combine",
    "cubetally.pipeline.stages.combine_worker",
)


@cache
def table_server() -> str | None:
    """The address of the server for all that reads files or makes tables. The first call starts it."""
    launch.server = forkserver.start(f"{__name__}:load_for_tables")
    return launch.server


@cache
def figure_server() -> str | None:
    """Likewise for the jobs that draw. They have their own, as Matplotlib would count against `memory_mb`."""
    return forkserver.start(f"{__name__}:load_for_figures")


def load_for_tables() -> Iterator[object]:
    """Runs in the server."""
    # As the jobs set it, since NFS may have no locks. HDF5 reads it only as it loads.
    if os.environ.setdefault("HDF5_USE_FILE_LOCKING", "FALSE") == "FALSE":
        yield from map(import_module, FOR_TABLES)


def load_for_figures() -> Iterator[object]:
    """Runs in the server."""
    redirect_caches()
    for stage in ("main", "report"):
        yield import_module(f"cubetally.pipeline.stages.{stage}")
    from cubetally.report.figures import warm_up

    warm_up()
    yield import_module("cubetally.report.page")

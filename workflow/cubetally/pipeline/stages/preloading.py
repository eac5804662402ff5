"""What the fork servers load for the jobs to come. Each step is short, so that no job waits long for another's."""

from collections.abc import Iterator
from importlib import import_module

from cubetally.system.scratch import spare_home

# In the order in which a run needs them.
FOR_TABLES = (
    "cubetally.dataset.header_reading",
    "netCDF4",
    "h5py",
    "cubetally.pipeline.stages.convert",
    "cubetally.io.verification",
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


def for_tables() -> Iterator[object]:
    """For the jobs that read files and make tables."""
    yield from map(import_module, FOR_TABLES)


def for_figures(scratch: str) -> Iterator[object]:
    """For the jobs that draw. They have their own server, as Matplotlib would count against `memory_mb`."""
    spare_home(scratch)
    for stage in ("main", "report"):
        yield import_module(f"cubetally.pipeline.stages.{stage}")
    from cubetally.report.figures import warm_up

    warm_up()
    yield import_module("cubetally.report.page")

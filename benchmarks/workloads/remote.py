"""The climate tables from an S3 server on the loopback address, which delays each reply. Both sides read in place."""

import os
from collections.abc import Iterator
from pathlib import Path
from unittest.mock import patch

from benchmarks.archives.climate import monthly_files
from benchmarks.archives.keeping import kept
from benchmarks.bench import Bench
from benchmarks.object_server import ObjectServer
from benchmarks.peers.with_xarray import CHUNK_STEPS, open_climate
from benchmarks.results import Result
from benchmarks.workloads.climate import TABLES, check

DELAY_SECONDS = 0.03


def s3_netcdf(bench: Bench) -> Iterator[Result]:
    paths = monthly_files(bench.archives / "climate", bench.scale.climate)
    yield _compared(bench, paths, "netcdf", "Climate tables from netCDF on S3", "open_mfdataset through fsspec", 4)


def s3_zarr(bench: Bench) -> Iterator[Result]:
    def fill(draft: Path) -> None:
        files = monthly_files(bench.archives / "climate", bench.scale.climate)
        t2m = open_climate(files, {"time": CHUNK_STEPS}).chunk(time=CHUNK_STEPS)
        t2m.to_dataset().to_zarr(draft / "t2m.zarr")

    paths = [kept(bench.archives / "climate-zarr-s3", fill) / "t2m.zarr"]
    yield _compared(bench, paths, "zarr", "Climate tables from Zarr on S3", "open_zarr with dask", 1.5)


def _compared(bench: Bench, paths: list[Path], peer: str, title: str, against: str, target: float) -> Result:
    dataset = {"files": f"s3://{paths[0].parent.name}/*{paths[0].suffix}", "convert": False}
    others = {name: value for name, value in os.environ.items() if not name.startswith("AWS_")}
    keys = {"AWS_ACCESS_KEY_ID": "dummy", "AWS_SECRET_ACCESS_KEY": "dummy", "AWS_DEFAULT_REGION": "us-east-1"}
    with ObjectServer(bench.archives, DELAY_SECONDS).running() as server:
        endpoint = {"AWS_ENDPOINT_URL": server.url, "AWS_EC2_METADATA_DISABLED": "true", "no_proxy": "127.0.0.1"}
        with patch.dict(os.environ, others | keys | endpoint, clear=True):
            theirs = bench.peer(f"with_fsspec.{peer}", paths)
            ours = bench.cold_run({"datasets": {"reanalysis": dataset}, "tables": TABLES}, paths)
    check(bench, theirs, TABLES)
    return Result(title, ours, against, theirs.usage, target)

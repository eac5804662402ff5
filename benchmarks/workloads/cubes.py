"""Results that keep the grid: means of daily maxima, exact quantiles, the summed occupancy, and a combined store."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import product
from pathlib import Path

import numpy as np
import xarray as xr
import zarr

from benchmarks.answers import ABSOLUTE, RELATIVE, Disagreement
from benchmarks.archives.climate import monthly_files
from benchmarks.archives.occupancy import stores
from benchmarks.bench import Bench
from benchmarks.peers.common import SERIES_CHUNK
from benchmarks.results import JOB_LIMIT_MB, Result, small_jobs
from benchmarks.workloads import climate
from benchmarks.workloads.occupancy import STORES
from cubetally.example.occupancy import GROUP, VARIABLES

DAILY_TO_MONTHLY = {
    "daily": {"by": ["time.daily", "lat", "lon"], "columns": {"high": "max(t2m)"}, "formats": []},
    "monthly": {
        "from": "daily",
        "by": ["time.monthly", "lat", "lon"],
        "columns": {"mean": "mean(high)"},
        "formats": ["netcdf"],
    },
}


def daily_maxima(bench: Bench) -> Iterator[Result]:
    paths = monthly_files(bench.archives / "climate", bench.scale.climate)
    peer = bench.peer("with_xarray.daily_maxima", paths)
    config = climate.config(paths, DAILY_TO_MONTHLY, memory_mb=JOB_LIMIT_MB)
    config["datasets"]["reanalysis"]["convert"] = False
    ours = bench.cold_run(config, paths)
    found = xr.load_dataset(bench.work / "results" / "tables" / "monthly.nc")["mean"]
    expected = xr.load_dataset(peer.folder / "monthly.nc")["mean"].sortby("lat")
    if found.shape != expected.shape or not np.allclose(found, expected, RELATIVE, ABSOLUTE):
        raise Disagreement("the monthly means of daily maxima differ from xarray's")
    yield Result("Daily maxima, then monthly means", ours, "xarray with flox", peer.usage, 2, small_jobs(ours))


def cell_quantiles(bench: Bench) -> Iterator[Result]:
    paths = monthly_files(bench.archives / "climate", bench.scale.climate)
    peer = bench.peer("with_xarray.quantiles_in_memory", paths)
    ours = bench.cold_run(climate.config(paths, climate.QUANTILES, memory_mb=JOB_LIMIT_MB), paths)
    climate.check(bench, peer, climate.QUANTILES)
    title = "Mean and exact 95th percentile for each cell"
    yield Result(title, ours, "xarray in memory", peer.usage, 1.2, small_jobs(ours))


def combined_array(bench: Bench) -> Iterator[Result]:
    layout = replace(bench.scale.occupancy, baselines=bench.scale.dense_baselines)
    paths = stores(bench.archives / "occupancy-quarter", layout, STORES)
    peer = bench.peer("with_xarray.combined_array", paths)
    table = {
        "by": list(xr.open_zarr(paths[0], group=GROUP)[VARIABLES[0]].dims),
        "columns": {name: {"expression": f"sum({name})", "dtype": "uint32"} for name in VARIABLES},
        "formats": ["zarr"],
    }
    dataset = {"files": list(map(str, paths)), "group": GROUP, "overlap": "keep"}
    ours = bench.cold_run(
        {"datasets": {"rfi": dataset}, "tables": {"combined": table}, "memory_mb": JOB_LIMIT_MB}, paths
    )
    _require_equal_arrays(bench.work / "results" / "tables" / "combined.zarr", peer.folder / "combined.zarr")
    title = f"The combined array of four occupancy stores, {layout.baselines} baselines"
    yield Result(title, ours, "xarray's sum and to_zarr", peer.usage, 8, small_jobs(ours))


def time_series_store(bench: Bench) -> Iterator[Result]:
    paths = monthly_files(bench.archives / "climate", bench.scale.climate)
    peer = bench.peer("with_xarray.time_series_store", paths)
    config = climate.config(paths, climate.MONTHLY, memory_mb=JOB_LIMIT_MB)
    chunks = {"time": len(bench.scale.climate.hours), **SERIES_CHUNK}
    config["datasets"]["reanalysis"] |= {"convert": False, "zarr": {"combine": True, "chunks": chunks}}
    ours = bench.cold_run(config, paths, "zarr")
    found, expected = bench.work / "results" / "zarr" / "reanalysis.zarr", peer.folder / "series.zarr"
    _require_equal_arrays(found, expected, ["t2m"])
    ours_opened, theirs_opened = xr.open_zarr(found), xr.open_zarr(expected)
    if not ours_opened.coords.equals(theirs_opened.coords) or ours_opened.chunksizes != theirs_opened.chunksizes:
        raise Disagreement(f"{found} differs from {expected} in its coordinates or chunks")
    title = "The climate archive as one store, chunked for time series"
    yield Result(title, ours, "xarray's chunk and to_zarr", peer.usage, 2, small_jobs(ours))


def _require_equal_arrays(found: Path, expected: Path, names: Iterable[str] = VARIABLES) -> None:
    """Compares every cell, a chunk at a time."""
    for name in names:
        ours, theirs = zarr.open_array(found / name, mode="r"), zarr.open_array(expected / name, mode="r")
        starts = [range(0, size, step) for size, step in zip(theirs.shape, theirs.chunks, strict=True)]
        for corner in product(*starts):
            box = tuple(slice(at, at + step) for at, step in zip(corner, theirs.chunks, strict=True))
            if ours.shape != theirs.shape or not np.array_equal(ours[box], theirs[box]):
                raise Disagreement(f"{found / name} differs from {expected / name} in the chunk at {corner}")

"""xarray with dask's threads: slice first, share intermediate results, compute once. flox serves `groupby`."""

from pathlib import Path
from typing import Any

import dask
import numpy as np
import xarray as xr
from numcodecs import Blosc
from zarr.codecs import BloscCodec

from benchmarks.peers.common import SERIES_CHUNK, TV_BAND, band_areas

CHUNK_STEPS = 16  # 17 MB of the full-size climate grid


def occupancy(paths: list[Path], folder: Path, cores: int) -> None:
    sums = [
        xr.open_zarr(path, group="arr", mask_and_scale=False)
        .sel(frequency=slice(*TV_BAND))
        .sum(["time", "frequency", "baseline"], keep_attrs=False)
        for path in paths
    ]
    files = xr.DataArray([str(path) for path in paths], dims="file", name="file")
    xr.concat(dask.compute(*sums, num_workers=cores), files).to_netcdf(folder / "occupancy.nc")


def climate(paths: list[Path], folder: Path, cores: int) -> None:
    climate_tables(open_climate(paths, {"time": CHUNK_STEPS}), folder, cores)


def climate_tables(t2m: xr.DataArray, folder: Path, cores: int) -> None:
    zonal = t2m.mean("lon")
    maps = {"mean": t2m.mean("time"), "std": t2m.std("time"), "min": t2m.min("time"), "max": t2m.max("time")}
    seasons = zonal.groupby("time.season").mean().to_dataset(name="mean")
    _write(folder, cores, monthly=_monthly(zonal), maps=xr.Dataset(maps), seasons=seasons)


def daily(paths: list[Path], folder: Path, cores: int) -> None:
    _write(folder, cores, monthly=_monthly(open_climate(paths, {}).mean("lon")))


def grib(paths: list[Path], folder: Path, cores: int) -> None:
    t2m = xr.open_dataset(paths[0], engine="cfgrib", indexpath="", chunks={"time": CHUNK_STEPS})["t2m"]
    zonal = t2m.reset_coords(drop=True).rename(latitude="lat").mean("longitude")
    _write(folder, cores, monthly=_monthly(zonal))


def quantiles(paths: list[Path], folder: Path, cores: int) -> None:
    t2m = open_climate(paths, {"time": CHUNK_STEPS}).chunk(time=-1, lat=16)
    cells = {"mean": t2m.mean("time"), "p95": t2m.quantile(0.95, "time", skipna=False).drop_vars("quantile")}
    _write(folder, cores, cells=xr.Dataset(cells))


def quantiles_in_memory(paths: list[Path], folder: Path, cores: int) -> None:
    t2m = open_climate(paths, {"time": CHUNK_STEPS}).load(num_workers=cores)
    cells = {"mean": t2m.mean("time", skipna=False, dtype="f8"), "p95": t2m.quantile(0.95, "time", skipna=False)}
    xr.Dataset(cells).drop_vars("quantile").to_netcdf(folder / "cells.nc")


def daily_maxima(paths: list[Path], folder: Path, cores: int) -> None:
    high = open_climate(paths, {"time": CHUNK_STEPS}).resample(time="D").max()
    _write(folder, cores, monthly=high.resample(time="MS").mean().to_dataset(name="mean"))


def combined_array(paths: list[Path], folder: Path, cores: int) -> None:
    first, *others = (xr.open_zarr(path, group="arr", mask_and_scale=False) for path in paths)
    total = sum(others, first.astype("u4")).drop_encoding()
    encoding = {name: {"compressors": Blosc("lz4", 5, Blosc.SHUFFLE)} for name in total.data_vars}
    with dask.config.set(num_workers=cores):
        total.to_zarr(folder / "combined.zarr", zarr_format=2, encoding=encoding)


def conversion(paths: list[Path], folder: Path, cores: int) -> None:
    writes = [
        xr.open_dataset(path, chunks={"time": CHUNK_STEPS}).to_zarr(folder / f"{path.stem}.zarr", compute=False)
        for path in paths
    ]
    dask.compute(*writes, num_workers=cores)


def time_series_store(paths: list[Path], folder: Path, cores: int) -> None:
    """A task writes a row of chunks, which is far quicker than a task for each, and with cubetally's fast codec."""
    t2m = open_climate(paths, {"time": CHUNK_STEPS}).chunk(time=-1, lat=SERIES_CHUNK["lat"]).drop_encoding()
    codec = BloscCodec(cname="lz4", clevel=5, shuffle="shuffle")
    encoding = {"t2m": {"chunks": (t2m.sizes["time"], *SERIES_CHUNK.values()), "compressors": [codec]}}
    with dask.config.set(num_workers=cores):
        t2m.to_zarr(folder / "series.zarr", encoding=encoding)


def open_climate(paths: list[Any], chunks: dict[str, int], engine: str = "netcdf4") -> xr.DataArray:
    """Open without comparing the files' coordinates, as xarray's manual advises for speed."""
    return xr.open_mfdataset(
        paths,
        engine=engine,
        chunks=chunks,
        combine="nested",
        concat_dim="time",
        data_vars="minimal",
        coords="minimal",
        compat="override",
        join="override",
    )["t2m"]


def _monthly(zonal: xr.DataArray) -> xr.Dataset:
    areas = band_areas(np.asarray(zonal["lat"]))
    means = zonal.dot(xr.DataArray(areas / areas.sum(), dims="lat"))
    return means.resample(time="MS").mean().to_dataset(name="mean")


def _write(folder: Path, cores: int, **tables: xr.Dataset) -> None:
    for name, table in dask.compute(tables, num_workers=cores)[0].items():
        table.to_netcdf(folder / f"{name}.nc")

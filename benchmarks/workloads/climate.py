"""Large deflated netCDF-4 files. cubetally converts them and reduces the stores; the peers only reduce them."""

import shutil
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import pandas as pd

from benchmarks.answers import peer_table, require_equal, require_equal_stores
from benchmarks.archives.climate import monthly_files, one_file
from benchmarks.bench import Bench, PeerRun, files_in
from benchmarks.meter import Usage
from benchmarks.results import Result

MONTHLY = {"monthly": {"by": ["time.year", "time.month"], "weights": "area", "columns": {"mean": "mean(t2m)"}}}
TABLES = {
    **MONTHLY,
    "maps": {"by": ["lat", "lon"], "columns": {name: f"{name}(t2m)" for name in ("mean", "std", "min", "max")}},
    "seasons": {"by": ["time.season", "lat"], "columns": {"mean": "mean(t2m)"}},
}
QUANTILES = {"cells": {"by": ["lat", "lon"], "columns": {"mean": "mean(t2m)", "p95": "quantile(t2m, 0.95)"}}}
DEFAULT_MEMORY_MB = 2000


def climate(bench: Bench) -> Iterator[Result]:
    paths = monthly_files(bench.archives / "climate", bench.scale.climate)
    xarray = bench.peer("with_xarray.climate", paths)
    cdo = bench.peer("with_cdo.climate", paths) if shutil.which("cdo") else None
    ours = bench.cold_run(config(paths, TABLES), paths)
    title = "Climate: conversion and three tables"
    check(bench, xarray, TABLES)
    yield Result(title, ours, "xarray with flox, tables only", xarray.usage, 2.2)
    if cdo:
        check(bench, cdo, TABLES)
        yield Result(title, ours, "CDO, tables only", cdo.usage, 2)
    else:
        yield Result(title, ours, "CDO, tables only", note="cdo is not installed")


def conversion(bench: Bench) -> Iterator[Result]:
    paths = monthly_files(bench.archives / "climate", bench.scale.climate)
    peer = bench.peer("with_xarray.conversion", paths)
    ours = bench.cold_run(config(paths, MONTHLY), paths, "zarr")
    listed = pd.read_csv(bench.work / "results" / "files.csv").set_index("file")["store"]
    our_stores = [bench.work / "results" / listed[str(path)] for path in paths]
    their_stores = [peer.folder / f"{path.stem}.zarr" for path in paths]
    for our_store, their_store in zip(our_stores, their_stores, strict=True):
        require_equal_stores(our_store, their_store)
    our_size, their_size = _megabytes(our_stores), _megabytes(their_stores)
    conditions = {"at most 10% larger": our_size <= 1.1 * their_size}
    note = f"stores of {our_size:,.0f} MB against {their_size:,.0f} MB"
    yield Result("Conversion alone", ours, "xarray's to_zarr", peer.usage, 2.5, conditions, note)


def large_file(bench: Bench) -> Iterator[Result]:
    series, memory_mb = bench.scale.large_file, bench.scale.large_memory_mb
    tenth = one_file(bench.archives / "large-file-tenth", replace(series, days=series.days // 10))
    paths = one_file(bench.archives / "large-file", series)
    peer = bench.peer("with_xarray.climate", paths)
    short = bench.cold_run(config(tenth, TABLES, memory_mb=memory_mb), tenth)
    ours = bench.cold_run(config(paths, TABLES, memory_mb=memory_mb), paths)
    check(bench, peer, TABLES)
    title = "A file of ten times memory_mb"
    yield Result(title, ours, "our run on a tenth", short, conditions=scaling(ours, short, memory_mb))


def grid_quantiles(bench: Bench) -> Iterator[Result]:
    series = bench.scale.quantile_grid
    paths = monthly_files(bench.archives / "quantile-grid", series)
    peer = bench.peer("with_xarray.quantiles", paths)
    ours = bench.cold_run(config(paths, QUANTILES), paths)
    check(bench, peer, QUANTILES)
    title = f"Mean and 95th percentile of {len(series.hours)} steps, {series.latitudes} x {series.longitudes} cells"
    yield Result(title, ours, "xarray, table only", peer.usage, conditions=_within(ours, DEFAULT_MEMORY_MB))


def config(paths: list[Path], tables: dict[str, Any], **top: Any) -> dict[str, Any]:
    return {"datasets": {"reanalysis": {"files": str(paths[0].with_name("*.nc"))}}, "tables": tables, **top}


def check(bench: Bench, peer: PeerRun, tables: dict[str, Any]) -> None:
    for name in tables:
        require_equal(bench.table(name), peer_table(peer.folder, name), f"{name}, against {peer.folder.name}")


def scaling(whole: Usage, tenth: Usage, memory_mb: int = DEFAULT_MEMORY_MB) -> dict[str, bool]:
    return {"at most ten times as long": whole.seconds <= 10 * tenth.seconds, **_within(whole, memory_mb)}


def _within(usage: Usage, memory_mb: int) -> dict[str, bool]:
    return {f"within memory_mb ({memory_mb})": usage.process_mb <= memory_mb}


def _megabytes(stores: list[Path]) -> float:
    return sum(file.stat().st_size for file in files_in(stores)) / 1e6

"""The climate archive, read in place, on another grid and in polygons. Both sides make their weights anew."""

import shutil
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from benchmarks.answers import peer_table, require_equal
from benchmarks.archives.climate import monthly_files
from benchmarks.archives.regions import basins
from benchmarks.bench import Bench
from benchmarks.results import Result
from benchmarks.workloads.climate import check, config

MEAN = {"mean": "mean(t2m)"}
BASINS = 200
BY_COMMAND = "The same by `cubetally table`"
PLANE_ERROR = 0.02  # kelvin on cells of 1°, as exactextract measures within a cell on the plane


def regridding(bench: Bench) -> Iterator[Result]:
    paths = monthly_files(bench.archives / "climate", bench.scale.climate)
    tables = {"coarse": {"by": ["time.year", "time.month", "target"], "columns": MEAN}}
    peer = bench.peer("with_cdo.regridding", paths) if shutil.which("cdo") else None
    made = _in_place(paths, tables, target={"grid": 2.5})
    for title, run in (("Monthly means on a 2.5° grid", bench.cold_run), (BY_COMMAND, bench.call)):
        ours = run(made, paths)
        if peer:
            check(bench, peer, tables)
            yield Result(title, ours, "CDO's remapcon", peer.usage, 2)
        else:
            yield Result(title, ours, "CDO's remapcon", note="cdo is not installed")


def polygons(bench: Bench) -> Iterator[Result]:
    paths = monthly_files(bench.archives / "climate", bench.scale.climate)
    shapes = basins(bench.archives / "basins.geojson", BASINS)
    tables = {"series": {"by": ["basin", "time"], "weights": "area", "columns": MEAN}}
    peer = bench.peer("with_exactextract.series", [shapes, *paths])
    grouping = {"shapes": str(shapes), "name": "basin", "cells": "fraction"}
    made, step = _in_place(paths, tables, basin=grouping), 360 / bench.scale.climate.longitudes
    for title, run in ((f"A series for each of {BASINS} polygons", bench.cold_run), (BY_COMMAND, bench.call)):
        ours = run(made, paths)
        found = bench.table("series").assign(step=lambda table: table.groupby("basin").cumcount())
        found["basin"] = found["basin"].astype(str).str.zfill(3)  # from CSV they come as numbers
        require_equal(found, peer_table(peer.folder, "series"), "series", PLANE_ERROR * step**2)
        yield Result(title, ours, "xarray, exactextract and a sparse matrix", peer.usage, 3)


def _in_place(paths: list[Path], tables: dict[str, Any], **groupings: Any) -> dict[str, Any]:
    made = config(paths, tables, groupings=groupings)
    made["datasets"]["reanalysis"]["convert"] = False
    return made

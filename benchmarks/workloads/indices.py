"""Climate indices for each year and cell, read in place from daily files."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr

from benchmarks.answers import ABSOLUTE, RELATIVE, Disagreement
from benchmarks.archives.weather import yearly_files
from benchmarks.bench import Bench
from benchmarks.results import JOB_LIMIT_MB, Result, small_jobs

YEARLY = {"by": ["time.yearly", "lat", "lon"], "formats": ["netcdf"]}
EXTREMES = {
    "txx": "max(tasmax)",
    "fd": "sum(tasmin < 273.15)",
    "rx5day": "max(rolling_sum(pr, 5))",
    "cdd": "longest_spell(pr < 1)",
    "cwd": "longest_spell(pr >= 1)",
}
WARM_DAYS = {"tx90p": "sum(tasmax > limit)", "wsdi": "spell_steps(tasmax > limit, 6)"}
THRESHOLDS = {
    "by": ["time.dayofyear", "lat", "lon"],
    "window": {"time.dayofyear": 5},
    "columns": {"limit": "quantile(tasmax, 0.9, method='median_unbiased')"},
    "formats": [],
}


def extremes(bench: Bench) -> Iterator[Result]:
    paths = yearly_files(bench.archives / "weather", bench.scale.weather)
    peer = bench.peer("with_xclim.extremes", paths)
    tables = {"extremes": {**YEARLY, "columns": EXTREMES}}
    ours = bench.cold_run(_config(paths[0].with_name("*.nc"), tables, units={"pr": "mm/day"}), paths)
    # A value that is converted in float32 may fall on the other side of 1 mm.
    _check(bench, peer.folder, "extremes", {"cdd": 1e-4, "cwd": 1e-4})
    yield Result(
        "TXx, frost days, Rx5day, dry and wet spells", ours, "xclim with dask", peer.usage, 5, small_jobs(ours)
    )


def warm_days(bench: Bench) -> Iterator[Result]:
    paths = [path for path in yearly_files(bench.archives / "weather", bench.scale.weather) if "tasmax" in path.name]
    peer = bench.peer("with_xclim.warm_days", paths)
    tables = {"thresholds": THRESHOLDS, "warm_days": {**YEARLY, "columns": WARM_DAYS}}
    config = _config(paths[0].with_name("tasmax_*.nc"), tables, attach={"limit": {"table": "thresholds"}})
    ours = bench.cold_run(config, paths)
    # Around New Year xclim's windows lack the two days before the first and after the last, which ours wrap round to.
    # That moves four thresholds by up to two ranks, and so changes at most eight days of each cell's whole series.
    _check(bench, peer.folder, "warm_days", dict.fromkeys(WARM_DAYS, 2 / bench.scale.weather.years))
    yield Result("TX90p and warm spells, with thresholds", ours, "xclim with dask", peer.usage, 10, small_jobs(ours))


def _config(pattern: Path, tables: dict[str, Any], **keys: Any) -> dict[str, Any]:
    dataset = {"files": str(pattern), "convert": False, **keys}
    return {"datasets": {"daily": dataset}, "tables": tables, "memory_mb": JOB_LIMIT_MB}


def _check(bench: Bench, peer: Path, name: str, may_differ: dict[str, float]) -> None:
    """Each column equals the peer's, but for the share of its rows in `may_differ`."""
    found = xr.load_dataset(bench.work / "results" / "tables" / f"{name}.nc", decode_timedelta=False)
    for column, expected in xr.load_dataset(peer / f"{name}.nc", decode_timedelta=False).items():
        same = np.isclose(found[column].transpose(*expected.dims).values, expected.values, RELATIVE, ABSOLUTE)
        if (share := 1 - same.mean()) > may_differ.get(str(column), 0):
            raise Disagreement(f"{name}: {column} differs from xclim's in {share:.3%} of the rows")

"""Many tables and figures from little data, where starting processes and importing libraries is most of the work."""

import io
import subprocess
import tarfile
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from benchmarks.answers import require_equal
from benchmarks.archives.climate import Series, one_file
from benchmarks.archives.keeping import kept
from benchmarks.bench import CHECKOUT, Bench
from benchmarks.results import Result
from benchmarks.workloads.climate import config

RELEASE_1 = "59663e0"
YEAR = Series(64, 128, step_hours=24)
GROUPINGS: dict[str, dict[str, object]] = {
    "monthly": {"by": ["time.year", "time.month"], "weights": "area"},
    "map": {"by": ["lat", "lon"]},
    "zonal": {"by": ["time.season", "lat"]},
    "daily": {"by": ["time"], "weights": "area"},
}
TABLES = {
    f"{name}_{statistic}": {**grouping, "columns": {statistic: f"{statistic}(t2m)"}}
    for statistic in ("mean", "std", "max")
    for name, grouping in GROUPINGS.items()
}


def twelve_tables(bench: Bench) -> Iterator[Result]:
    paths = one_file(bench.archives / "small-year", YEAR)
    earlier = replace(bench, runs=bench.runs / "release-1", checkout=kept(bench.archives / "release-1", _release_1))
    ours, theirs = (side.cold_run(config(paths, TABLES), paths, "all") for side in (bench, earlier))
    for name in TABLES:
        require_equal(bench.table(name), earlier.table(name), f"{name}, against release 1")
    conditions = {"a figure each": len(list(bench.work.glob("results/figures/*.png"))) == len(TABLES)}
    yield Result("Twelve tables with figures from one small file", ours, "release 1", theirs, 2.5, conditions)


def _release_1(folder: Path) -> None:
    """Takes its files from the checkout's history."""
    archive = subprocess.run(["git", "archive", RELEASE_1], cwd=CHECKOUT, stdout=subprocess.PIPE, check=True).stdout
    with tarfile.open(fileobj=io.BytesIO(archive)) as files:
        files.extractall(folder)

"""Monthly area means of a GRIB file of which neither side has an index yet."""

from collections.abc import Iterator
from dataclasses import replace

import pandas as pd

from benchmarks.answers import peer_table, require_equal
from benchmarks.archives.grib import grib_file
from benchmarks.bench import Bench
from benchmarks.results import Result
from benchmarks.workloads.climate import MONTHLY, check

DAYS = 250  # 1 GB at the full scale
PEER = "xarray with cfgrib"


def grib(bench: Bench) -> Iterator[Result]:
    paths = grib_file(bench.archives / "grib", replace(bench.scale.climate, days=DAYS))
    peer = bench.peer("with_xarray.grib", paths)
    paths[0].touch()  # which outdates our index of it
    config = {"datasets": {"reanalysis": {"files": str(paths[0]), "convert": False}}, "tables": MONTHLY}
    ours = bench.cold_run(config, paths)
    check(bench, peer, MONTHLY)
    yield Result("Monthly means of GRIB, by the workflow", ours, PEER, peer.usage, 2)
    paths[0].touch()
    bench.start_afresh()
    words = ["mean=mean(t2m)", "--by=time.year", "--by=time.month", "--weights=area", "--output=monthly.csv"]
    ours = bench.call(paths, str(paths[0]), *words)
    require_equal(
        pd.read_csv(bench.work / "monthly.csv"),
        peer_table(peer.folder, "monthly")[["year", "month", "mean"]],
        "monthly",
    )
    yield Result("The same by `cubetally table`", ours, PEER, peer.usage, 2)

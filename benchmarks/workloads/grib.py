"""Monthly area means of a GRIB file of which neither side has an index yet."""

from collections.abc import Iterator
from dataclasses import replace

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
    ours = bench.call(config, paths)
    check(bench, peer, MONTHLY)
    yield Result("The same by `cubetally table`", ours, PEER, peer.usage, 2)

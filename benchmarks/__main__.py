"""Generate each workload, run cubetally and its peers on the same cores, check the answers and print the figures."""

import argparse
import math
import os
import sys
import tempfile
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from benchmarks.answers import Disagreement
from benchmarks.bench import Bench, StageReached
from benchmarks.meter import CommandFailed
from benchmarks.results import Result, append, markdown, summary
from benchmarks.scales import SCALES
from benchmarks.workloads import (
    climate,
    cubes,
    grib,
    indices,
    loader,
    occupancy,
    places,
    remote,
    small_files,
    small_run,
)

LONG_SECONDS = 120  # a peer that takes longer is run once
GROUPS = {
    "speed": [
        occupancy.occupancy,
        occupancy.occupancy_absent,
        occupancy.occupancy_dense,
        occupancy.rollups,
        climate.climate,
        climate.conversion,
        small_files.one_file,
        small_files.daily,
        small_files.one_added,
        small_run.twelve_tables,
    ],
    "training": [loader.loader, loader.patches],
    "places": [places.regridding, places.polygons, small_files.interval],
    "cubes": [cubes.daily_maxima, cubes.cell_quantiles, cubes.combined_array, cubes.time_series_store],
    "remote": [remote.s3_netcdf, remote.s3_zarr],
    "formats": [grib.grib],
    "scale": [
        small_files.many_files,
        climate.large_file,
        small_files.dry_run,
        climate.grid_quantiles,
        occupancy.many_stores,
    ],
    "indices": [indices.extremes, indices.warm_days],
}
WORKLOADS = {workload.__name__: workload for group in GROUPS.values() for workload in group}


def parse_arguments() -> argparse.Namespace:
    groups = " ".join(f"{name}: {', '.join(each.__name__ for each in group)}." for name, group in GROUPS.items())
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    add = parser.add_argument
    add("workloads", nargs="*", default=["speed"], help=f"workloads or groups (default: speed). {groups}")
    add("--folder", type=Path, default=Path("benchmark-data"), help="for data and results (default: %(default)s)")
    add("--scale", choices=SCALES, default="full", help="small takes seconds, and its times mean nothing")
    add("--cores", type=int, default=2, help="for each side (default: %(default)s)")
    add("--stores", type=int, default=16, help="for many_stores, at 1.1 GB each (default: %(default)s)")
    add("--repeats", type=int, default=3, help="runs after the first, for the median (default: %(default)s)")
    add("--reuse-peers", action="store_true", help="take a peer's answer and time from its last run, if there is one")
    add("--until", choices=["data", "peers"], help="stop each workload after generating it, or after its peers")
    arguments = parser.parse_args()
    if unknown := set(arguments.workloads) - {*GROUPS, *WORKLOADS}:
        parser.error(f"unknown workload {', '.join(sorted(unknown))}. {groups}")
    return arguments


def repeated(workload: Callable[[Bench], Iterator[Result]], bench: Bench, repeats: int) -> list[Result]:
    """Runs a workload as after installing, and then `repeats` times. The first two runs share the peers' run."""
    with tempfile.TemporaryDirectory() as caches:
        os.environ["NUMBA_CACHE_DIR"] = os.environ["MPLCONFIGDIR"] = caches
        limits = [bench.reuse_after, 0, *[min(bench.reuse_after, LONG_SECONDS)] * (repeats - 1)]
        runs = [list(workload(replace(bench, reuse_after=limit))) for limit in limits[: repeats + 1]]
    return [summary(first, later) for first, *later in zip(*runs, strict=True)]


def main() -> int:
    arguments = parse_arguments()
    if hasattr(os, "sched_setaffinity"):  # every process that we start inherits it
        os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[: arguments.cores])
    folder = arguments.folder.resolve() / arguments.scale
    results, failed = [], False
    for workload in [each for name in arguments.workloads for each in GROUPS.get(name) or [WORKLOADS[name]]]:
        name = workload.__name__
        print(f"{name} ...", file=sys.stderr)
        bench = Bench(
            archives=folder / "archives",
            runs=folder / f"runs-on-{arguments.cores}-cores" / name,
            scale=SCALES[arguments.scale],
            cores=arguments.cores,
            stores=arguments.stores,
            reuse_after=0 if arguments.reuse_peers else math.inf,
            until=arguments.until,
        )
        try:
            with suppress(StageReached):
                for result in repeated(workload, bench, arguments.repeats):
                    append(folder / "results.jsonl", result, name=name, cores=bench.cores, reused=arguments.reuse_peers)
                    results.append(result)
        except (CommandFailed, Disagreement) as error:
            print(f"{name}: {error}", file=sys.stderr)
            failed = True
    if results:
        print(markdown(results))
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())

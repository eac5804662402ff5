"""Monthly area means of many daily files of 63 kB."""

import shutil
from collections.abc import Iterator
from pathlib import Path

import pandas as pd

from benchmarks.answers import require_equal
from benchmarks.archives.daily import daily_files, daily_name, known_monthly_means, repeated_days, write_day
from benchmarks.bench import Bench
from benchmarks.meter import Usage
from benchmarks.results import Result
from benchmarks.workloads.climate import MONTHLY, check, config, scaling

DRY_RUN_SECONDS = 60
AREA_MEAN = {"mean": {"weights": "area", "columns": {"mean": "mean(t2m)"}}}


def daily(bench: Bench) -> Iterator[Result]:
    paths = daily_files(bench.archives / "daily", bench.scale.daily_files)
    peer = bench.peer("with_xarray.daily", paths)
    cdo = bench.peer("with_cdo.daily", paths) if shutil.which("cdo") else None
    ours, title = bench.cold_run(config(paths, MONTHLY), paths), f"{len(paths):,} daily files, converted and reduced"
    check(bench, peer, MONTHLY)
    yield Result(title, ours, "xarray, table only", peer.usage, 2)
    if cdo:
        yield Result(title, ours, "CDO, table only", cdo.usage, 1.2)
        ours = bench.call(config(paths, MONTHLY), paths)
        check(bench, cdo, MONTHLY)
        yield Result("The same by `cubetally table`", ours, "CDO", cdo.usage, 3)


def one_file(bench: Bench) -> Iterator[Result]:
    paths = daily_files(bench.archives / "daily", bench.scale.daily_files)[:1]
    peer = bench.peer("with_xarray_alone.area_mean", paths)
    ours = bench.call({"datasets": {"day": {"files": str(paths[0])}}, "tables": AREA_MEAN}, paths)
    require_equal(bench.table("mean"), pd.read_csv(peer.folder / "mean.csv"), "cubetally against xarray")
    yield Result("One small file's area mean, by `cubetally table`", ours, "an xarray script", peer.usage, 2)


def one_added(bench: Bench) -> Iterator[Result]:
    originals = daily_files(bench.archives / "daily", bench.scale.daily_files)
    bench.start_afresh()
    folder, count = bench.work / "data", len(originals)
    folder.mkdir()
    paths = [folder / path.name for path in originals]
    for path, original in zip(paths, originals, strict=True):
        path.hardlink_to(original)
    first = _checked_run(bench, paths)
    second = _checked_run(bench, [*paths, write_day(folder / daily_name(count), count)])
    yield Result(f"One file added to {count:,}", second, "our first run", first, 2.5)


def interval(bench: Bench) -> Iterator[Result]:
    paths = daily_files(bench.archives / "daily", bench.scale.daily_files)
    usages = []
    for resampled in ({}, {"interval": {"over": "file"}}):
        settings = config(paths, MONTHLY)
        for dataset in settings["datasets"].values():
            dataset["convert"] = False
        settings["tables"] = {name: table | resampled for name, table in settings["tables"].items()}
        usages.append(bench.cold_run(settings, paths))
        table, known = bench.table("monthly"), known_monthly_means(len(paths))
        require_equal(table[list(known)], known, "cubetally against the known means")
    plain, ours = usages
    name = known.columns[-1]
    conditions = {"holds the means": bool(table[name].between(table[f"{name}_low"], table[f"{name}_high"]).all())}
    yield Result(f"An interval over {len(paths):,} files", ours, "our run without it", plain, 0.83, conditions)


def many_files(bench: Bench) -> Iterator[Result]:
    count = bench.scale.daily_files
    archives = [daily_files(bench.archives / "daily", files) for files in (count, 10 * count)]
    usages = []
    for paths in archives:
        bench.start_afresh()
        usages.append(_checked_run(bench, paths))
    tenth, ours = usages
    yield Result(f"{10 * count:,} daily files", ours, f"our run on {count:,}", tenth, conditions=scaling(ours, tenth))


def dry_run(bench: Bench) -> Iterator[Result]:
    paths = repeated_days(bench.archives / "repeated-days", bench.scale.dry_run_files)
    ours = bench.cold_run(config(paths, MONTHLY), paths, "tables", "--dry-run")
    conditions = {"under a minute": ours.seconds < DRY_RUN_SECONDS, "states inodes": "inodes" in bench.log.read_text()}
    yield Result(f"A dry run over {len(paths):,} files", ours, conditions=conditions)


def _checked_run(bench: Bench, paths: list[Path]) -> Usage:
    usage = bench.run(config(paths, MONTHLY), paths)
    require_equal(bench.table("monthly"), known_monthly_means(len(paths)), "cubetally against the known means")
    return usage

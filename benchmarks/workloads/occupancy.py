"""One band of the occupancy archive, by file and direction."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

from benchmarks.answers import peer_table, require_equal
from benchmarks.archives.occupancy import known_sums, stores
from benchmarks.bench import Bench
from benchmarks.peers.common import TV_BAND
from benchmarks.results import Result, small_jobs
from benchmarks.watching import opened_chunks
from cubetally.example.occupancy import GROUP, VARIABLES

STORES = 4
MOST_FOR_ROLLUPS = 2.5
GSM_BAND = (925e6, 960e6)


def occupancy(bench: Bench) -> Iterator[Result]:
    yield _race(bench, "Occupancy, four stores, one band", _archive(bench, STORES), target=35)


def occupancy_absent(bench: Bench) -> Iterator[Result]:
    layout = replace(bench.scale.occupancy, empty_chunks_on_disk=False)
    yield _race(bench, "Occupancy, empty chunks absent", stores(bench.archives / "occupancy-absent", layout, STORES))


def occupancy_dense(bench: Bench) -> Iterator[Result]:
    layout = replace(bench.scale.occupancy, baselines=bench.scale.dense_baselines)
    paths = stores(bench.archives / "occupancy-dense", layout, STORES, dense=True)
    yield _race(bench, f"Occupancy, no empty chunk, {layout.baselines} baselines", paths, target=10)


def rollups(bench: Bench) -> Iterator[Result]:
    paths = _archive(bench, STORES)
    kept = [["frequency", "elevation", "azimuth"]]
    plain = bench.cold_run(config(paths, TV_BAND), paths)
    first = bench.cold_run(config(paths, TV_BAND, rollups=kept), paths)
    _check(bench, paths, TV_BAND)
    conditions = {f"at most {MOST_FOR_ROLLUPS} times as long": first.seconds <= MOST_FOR_ROLLUPS * plain.seconds}
    yield Result("A first run with rollups", first, "our run without", plain, conditions=conditions)
    with opened_chunks(path / GROUP / name for path in paths for name in VARIABLES) as opened:
        second = bench.run(config(paths, GSM_BAND, rollups=kept), [])
    _check(bench, paths, GSM_BAND)
    yield Result("A new band, with rollups", second, "our first run", first, 4, {"no chunk opened": not opened})


def many_stores(bench: Bench) -> Iterator[Result]:
    paths = _archive(bench, bench.stores)
    ours = bench.cold_run(config(paths, TV_BAND), [])  # so many do not fit in the page cache
    _check(bench, paths, TV_BAND)
    note = "" if len(paths) == 80 else f"extrapolated to 80 stores: {ours.seconds * 80 / len(paths):.0f} s"
    yield Result(f"Occupancy, {len(paths)} stores", ours, note=note)


def config(paths: list[Path], band: tuple[float, float], **dataset: Any) -> dict[str, Any]:
    table = {
        "select": {"frequency": {"min": band[0], "max": band[1]}},
        "by": ["file", "azimuth", "elevation"],
        "columns": {"master": "sum(master)", "counter": "sum(counter)", "probability": "sum(master) / sum(counter)"},
    }
    files = [str(path) for path in paths]
    return {"datasets": {"rfi": {"files": files, "group": GROUP, **dataset}}, "tables": {"occupancy": table}}


def _archive(bench: Bench, count: int) -> list[Path]:
    return stores(bench.archives / "occupancy", bench.scale.occupancy, count)


def _check(bench: Bench, paths: list[Path], band: tuple[float, float]) -> None:
    require_equal(bench.table("occupancy"), known_sums(paths, band), "cubetally against the known sums")


def _race(bench: Bench, title: str, paths: list[Path], target: float | None = None) -> Result:
    peer = bench.peer("with_xarray.occupancy", paths)
    require_equal(peer_table(peer.folder, "occupancy"), known_sums(paths, TV_BAND), "xarray against the known sums")
    ours = bench.cold_run(config(paths, TV_BAND), paths)
    _check(bench, paths, TV_BAND)
    return Result(title, ours, "xarray", peer.usage, target, small_jobs(ours))

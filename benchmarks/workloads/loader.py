"""Shuffled samples for PyTorch. The times are those of a first epoch, from the start of the workers."""

import math
import sys
from collections.abc import Iterator, Sequence
from dataclasses import replace
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks.answers import Disagreement
from benchmarks.archives.climate import START, Series, monthly_files
from benchmarks.archives.keeping import kept
from benchmarks.bench import CHECKOUT, Bench, PeerRun
from benchmarks.epochs import PATCH, read_epochs
from benchmarks.meter import measure
from benchmarks.results import Result
from benchmarks.workloads.climate import MONTHLY, config

MOST_GROWTH = 1.05


def loader(bench: Bench) -> Iterator[Result]:
    if not find_spec("torch"):
        print("loader: skipped, for torch is not installed", file=sys.stderr)
        return
    paths = monthly_files(bench.archives / "climate", bench.scale.climate)
    store = [kept(bench.archives / "climate-zarr", lambda draft: _one_store(paths, draft))]
    peers = [
        ("open_mfdataset, synchronous", bench.peer("with_torch.mfdataset", paths), 4),
        ("open_zarr, synchronous", bench.peer("with_torch.zarr", store), 2),
        ("xbatcher on open_zarr", bench.peer("with_torch.xbatcher", store), None),
        ("open_zarr without dask", bench.peer("with_torch.zarr_without_dask", store), None),
    ]
    bench.cold_run(config(paths, MONTHLY), paths, "zarr")
    yield from _compared(bench, "fields", peers)


def patches(bench: Bench) -> Iterator[Result]:
    if not find_spec("torch"):
        print("patches: skipped, for torch is not installed", file=sys.stderr)
        return
    store = kept(bench.archives / "quarter-degree-zarr", lambda draft: _tiled_store(bench.scale.patched, draft))
    peers = [
        ("open_zarr without dask", bench.peer("with_torch.pairs", [store]), 5),
        ("xbatcher without dask", bench.peer("with_torch.xbatcher_pairs", [store]), None),
    ]
    bench.start_afresh()
    yield from _compared(bench, "pairs of patches", peers, str(store))


def _compared(
    bench: Bench, what: str, peers: Sequence[tuple[str, PeerRun, int | None]], *arguments: str
) -> Iterator[Result]:
    """Times cubetally's loader, and holds it against each peer and its target."""
    command = [sys.executable, "-m", "benchmarks.epochs", str(bench.work), str(bench.cores), *arguments]
    usage, epochs = measure(command, bench.work / "loader.log", CHECKOUT), read_epochs(bench.work)
    ours, held = epochs[0], ", ".join(f"{each.megabytes:,.0f}" for each in epochs)
    conditions = {f"flat over {len(epochs)} epochs ({held} MB)": epochs[-1].megabytes <= MOST_GROWTH * ours.megabytes}
    for title, peer, target in peers:
        (theirs,) = read_epochs(peer.folder)
        if any(each.samples != theirs.samples or not math.isclose(each.checksum, theirs.checksum) for each in epochs):
            raise Disagreement(f"the samples differ from those of {title}: {epochs} against {theirs}")
        yield Result(
            f"A shuffled epoch of {ours.samples:,} {what}, {bench.cores} workers",
            replace(usage, seconds=ours.seconds),
            title,
            replace(peer.usage, seconds=theirs.seconds),
            target,
            conditions,
            f"{ours.samples / ours.seconds:,.0f} samples a second against {theirs.samples / theirs.seconds:,.0f}",
        )
        conditions = {}


def _tiled_store(series: Series, folder: Path) -> None:
    """Small chunks of one step, so that a reader without a cache decodes little more than it needs."""
    import xarray as xr

    fields = np.stack([series.field(hour) for hour in series.hours.tolist()])
    coordinates = {
        "time": START + pd.to_timedelta(series.hours, "h"),
        "lat": ("lat", series.lat, {"units": "degrees_north"}),
        "lon": ("lon", series.lon, {"units": "degrees_east"}),
    }
    ds = xr.Dataset({"t2m": (("time", "lat", "lon"), fields, {"units": "K"})}, coordinates)
    ds.to_zarr(folder, mode="w", encoding={"t2m": {"chunks": (1, 2 * PATCH, 2 * PATCH)}})


def _one_store(paths: list[Path], folder: Path) -> None:
    """A chunk for each step, which suits random reads best, with Zarr's default codec."""
    import xarray as xr

    with xr.open_mfdataset(paths, chunks={"time": 1}) as archive:
        archive.drop_encoding().to_zarr(folder, mode="w")

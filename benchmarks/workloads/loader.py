"""Shuffled samples for PyTorch. The times are those of a first epoch, from the start of the workers."""

import math
import sys
from collections.abc import Iterator
from dataclasses import replace
from importlib.util import find_spec
from pathlib import Path

from benchmarks.answers import Disagreement
from benchmarks.archives.climate import monthly_files
from benchmarks.archives.keeping import kept
from benchmarks.bench import CHECKOUT, Bench
from benchmarks.epochs import read_epochs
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
    command = [sys.executable, "-m", "benchmarks.epochs", str(bench.work), str(bench.cores)]
    usage, epochs = measure(command, bench.work / "loader.log", CHECKOUT), read_epochs(bench.work)
    ours, held = epochs[0], ", ".join(f"{each.megabytes:,.0f}" for each in epochs)
    conditions = {f"flat over {len(epochs)} epochs ({held} MB)": epochs[-1].megabytes <= MOST_GROWTH * ours.megabytes}
    for title, peer, target in peers:
        (theirs,) = read_epochs(peer.folder)
        if any(each.samples != theirs.samples or not math.isclose(each.checksum, theirs.checksum) for each in epochs):
            raise Disagreement(f"the samples differ from those of {title}: {epochs} against {theirs}")
        yield Result(
            f"A shuffled epoch of {ours.samples:,} fields, {bench.cores} workers",
            replace(usage, seconds=ours.seconds),
            title,
            replace(peer.usage, seconds=theirs.seconds),
            target,
            conditions,
            f"{ours.samples / ours.seconds:,.0f} samples a second against {theirs.samples / theirs.seconds:,.0f}",
        )
        conditions = {}


def _one_store(paths: list[Path], folder: Path) -> None:
    """A chunk for each step, which suits random reads best, with Zarr's default codec."""
    import xarray as xr

    with xr.open_mfdataset(paths, chunks={"time": 1}) as archive:
        archive.drop_encoding().to_zarr(folder, mode="w")

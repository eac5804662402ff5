"""Shuffled fields and patches through a DataLoader, in the ways that people feed PyTorch from xarray."""

from itertools import product
from pathlib import Path

import dask
import numpy as np
import torch
import xarray as xr
from torch.utils.data import ConcatDataset, DataLoader, Dataset

from benchmarks.epochs import BATCH_SIZE, LEAD_STEPS, PATCH, time_epochs


class Steps(Dataset):
    def __init__(self, t2m: xr.DataArray) -> None:
        self.t2m = t2m.variable  # which is indexed faster than the array with its coordinates

    def __len__(self) -> int:
        return self.t2m.sizes["time"]

    def __getitem__(self, index: int) -> np.ndarray:
        return self.t2m[index].values


class Pairs(Dataset):
    """A tile and the same tile some steps later. The last tiles are moved inward."""

    def __init__(self, t2m: xr.DataArray) -> None:
        self.t2m, (steps, *sizes) = t2m.variable, t2m.shape
        starts = ([*range(0, size - PATCH, PATCH), size - PATCH] for size in sizes)
        self.corners = np.array(list(product(range(steps - LEAD_STEPS), *starts)))

    def __len__(self) -> int:
        return len(self.corners)

    def __getitem__(self, index: int) -> tuple[np.ndarray, np.ndarray]:
        step, y, x = self.corners[index].tolist()
        # One read of both steps is faster than two.
        both = self.t2m[step : step + LEAD_STEPS + 1 : LEAD_STEPS, y : y + PATCH, x : x + PATCH].values
        return both[0], both[1]


def pairs(paths: list[Path], folder: Path, cores: int) -> None:
    _run(Pairs(xr.open_zarr(paths[0], chunks=None)["t2m"]), folder, cores)


def xbatcher_pairs(paths: list[Path], folder: Path, cores: int) -> None:
    from xbatcher import BatchGenerator
    from xbatcher.loaders.torch import MapDataset

    t2m = xr.open_zarr(paths[0], chunks=None)["t2m"]
    tile, parts = {"time": 1, "lat": PATCH, "lon": PATCH}, []
    # xbatcher drops what is left over at the far edges, so those get generators of their own.
    for lat, lon in product([slice(None), slice(-PATCH, None)], repeat=2):
        sides = (t2m[steps, lat, lon] for steps in (slice(-LEAD_STEPS), slice(LEAD_STEPS, None)))
        inputs, targets = (BatchGenerator(side, tile) for side in sides)
        parts.append(MapDataset(inputs, targets, _field, _field))
    _run(ConcatDataset(parts), folder, cores)


def _field(step: xr.DataArray) -> torch.Tensor:
    return torch.from_numpy(step.values[0])


def mfdataset(paths: list[Path], folder: Path, cores: int) -> None:
    _run(Steps(xr.open_mfdataset(paths, chunks={"time": 1})["t2m"]), folder, cores)


def zarr(paths: list[Path], folder: Path, cores: int) -> None:
    _run(Steps(xr.open_zarr(paths[0])["t2m"]), folder, cores)


def zarr_without_dask(paths: list[Path], folder: Path, cores: int) -> None:
    _run(Steps(xr.open_zarr(paths[0], chunks=None)["t2m"]), folder, cores)


def xbatcher(paths: list[Path], folder: Path, cores: int) -> None:
    from xbatcher import BatchGenerator
    from xbatcher.loaders.torch import MapDataset

    t2m = xr.open_zarr(paths[0])["t2m"]
    steps = BatchGenerator(t2m, input_dims={**t2m.sizes, "time": 1})
    _run(MapDataset(steps, transform=_field), folder, cores)


def _run(dataset: Dataset, folder: Path, cores: int) -> None:
    dask.config.set(scheduler="synchronous")  # with dask's threads, forked workers hang
    loader = DataLoader(dataset, BATCH_SIZE, shuffle=True, num_workers=cores, multiprocessing_context="fork")
    time_epochs(loader, 1, folder)

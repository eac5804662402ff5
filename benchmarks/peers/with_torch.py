"""Shuffled fields through a DataLoader, in the ways that people feed PyTorch from xarray."""

from pathlib import Path

import dask
import numpy as np
import torch
import xarray as xr
from torch.utils.data import DataLoader, Dataset

from benchmarks.epochs import BATCH_SIZE, time_epochs


class Steps(Dataset):
    def __init__(self, t2m: xr.DataArray) -> None:
        self.t2m = t2m.variable  # which is indexed faster than the array with its coordinates

    def __len__(self) -> int:
        return self.t2m.sizes["time"]

    def __getitem__(self, index: int) -> np.ndarray:
        return self.t2m[index].values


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
    _run(MapDataset(steps, transform=lambda step: torch.from_numpy(step.values[0])), folder, cores)


def _run(dataset: Dataset, folder: Path, cores: int) -> None:
    dask.config.set(scheduler="synchronous")  # with dask's threads, forked workers hang
    loader = DataLoader(dataset, BATCH_SIZE, shuffle=True, num_workers=cores, multiprocessing_context="fork")
    time_epochs(loader, 1, folder)

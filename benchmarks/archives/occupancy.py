"""The occupancy archive, with the sums that a reader must find."""

import shutil
from dataclasses import replace
from functools import partial
from itertools import product
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks.archives.keeping import kept
from cubetally.example.observation import AZIMUTHS, DUMPS_PER_HOUR, ELEVATIONS, HOURS, Pointing, frequencies
from cubetally.example.occupancy import BLOCKS, POINTING_CHUNKS, VARIABLES, StoreShape, observe, write_store

OBSERVED_HOURS = 8
FILLED_SHARE = 0.125
SIMULATED = 4  # further stores are copies, which are many times quicker to make and no quicker to reduce


def stores(folder: Path, layout: StoreShape, count: int, dense: bool = False) -> list[Path]:
    """Every other store has azimuth before elevation. With `dense`, no chunk is empty."""

    def write(number: int, draft: Path) -> None:
        if number >= SIMULATED:
            shutil.copytree(folder / f"{number % SIMULATED:03}", draft, dirs_exist_ok=True)
            return
        pointings = _everywhere(number) if dense else observe(number, OBSERVED_HOURS, FILLED_SHARE)
        sums = write_store(
            draft / "observation.zarr", replace(layout, azimuth_first=number % 2 == 1), pointings, number
        )
        np.savez_compressed(draft / "sums.npz", allow_pickle=False, **sums)

    return [kept(folder / f"{number:03}", partial(write, number)) / "observation.zarr" for number in range(count)]


def known_sums(paths: list[Path], band: tuple[float, float]) -> pd.DataFrame:
    """The sums within a band by file, azimuth and elevation, as the generator counted them."""
    index = pd.MultiIndex.from_product([ELEVATIONS, AZIMUTHS], names=["elevation", "azimuth"])
    frames = []
    for path in paths:
        with np.load(path.with_name("sums.npz")) as sums:
            frequency = frequencies(len(sums["master"]))
            inside = (frequency >= band[0]) & (frequency <= band[1])
            columns = {name: sums[name][inside].sum(axis=0).ravel() for name in VARIABLES}
        frames.append(pd.DataFrame(columns, index).reset_index().assign(file=str(path)))
    return pd.concat(frames, ignore_index=True)


def _everywhere(seed: int) -> dict[Pointing, int]:
    """A pointing of a whole hour in every hour of every chunk."""
    random = np.random.default_rng(seed)
    _, elevations, azimuths = POINTING_CHUNKS
    return {
        Pointing(
            hour,
            row * elevations + int(random.integers(elevations)),
            column * azimuths + int(random.integers(azimuths)),
        ): DUMPS_PER_HOUR
        for hour, row, column in product(range(len(HOURS)), range(BLOCKS[1]), range(BLOCKS[2]))
    }

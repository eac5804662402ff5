"""xarray without dask, as for a file that fits in memory."""

from pathlib import Path

import numpy as np
import xarray as xr

from benchmarks.peers.common import band_areas


def area_mean(paths: list[Path], folder: Path, cores: int) -> None:
    t2m = xr.open_dataset(paths[0], engine="netcdf4")["t2m"]
    areas = xr.DataArray(band_areas(np.asarray(t2m["lat"])), dims="lat")
    (folder / "mean.csv").write_text(f"mean\n{float(t2m.weighted(areas).mean())}\n")

"""A plain `snakemake` runs the bundled example."""

import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import xarray as xr

CHECKOUT = Path(__file__).parents[2]


def test_the_example_gives_the_tables_that_xarray_gives(tmp_path):
    shutil.copytree(CHECKOUT / "config", tmp_path / "config")
    command = [sys.executable, "-m", "snakemake", "tables", "--cores", "2", "--snakefile", CHECKOUT / "Snakefile"]
    run = subprocess.run(command, cwd=tmp_path, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
    assert run.returncode == 0, run.stdout

    stores = [xr.open_zarr(path, group="arr", chunks=None) for path in tmp_path.glob("example-data/occupancy/*.zarr")]
    tv = sum(store.sel(frequency=slice(470e6, 854e6)).sum(["time", "frequency", "baseline"]) for store in stores)
    sky = pd.read_parquet(tmp_path / "results/tables/sky.parquet").query("band == 'tv'")
    expected = (tv["master"] / tv["counter"]).transpose("azimuth", "elevation").to_numpy().ravel()
    np.testing.assert_allclose(sky["probability"].to_numpy("f8", na_value=np.nan), expected)

    kelvin = xr.load_dataset(tmp_path / "example-data/climate/E1_north_america.nc", decode_times=False)[
        "air_temperature"
    ]
    weights = np.cos(np.radians(kelvin["latitude"].astype("f8")))
    means = kelvin.astype("f8").weighted(weights).mean(["latitude", "longitude"])
    series = pd.read_parquet(tmp_path / "results/tables/temperature.parquet").query("scenario == 'E1'")
    assert series["year"].tolist() == list(range(1860, 2100))
    np.testing.assert_allclose(series["mean"], means - 273.15, atol=1e-9)

"""Means in polygons with xarray: exactextract's fractions as a sparse matrix, applied to each of dask's chunks.

xagg and xESMF's `SpatialAverager` apply such a matrix too, but take longer to make it.
"""

import json
from pathlib import Path

import numpy as np
import xarray as xr
from exactextract import exact_extract
from exactextract.raster import NumPyRasterSource
from scipy import sparse

from benchmarks.peers.common import band_areas
from benchmarks.peers.with_xarray import CHUNK_STEPS, open_climate


def series(paths: list[Path], folder: Path, cores: int) -> None:
    features = json.loads(paths[0].read_text())["features"]
    t2m = open_climate(paths[1:], {"time": CHUNK_STEPS})
    weights = _weights(features, np.asarray(t2m["lat"]), np.asarray(t2m["lon"]))
    means = xr.apply_ufunc(
        lambda block: np.stack([weights @ field.ravel() for field in block]),
        t2m.drop_vars("time").rename(time="step"),
        input_core_dims=[["lat", "lon"]],
        output_core_dims=[["basin"]],
        dask="parallelized",
        output_dtypes=[float],
        dask_gufunc_kwargs={"output_sizes": {"basin": len(features)}},
    )
    means = means.assign_coords(basin=[feature["properties"]["basin"] for feature in features])
    means.compute(num_workers=cores).to_dataset(name="mean").to_netcdf(folder / "series.nc")


def _weights(features: list[dict], lat: np.ndarray, lon: np.ndarray) -> sparse.csr_array:
    """A row for each polygon, which sums to 1. The raster starts at 180°W, as the polygons do."""
    half = (lon[1] - lon[0]) / 2
    raster = NumPyRasterSource(np.zeros((len(lat), len(lon)), "f4"), -180 - half, -90 - half, 180 - half, 90 + half)
    found = [each["properties"] for each in exact_extract(raster, features, ["cell_id", "coverage"])]
    rows, columns = np.divmod(np.concatenate([each["cell_id"] for each in found]), len(lon))
    areas = np.concatenate([each["coverage"] for each in found]) * band_areas(lat)[rows]
    polygons = np.repeat(np.arange(len(found)), [len(each["coverage"]) for each in found])
    cells = rows * len(lon) + (columns + len(lon) // 2) % len(lon)
    shares = areas / np.bincount(polygons, areas)[polygons]
    return sparse.csr_array((shares, (polygons, cells)), (len(found), len(lat) * len(lon)))

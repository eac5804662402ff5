"""xarray on S3, through s3fs. The environment names the endpoint, and each input's folder is its bucket."""

from pathlib import Path

import s3fs
import xarray as xr

from benchmarks.peers.with_xarray import CHUNK_STEPS, climate_tables, open_climate

BLOCK_BYTES = 2**23  # with a cache of blocks, as is advised for HDF5, whose reads jump about


def netcdf(paths: list[Path], folder: Path, cores: int) -> None:
    s3 = s3fs.S3FileSystem()
    files = [
        s3.open(key, cache_type="blockcache", block_size=BLOCK_BYTES) for key in s3.glob(f"{paths[0].parent.name}/*.nc")
    ]
    climate_tables(open_climate(files, {"time": CHUNK_STEPS}, "h5netcdf"), folder, cores)


def zarr(paths: list[Path], folder: Path, cores: int) -> None:
    climate_tables(xr.open_zarr(f"s3://{paths[0].parent.name}/{paths[0].name}")["t2m"], folder, cores)

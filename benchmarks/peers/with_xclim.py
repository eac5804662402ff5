"""xclim's indices on dask's threads, without the checks of its indicators, and computed in one go."""

from pathlib import Path
from typing import Any

import dask
import xarray as xr
from xclim import indices
from xclim.core.calendar import percentile_doy


def extremes(paths: list[Path], folder: Path, cores: int) -> None:
    tasmax, tasmin, pr = (_open(paths, name) for name in ("tasmax", "tasmin", "pr"))
    table = {
        "txx": indices.tx_max(tasmax),
        "fd": indices.frost_days(tasmin),
        "rx5day": indices.max_n_day_precipitation_amount(pr, window=5),
        "cdd": indices.maximum_consecutive_dry_days(pr),
        "cwd": indices.maximum_consecutive_wet_days(pr),
    }
    _write(table, folder / "extremes.nc", cores)


def warm_days(paths: list[Path], folder: Path, cores: int) -> None:
    """The thresholds are computed first, in tiles that hold all times, which spares dask a far larger graph."""
    tasmax = _open(paths, "tasmax")
    with dask.config.set(num_workers=cores):
        tasmax = tasmax.persist()
        limit = percentile_doy(tasmax.chunk(time=-1, lat=5), window=5, per=90).squeeze("percentiles", drop=True).load()
    limit.to_dataset(name="limit").to_netcdf(folder / "thresholds.nc")
    table = {"tx90p": indices.tx90p(tasmax, limit), "wsdi": indices.warm_spell_duration_index(tasmax, limit)}
    _write(table, folder / "warm_days.nc", cores)


def _open(paths: list[Path], name: str) -> xr.DataArray:
    own = [path for path in paths if path.name.startswith(f"{name}_")]
    settings: dict[str, Any] = {"data_vars": "minimal", "coords": "minimal", "compat": "override", "join": "override"}
    return xr.open_mfdataset(own, chunks={"time": -1}, combine="nested", concat_dim="time", **settings)[name]


def _write(table: dict[str, xr.DataArray], path: Path, cores: int) -> None:
    xr.Dataset(table).compute(num_workers=cores).to_netcdf(path)

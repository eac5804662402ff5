"""Global fields of air temperature in deflated netCDF-4 files, laid out as a reanalysis is downloaded."""

import multiprocessing
from collections.abc import Iterable
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import netCDF4
import numpy as np
import pandas as pd

from benchmarks.archives.keeping import kept

START = pd.Timestamp("2001-01-01")
PRECISION = 2**-12  # kelvin. The fields then deflate to about half


@dataclass(frozen=True)
class Series:
    latitudes: int
    longitudes: int
    step_hours: int
    days: int = 365

    @property
    def lat(self) -> np.ndarray:
        return np.linspace(90, -90, self.latitudes)

    @property
    def lon(self) -> np.ndarray:
        return np.linspace(0, 360, self.longitudes, endpoint=False)

    @property
    def hours(self) -> np.ndarray:
        return np.arange(0, 24 * self.days, self.step_hours)

    def field(self, hour: int) -> np.ndarray:
        """Climate zones, seasons, the daily cycle and travelling waves, plus noise."""
        lat, lon = np.radians(self.lat, dtype="f4")[:, None], np.radians(self.lon, dtype="f4")
        zones = 250 + 50 * np.cos(lat) - 15 * np.sin(lat) * np.float32(np.cos(2 * np.pi * hour / 8760))
        day = -3 * np.cos(lat) * np.cos(lon + np.float32(2 * np.pi * (hour % 24) / 24))
        waves = 6 * np.sin(2 * lat) * np.sin(5 * lon - np.float32(hour / 40))
        noise = 0.3 * np.random.default_rng(hour).standard_normal((self.latitudes, self.longitudes), "f4")
        return np.rint((zones + day + waves + noise) / PRECISION) * PRECISION


def write_file(path: Path, series: Series, hours: Iterable[int]) -> Path:
    with netCDF4.Dataset(path, "w") as file:
        file.Conventions = "CF-1.8"
        file.createDimension("time", None)
        time = file.createVariable("time", "f8", ("time",), chunksizes=(64,))
        time.setncatts({"units": f"hours since {START}", "calendar": "proleptic_gregorian", "standard_name": "time"})
        for name, values, units in (("lat", series.lat, "degrees_north"), ("lon", series.lon, "degrees_east")):
            file.createDimension(name, len(values))
            file.createVariable(name, "f8", (name,))[:] = values
            file[name].units = units
        chunks = (1, series.latitudes, series.longitudes)
        t2m = file.createVariable("t2m", "f4", ("time", "lat", "lon"), zlib=True, complevel=1, chunksizes=chunks)
        t2m.setncatts({"units": "K", "standard_name": "air_temperature"})
        for step, hour in enumerate(hours):
            time[step] = hour
            t2m[step] = series.field(int(hour))
    return path


def one_file(folder: Path, series: Series) -> list[Path]:
    return _archive(folder, series, {"t2m.nc": series.hours})


def monthly_files(folder: Path, series: Series) -> list[Path]:
    months = _dates(series.hours).strftime("t2m_%Y-%m.nc")
    return _archive(folder, series, {name: series.hours[months == name] for name in months.unique()})


def _dates(hours: np.ndarray) -> pd.DatetimeIndex:
    return START + pd.to_timedelta(hours, "h")


def _archive(folder: Path, series: Series, hours: dict[str, np.ndarray]) -> list[Path]:
    def fill(draft: Path) -> None:
        write = partial(_write_named, draft, series)
        if len(hours) * max(map(len, hours.values())) * series.latitudes * series.longitudes < 10**7:
            list(map(write, hours.items()))  # starting processes would take longer
            return
        with ProcessPoolExecutor(mp_context=multiprocessing.get_context("spawn")) as pool:
            list(pool.map(write, hours.items(), chunksize=1 + len(hours) // 100))

    return sorted(kept(folder, fill).iterdir())


def _write_named(folder: Path, series: Series, item: tuple[str, np.ndarray]) -> None:
    write_file(folder / item[0], series, item[1])

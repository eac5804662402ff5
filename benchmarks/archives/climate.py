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
from benchmarks.peers.common import band_areas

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


DAILY = Series(64, 128, step_hours=24)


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


def daily_files(folder: Path, count: int) -> list[Path]:
    return _archive(folder / str(count), DAILY, {daily_name(day): np.array([24 * day]) for day in range(count)})


def daily_name(day: int) -> str:
    return f"t2m_{day:06}.nc"


def repeated_days(folder: Path, count: int) -> list[Path]:
    """Separate daily files that differ only in their time, which are much quicker to write than `daily_files`."""

    def fill(draft: Path) -> None:
        marker = 123_456_789
        template = write_file(draft / daily_name(0), DAILY, [marker]).read_bytes()
        before, after = template.split(np.float64(marker).tobytes())
        for day in range(count):
            (draft / daily_name(day)).write_bytes(before + np.float64(24 * day).tobytes() + after)

    return sorted(kept(folder / str(count), fill).iterdir())


def known_monthly_means(count: int) -> pd.DataFrame:
    """The area-weighted monthly means of `daily_files`, from the fields themselves."""
    hours, areas = 24 * np.arange(count), band_areas(DAILY.lat)
    means = [np.average(DAILY.field(int(hour)).mean(axis=1, dtype="f8"), weights=areas) for hour in hours]
    dates = _dates(hours)
    days = pd.DataFrame({"year": dates.year, "month": dates.month, "mean": means})
    return days.groupby(["year", "month"], as_index=False).mean()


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

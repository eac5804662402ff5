"""A small netCDF-4 file for each day, with the metadata of a climate model's output."""

import hashlib
from datetime import timedelta
from pathlib import Path
from uuid import UUID

import netCDF4
import numpy as np
import pandas as pd

from benchmarks.archives.climate import START, Series
from benchmarks.archives.keeping import kept
from benchmarks.peers.common import band_areas

DAILY = Series(64, 128, step_hours=24)
MISSING = np.float32(1e20)
# With those of `_own_attributes`, as many as the files of model intercomparisons and reanalyses have.
GLOBAL_ATTRIBUTES = {
    "Conventions": "CF-1.8 ACDD-1.3",
    "title": "Daily mean air temperature at 2 m",
    "summary": "Climate zones, seasons and travelling waves, with noise. " * 4,
    "license": "These values are synthetic, and may be used for any purpose. " * 8,
    "source": "A formula of latitude, longitude and time, on a regular grid of 128 by 64 cells",
    "frequency": "day",
    "realm": "atmos",
    "product": "model-output",
    "nominal_resolution": "250 km",
    "geospatial_lat_min": -90.0,
    "geospatial_lat_max": 90.0,
    "geospatial_lon_min": 0.0,
    "geospatial_lon_max": 360.0,
    **{f"{name}_index": np.int32(1) for name in ("realization", "initialization", "physics", "forcing")},
    **{
        f"{owner}{name}_id": f"synthetic {owner}{name}"
        for owner in ("", "parent_")
        for name in ("activity", "experiment", "institution", "source", "table", "variant", "grid")
    },
}


def write_day(path: Path, day: int) -> Path:
    """Its time counts from its own midnight, and its history differs from the other files' in length too."""
    with netCDF4.Dataset(path, "w") as file:
        file.setncatts(GLOBAL_ATTRIBUTES | _own_attributes(day))
        for dim, size in (("time", None), ("lat", DAILY.latitudes), ("lon", DAILY.longitudes), ("bnds", 2)):
            file.createDimension(dim, size)
        lat_reach, lon_reach = 90 / (DAILY.latitudes - 1), 180 / DAILY.longitudes
        _add_axis(file, "time", np.array([12.0]), 12, "time", axis="T", units=f"hours since {_midnight(day)}")
        _add_axis(file, "lat", DAILY.lat, lat_reach, "latitude", axis="Y", units="degrees_north")
        _add_axis(file, "lon", DAILY.lon, lon_reach, "longitude", axis="X", units="degrees_east")
        file["time"].calendar = "proleptic_gregorian"
        file["lat_bnds"][:] = file["lat_bnds"][:].clip(-90, 90)
        height = file.createVariable("height", "f8")
        height.setncatts({"units": "m", "axis": "Z", "positive": "up", "standard_name": "height"})
        height[...] = 2
        field = DAILY.field(24 * day)
        t2m = file.createVariable("t2m", "f4", ("time", "lat", "lon"), zlib=True, complevel=1, fill_value=MISSING)
        t2m.setncatts(
            {
                "standard_name": "air_temperature",
                "long_name": "Air temperature at 2 m",
                "units": "K",
                "cell_methods": "area: time: mean",
                "coordinates": "height",
                "missing_value": MISSING,
                "actual_range": [field.min(), field.max()],
                "history": f"{file.creation_date} averaged over the day",
            }
        )
        t2m[0] = field
    return path


def _add_axis(
    file: netCDF4.Dataset, name: str, values: np.ndarray, reach: float, standard_name: str, *, axis: str, units: str
) -> None:
    variable = file.createVariable(name, "f8", (name,))
    variable.setncatts({"bounds": f"{name}_bnds", "units": units, "axis": axis, "standard_name": standard_name})
    variable.long_name = standard_name.title()
    variable[:] = values
    file.createVariable(f"{name}_bnds", "f8", (name, "bnds"))[:] = values[:, None] + [-reach, reach]


def _own_attributes(day: int) -> dict[str, str]:
    created = f"{_midnight(day) + timedelta(days=2, seconds=day * 7919 % 86_400):%Y-%m-%dT%H:%M:%SZ}"
    return {
        "creation_date": created,
        "history": f"{created} extracted step {day} of the run, on {_midnight(day):%A %B %d}",
        "tracking_id": str(UUID(bytes=hashlib.blake2b(str(day).encode(), digest_size=16).digest())),
        "time_coverage_start": f"{_midnight(day):%Y-%m-%dT%H:%M:%SZ}",
        "time_coverage_end": f"{_midnight(day + 1):%Y-%m-%dT%H:%M:%SZ}",
    }


def _midnight(day: int) -> pd.Timestamp:
    return START + timedelta(days=day)


def daily_name(day: int) -> str:
    return f"t2m_{day:06}.nc"


def daily_files(folder: Path, count: int) -> list[Path]:
    def fill(draft: Path) -> None:
        for day in range(count):
            write_day(draft / daily_name(day), day)

    return sorted(kept(folder / str(count), fill).iterdir())


def repeated_days(folder: Path, count: int) -> list[Path]:
    """Separate daily files that differ only in their time, which are much quicker to write than `daily_files`."""

    def fill(draft: Path) -> None:
        markers = np.array([123_456_789.0, 234_567_891.0, 345_678_912.0])
        with netCDF4.Dataset(write_day(draft / daily_name(0), 0), "a") as file:
            file["time"][0], file["time_bnds"][0] = markers[0], markers[1:]
        template = (draft / daily_name(0)).read_bytes()
        for day in range(count):
            content = template
            for marker, hour in zip(markers, 24.0 * day + np.array([12, 0, 24]), strict=True):
                content = content.replace(marker.tobytes(), hour.tobytes())
            (draft / daily_name(day)).write_bytes(content)

    return sorted(kept(folder / str(count), fill).iterdir())


def known_monthly_means(count: int) -> pd.DataFrame:
    """The area-weighted monthly means of `daily_files`, from the fields themselves."""
    areas, dates = band_areas(DAILY.lat), pd.date_range(START, periods=count)
    means = [np.average(DAILY.field(24 * day).mean(axis=1, dtype="f8"), weights=areas) for day in range(count)]
    days = pd.DataFrame({"year": dates.year, "month": dates.month, "mean": means})
    return days.groupby(["year", "month"], as_index=False).mean()

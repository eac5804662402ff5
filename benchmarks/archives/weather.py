"""Daily extremes of temperature, and rain, in a deflated netCDF-4 file for each variable and year, as CMIP has them."""

from dataclasses import dataclass
from pathlib import Path

import netCDF4
import numpy as np

from benchmarks.archives.keeping import kept

FIRST_YEAR, DAYS = 1961, 365
ATTRIBUTES = {
    "tasmax": {"units": "K", "standard_name": "air_temperature", "cell_methods": "time: maximum"},
    "tasmin": {"units": "K", "standard_name": "air_temperature", "cell_methods": "time: minimum"},
    "pr": {"units": "kg m-2 s-1", "standard_name": "precipitation_flux", "cell_methods": "time: mean"},
}


@dataclass(frozen=True)
class Weather:
    latitudes: int
    longitudes: int
    years: int

    @property
    def lat(self) -> np.ndarray:
        return (np.arange(self.latitudes) + 0.5) * 180 / self.latitudes - 90

    @property
    def lon(self) -> np.ndarray:
        return (np.arange(self.longitudes) + 0.5) * 360 / self.longitudes


def yearly_files(folder: Path, weather: Weather) -> list[Path]:
    return sorted(kept(folder, lambda draft: write_years(draft, weather)).iterdir())


def write_years(folder: Path, weather: Weather) -> None:
    """Zones and seasons, plus anomalies that last for days and so make spells. All bits of the floats are used."""
    random = np.random.default_rng(0)
    lat = np.radians(weather.lat)[:, None]
    season = np.cos(2 * np.pi * (np.arange(DAYS) - 15) / DAYS)[:, None, None]
    state = random.standard_normal((2, weather.latitudes, weather.longitudes))
    for year in range(weather.years):
        anomalies = random.standard_normal((DAYS, *state.shape))
        for day in range(DAYS):
            state = anomalies[day] = 0.8 * state + 0.6 * anomalies[day]
        heat, moisture = anomalies[:, 0], anomalies[:, 1]
        mean = 252 + 48 * np.cos(lat) - 18 * np.sin(lat) * season + (1.5 + 3 * np.abs(np.sin(lat))) * heat + year / 50
        half_range = random.gamma(12, 0.35, mean.shape)
        # A model drizzles on most of its dry days, so few values are exactly 0.
        rain = 9 * np.cos(lat) * np.maximum(moisture + 0.3 * np.sin(2 * lat) * season, 0) ** 1.5
        rain = (rain + 0.05 * (moisture > -1.2)) * random.gamma(2, 0.5, mean.shape)
        for name, values in {"tasmax": mean + half_range, "tasmin": mean - half_range, "pr": rain / 86400}.items():
            _write(folder / f"{name}_{FIRST_YEAR + year}.nc", weather, year, name, values)


def _write(path: Path, weather: Weather, year: int, name: str, values: np.ndarray) -> None:
    axes = {
        "time": (
            DAYS * year + np.arange(DAYS) + 0.5,
            {"units": f"days since {FIRST_YEAR}-01-01", "calendar": "noleap"},
        ),
        "lat": (weather.lat, {"units": "degrees_north"}),
        "lon": (weather.lon, {"units": "degrees_east"}),
    }
    with netCDF4.Dataset(path, "w") as file:
        for axis, (coordinate, attributes) in axes.items():
            file.createDimension(axis, len(coordinate))
            file.createVariable(axis, "f8", (axis,))[:] = coordinate
            file[axis].setncatts(attributes)
        chunks = (1, weather.latitudes, weather.longitudes)
        variable = file.createVariable(
            name, "f4", tuple(axes), zlib=True, complevel=1, chunksizes=chunks, fill_value=1e20
        )
        variable.setncatts(ATTRIBUTES[name])
        variable[:] = values

"""The climate fields as one file of GRIB 1 with 16 bits a value, as ERA5 is downloaded."""

from pathlib import Path

import pandas as pd

from benchmarks.archives.climate import START, Series
from benchmarks.archives.keeping import kept


def grib_file(folder: Path, series: Series) -> list[Path]:
    return sorted(kept(folder, lambda draft: _write(draft / "t2m.grib", series)).iterdir())


def _write(path: Path, series: Series) -> None:
    import eccodes

    message = eccodes.codes_grib_new_from_samples("regular_ll_sfc_grib1")
    keys = {
        "shortName": "2t",
        "Ni": series.longitudes,
        "Nj": series.latitudes,
        "latitudeOfFirstGridPointInDegrees": 90.0,
        "latitudeOfLastGridPointInDegrees": -90.0,
        "longitudeOfFirstGridPointInDegrees": 0.0,
        "longitudeOfLastGridPointInDegrees": float(series.lon[-1]),
        "iDirectionIncrementInDegrees": 360 / series.longitudes,
        "jDirectionIncrementInDegrees": 180 / (series.latitudes - 1),
        "bitsPerValue": 16,
    }
    eccodes.codes_set_key_vals(message, keys)
    with path.open("wb") as file:
        for hour in series.hours.tolist():
            time = START + pd.Timedelta(hours=hour)
            eccodes.codes_set_key_vals(message, {"dataDate": int(f"{time:%Y%m%d}"), "dataTime": 100 * time.hour})
            eccodes.codes_set_values(message, series.field(hour).ravel().astype(float))
            eccodes.codes_write(message, file)
    eccodes.codes_release(message)

"""Read what the peers wrote, and hold answers equal."""

from pathlib import Path

import numpy as np
import pandas as pd
import xarray as xr

KEYS = ("file", "azimuth", "elevation", "year", "month", "season", "lat", "lon", "basin", "step")
# The peers work in float32, whose step is 3e-5 at 300 K, and CDO's cells have great-circle sides.
RELATIVE, ABSOLUTE = 1e-5, 1e-4


class Disagreement(Exception):
    """Two answers differ, so their times mean nothing."""


def peer_table(folder: Path, name: str) -> pd.DataFrame:
    """Read NAME.nc, or CDO's NAME.COLUMN.nc, with the keys that cubetally's table has."""
    if (folder / f"{name}.nc").exists():
        table = xr.load_dataset(folder / f"{name}.nc")
    else:
        parts = {path.name.split(".")[1]: _from_cdo(path) for path in folder.glob(f"{name}.*.nc")}
        table = xr.Dataset({column: part.squeeze(drop=True) for column, part in parts.items()})
    if "time" in table.dims:
        table = table.assign_coords({part: table[f"time.{part}"] for part in ("year", "month")})
    return table.to_dataframe().reset_index().drop(columns=["time", "height"], errors="ignore")


def _from_cdo(path: Path) -> xr.DataArray:
    if not path.name.startswith("seasons."):
        return xr.load_dataset(path)["t2m"]
    # CDO 2.1 now and then writes a stray date for a season, but their order is fixed.
    by_time = xr.load_dataset(path, decode_times=False)["t2m"]
    return by_time.rename(time="season").assign_coords(season=["DJF", "MAM", "JJA", "SON"])


def require_equal(found: pd.DataFrame, expected: pd.DataFrame, what: str, absolute: float = ABSOLUTE) -> None:
    """`found` has the rows of `expected`, in any order, and equals it in each of its columns, exactly for integers."""
    if len(found) != len(expected):
        raise Disagreement(f"{what}: {len(found):,} rows, expected {len(expected):,}")
    keys = [key for key in KEYS if key in expected]
    found, expected = _in_order(found, keys), _in_order(expected, keys)
    for column in expected:
        have, want = found[column].to_numpy(), expected[column].to_numpy()
        same = np.isclose(have, want, RELATIVE, absolute) if want.dtype.kind == "f" else have == want
        if not same.all():
            row = int(same.argmin())
            raise Disagreement(
                f"{what}: {column} is {have[row]}, expected {want[row]}, at {expected.loc[row, keys].to_dict()}"
            )


def require_equal_stores(found: Path, expected: Path) -> None:
    if not xr.open_zarr(found).load().equals(xr.open_zarr(expected).load()):
        raise Disagreement(f"{found} differs from {expected}")


def _in_order(table: pd.DataFrame, keys: list[str]) -> pd.DataFrame:
    texts = {key: str for key in keys if not pd.api.types.is_numeric_dtype(table[key])}
    return table.astype(texts).sort_values(keys, ignore_index=True)

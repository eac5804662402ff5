"""The generated archives have the stated layout, and their known answers are what the peers find."""

import shutil
from collections import Counter
from dataclasses import replace

import netCDF4
import numpy as np
import pandas as pd
import pytest

from benchmarks.answers import Disagreement, peer_table, require_equal, require_equal_stores
from benchmarks.archives import climate, daily, occupancy
from benchmarks.peers import with_cdo, with_xarray
from benchmarks.peers.common import TV_BAND
from cubetally.example.occupancy import StoreShape

TINY = StoreShape(channels=16, baselines=4, chunk_channels=16, chunk_baselines=4)
SEASONS = np.array(["DJF", "MAM", "JJA", "SON"])


@pytest.mark.parametrize(
    ("on_disk", "dense", "filled", "empty"), [(True, False, 16, 112), (False, False, 16, 0), (True, True, 128, 0)]
)
def test_occupancy_has_its_share_of_chunks_and_its_known_sums(tmp_path, on_disk, dense, filled, empty):
    paths = occupancy.stores(tmp_path / "archive", replace(TINY, empty_chunks_on_disk=on_disk), 2, dense)
    for path in paths:
        copies = Counter(chunk.read_bytes() for chunk in path.glob("arr/master/[0-9]*"))
        assert sorted(copies.values()) == [1] * filled + ([empty] if empty else [])
    with_xarray.occupancy(paths, tmp_path, 1)
    known = occupancy.known_sums(paths, TV_BAND)
    assert 0 < known["master"].sum() < known["counter"].sum()
    require_equal(peer_table(tmp_path, "occupancy"), known, "xarray")


def test_sums_cover_every_chunk_of_channels_and_baselines(tmp_path):
    layout = replace(TINY, chunk_channels=8, chunk_baselines=2, empty_chunks_on_disk=False)
    paths = occupancy.stores(tmp_path / "archive", layout, 1)
    with_xarray.occupancy(paths, tmp_path, 1)
    require_equal(peer_table(tmp_path, "occupancy"), occupancy.known_sums(paths, TV_BAND), "xarray")


def test_daily_files_have_their_known_means_and_size(tmp_path):
    paths = daily.daily_files(tmp_path / "archive", 34)
    assert all(61_000 < path.stat().st_size < 65_000 for path in paths)
    with_xarray.daily(paths, tmp_path, 1)
    require_equal(peer_table(tmp_path, "monthly"), daily.known_monthly_means(34), "xarray")


def test_repeated_days_follow_each_other(tmp_path):
    hours = []
    for path in daily.repeated_days(tmp_path, 3):
        with netCDF4.Dataset(path) as file:
            hours += file["time"][:].tolist()
    assert hours == [12, 36, 60]


@pytest.fixture(scope="module")
def year(tmp_path_factory):
    """Monthly files, and their values with a row for each cell."""
    series = climate.Series(73, 144, step_hours=24 * 10)
    index = pd.MultiIndex.from_product(
        [climate.START + pd.to_timedelta(series.hours, "h"), series.lat, series.lon], names=["time", "lat", "lon"]
    )
    values = np.array([series.field(int(hour)) for hour in series.hours], "f8")
    cells = pd.DataFrame({"t2m": values.ravel()}, index).reset_index()
    return climate.monthly_files(tmp_path_factory.mktemp("year") / "archive", series), cells


needs_cdo = pytest.mark.skipif(not shutil.which("cdo"), reason="CDO is not installed")


@pytest.mark.parametrize("peer", [with_xarray, pytest.param(with_cdo, marks=needs_cdo)], ids=["xarray", "cdo"])
def test_climate_peers_agree_with_pandas(tmp_path, year, peer):
    paths, cells = year
    peer.climate(paths, tmp_path, 1)
    time, by_cell = cells["time"].dt, cells.groupby(["lat", "lon"])["t2m"]
    area = np.sin(np.radians(np.minimum(cells["lat"] + 1.25, 90)))
    area -= np.sin(np.radians(np.maximum(cells["lat"] - 1.25, -90)))
    months = [time.year.rename("year"), time.month.rename("month")]
    expected = {
        "monthly": ((cells["t2m"] * area).groupby(months).sum() / area.groupby(months).sum()).to_frame("mean"),
        "maps": by_cell.agg(["mean", "min", "max"]).assign(std=by_cell.std(ddof=0)),
        "seasons": cells.assign(season=SEASONS[time.month % 12 // 3]).groupby(["season", "lat"])["t2m"].agg(["mean"]),
    }
    for name, table in expected.items():
        require_equal(peer_table(tmp_path, name), table.reset_index(), name)


def test_quantile_peer_agrees_with_pandas(tmp_path, year):
    paths, cells = year
    with_xarray.quantiles(paths, tmp_path, 1)
    by_cell = cells.groupby(["lat", "lon"])["t2m"]
    expected = pd.DataFrame({"mean": by_cell.mean(), "p95": by_cell.quantile(0.95)})
    require_equal(peer_table(tmp_path, "cells"), expected.reset_index(), "cells")


@pytest.mark.filterwarnings("ignore:Consolidated metadata")
def test_converted_stores_are_compared_by_value(tmp_path, year):
    paths = year[0][:2]
    for side in ("one", "other"):
        with_xarray.conversion(paths, tmp_path / side, 1)
    january, february = (f"{path.stem}.zarr" for path in paths)
    require_equal_stores(tmp_path / "one" / january, tmp_path / "other" / january)
    with pytest.raises(Disagreement):
        require_equal_stores(tmp_path / "one" / january, tmp_path / "other" / february)

"""The keys `time.daily` and its kin."""

import numpy as np
import pandas as pd
import pytest
import xarray as xr

import cubetally
from support.workspace import days_since, one_table

pytestmark = pytest.mark.filterwarnings("ignore:.*min_coverage")


def series(start, count, freq, calendar="standard"):
    time = xr.date_range(start, periods=count, freq=freq, calendar=calendar, use_cftime=calendar != "standard")
    return xr.Dataset({"v": ("time", np.random.default_rng(0).normal(size=count))}, {"time": time})


@pytest.mark.parametrize("calendar", ["standard", "360_day"])
@pytest.mark.parametrize(
    ("period", "freq", "step"),
    [("hourly", "h", "25min"), ("daily", "D", "7h"), ("monthly", "MS", "2D"), ("seasonal", "QS-DEC", "3D")],
)
def test_periods_are_those_of_xarray(period, freq, step, calendar):
    ds = series("1999-12-28", 300, step, calendar)
    want = ds.v.resample(time=freq).mean()
    got = cubetally.grid(ds, by=f"time.{period}", columns={"m": "mean(v)"})
    np.testing.assert_allclose(got.m, want)
    assert (got.time.values == want.time.values).all()
    starts = xr.date_range(want.time.values[0], periods=len(want) + 1, freq=freq, calendar=calendar)
    assert (got.time_bnds.values == np.column_stack([starts[:-1], starts[1:]])).all()


def test_two_periods_have_two_names():
    got = cubetally.table(series("2001-12-31", 2, "D"), by=["time.yearly", "time.daily"], columns={"n": "count(v)"})
    assert list(got) == ["time_yearly", "time_daily", "n"]
    assert got.time_yearly.tolist() == ["2001-01-01T00:00:00", "2002-01-01T00:00:00"]


def test_a_table_of_periods_is_a_source_and_an_attachment(workspace):
    v = np.random.default_rng(1).normal(size=730)
    workspace.netcdf("a.nc", time=("time", np.arange(730) + 0.5, days_since()), v=("time", v))
    config = one_table({"by": "time.monthly", "columns": {"m": "mean(v)"}}, attach={"m": {"table": "t"}})
    config["tables"] |= {
        "years": {"from": "t", "by": "time.year", "weights": "time", "columns": {"m": "mean(m)"}},
        "kept": {"from": "t", "by": "time", "columns": {"m": "max(m)"}, "formats": "netcdf"},
        "spread": {"from": "d", "columns": {"s": "mean(abs(v - m))"}},
    }
    workspace.tally(config)
    np.testing.assert_allclose(workspace.table("years").m, v.reshape(2, 365).mean(1))
    months = pd.Series(v).groupby(pd.date_range("2001", periods=730).to_period("M")).transform("mean")
    np.testing.assert_allclose(workspace.table("spread").s, np.abs(v - months).mean())
    with xr.open_dataset(workspace.results / "tables/kept.nc") as kept:
        assert kept.time_bnds.dt.month.values[1].tolist() == [2, 3]
    assert not workspace.warnings()

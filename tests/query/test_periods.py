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


@pytest.mark.parametrize("calendar", ["standard", "noleap"])
def test_local_time_and_water_years(calendar):
    ds = series("2001-09-30", 48, "h", calendar)
    keys = {"columns": {"n": "count(v)"}, "time_shift": "-8h", "year_start": 10}
    assert cubetally.table(ds, by="time.year", **keys).to_numpy().tolist() == [[2001, 32], [2002, 16]]
    assert cubetally.table(ds, by="time.yearly", **keys).time.tolist() == ["2000-10-01T00:00:00", "2001-10-01T00:00:00"]
    assert cubetally.table(ds, by="time.dayofyear", **keys).dayofyear.tolist() == [272, 273, 274]
    for select, count in (({"time.year": 2002}, 16), ({"time": 2001}, 48), ({"time": "2001-09-29"}, 8)):
        assert cubetally.table(ds, select=select, **keys).n.tolist() == [count]


def test_a_shift_by_months_keeps_the_month_ends():
    got = cubetally.table(series("2001-02-01", 3, "ME"), by="time.date", time_shift="-1mo", columns={"n": "count(v)"})
    assert got.date.tolist() == ["2001-01-28", "2001-02-28", "2001-03-30"]


def test_a_label_that_is_the_time_is_shifted(workspace):
    for day in (1, 2):
        workspace.netcdf(f"2001100{day}.nc", v=("x", [day]))
    keys = {"labels": "{day:%Y%m%d}.nc", "time": "day", "time_shift": "-1h", "year_start": 10}
    got = workspace.ask({"select": {"time": "2001-09"}, "by": "time.year", "columns": {"v": "sum(v)"}}, **keys)
    assert got.to_numpy().tolist() == [[2001, 1]]
    for ds in (cubetally.open_dataset(workspace.results, "d"), cubetally.open_files(workspace.folder / "data", **keys)):
        assert ds.day.values.astype("M8[h]").astype(str).tolist() == ["2001-09-30T23", "2001-10-01T23"]


def test_a_table_keeps_its_years(workspace):
    workspace.netcdf("a.nc", time=("time", np.arange(365.0), days_since()), v=("time", np.ones(365)))
    config = one_table({"from": "d", "by": "time.year", "columns": {"n": "count(v)"}}, year_start=10)
    config["datasets"]["other"] = {"files": "data", "attach": {"n": {"table": "t"}}}
    config["tables"] |= {
        "months": {"from": "d", "by": "time.monthly", "columns": {"n": "count(v)"}},
        "over": {"from": "months", "by": "time.year", "columns": {"n": "sum(n)"}},
        "matched": {"from": "other", "by": "time.month", "columns": {"n": "max(n)"}},
    }
    workspace.tally(config)
    assert workspace.table("over").to_numpy().tolist() == [[2001, 273], [2002, 92]]
    assert workspace.table("matched").n.tolist() == [273] * 9 + [92] * 3


@pytest.mark.parametrize(
    ("keys", "words"),
    [({"time_shift": 8}, "time_shift: '8' is not a duration"), ({"year_start": 13}, "a month from 1 to 12")],
)
def test_bad_keys(keys, words):
    with pytest.raises(cubetally.UserError, match=words):
        cubetally.table(series("2001", 2, "D"), **keys)

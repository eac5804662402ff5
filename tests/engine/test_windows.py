"""The table key `window`."""

import numpy as np
import pytest
import xarray as xr

import cubetally
from cubetally.engine.budget import Budget
from support.workspace import days_since, one_table

pytestmark = pytest.mark.filterwarnings("ignore:.*min_coverage")


def series(count, freq, calendar="noleap", cells=(), start="2001"):
    time = xr.date_range(start, periods=count, freq=freq, calendar=calendar, use_cftime=True)
    values = np.random.default_rng(0).normal(size=(count, *cells))
    return xr.Dataset({"v": (("time", "y", "x")[: values.ndim], values)}, {"time": time})


@pytest.mark.parametrize("is_tiled", [False, True])
@pytest.mark.parametrize(("calendar", "days"), [("noleap", 365), ("360_day", 360), ("all_leap", 366)])
def test_every_statistic_pools_days_round_the_year(calendar, days, is_tiled, monkeypatch):
    if is_tiled:
        monkeypatch.setattr(Budget, "of", lambda memory_mb: Budget(2**12, 100_000))
    ds = series(3 * days, "D", calendar, (2, 3))
    pool = np.concatenate([np.roll(ds.v.values.reshape(3, days, 2, 3), k, 1) for k in range(-2, 3)])
    want = {
        "count(v)": np.full(pool.shape[1:], 15),
        "mean(v)": pool.mean(0),
        "std(v)": pool.std(0),
        "max(v)": pool.max(0),
        "quantile(v, 0.9)": np.quantile(pool, 0.9, axis=0),
        "cov(v, v * v)": (pool**3).mean(0) - pool.mean(0) * (pool**2).mean(0),
    }
    columns = {text: text for text in want}
    got = cubetally.table(ds, by=["time.dayofyear", "y", "x"], window={"time.dayofyear": 5}, columns=columns)
    for text, values in want.items():
        np.testing.assert_allclose(got[text], values.ravel(), atol=1e-12)


@pytest.mark.parametrize(
    ("key", "size", "count", "freq", "select", "want"),
    [
        ("time.hour", 3, 24, "h", {"time.hour": [0, 5, 23]}, [2, 1, 2]),
        ("time.month", 3, 365, "D", {"time.month": [1, 2, 12]}, [90, 59, 62]),
        ("time.month", 15, 12, "MS", {}, [12] * 12),
        ("time.season", 3, 365, "D", {}, [273, 274, 275, 273]),
        ("time.year", 3, 5, "YS", {"time.year": [2001, 2002, 2004]}, [2, 2, 1]),
        ("time.date", 3, 61, "D", {"time": ["2001-02-28", "2001-03"]}, [2, 3, 2]),
        ("time.monthly", 3, 14, "MS", {"time": ["2001-01", "2001-12", "2002-01"]}, [1, 2, 2]),
        ("time.dayofyear", 3, 365, "D", {"time.dayofyear": [1, 40]}, [1, 1]),
    ],
)
def test_the_neighbours_of_each_key(key, size, count, freq, select, want):
    got = cubetally.table(series(count, freq), by=key, window={key: size}, select=select, columns={"n": "count(v)"})
    assert got.n.tolist() == want


def test_a_leap_day_is_a_place_of_its_own():
    ds = series(731, "D", "standard", start="2003")
    got = cubetally.table(ds, by="time.dayofyear", window={"time.dayofyear": 3}, columns={"n": "count(v)"})
    assert got.n[[0, 1, 364, 365]].tolist() == [5, 6, 5, 5]


def test_two_windows_bins_and_rows_for_each_variable():
    ds = series(1, "D", cells=(3, 4))
    got = cubetally.table(ds, by=["y", "x"], window={"y": 3, "x": 3}, statistics="mean")
    want = ds.v[0].rolling(y=3, x=3, center=True, min_periods=1).mean()
    np.testing.assert_allclose(got["mean"], want.values.ravel())
    bins = {"b": {"of": "x", "edges": [0, 1, 1.5, 1.8, 4]}}  # the third is empty
    got = cubetally.table(ds, by="b", groupings=bins, window={"b": 3}, columns={"n": "count(v)"})
    assert got.n.tolist() == [6, 6, 6]


def test_a_pooled_quantile_stays_exact():
    ds = series(3, "YS", cells=(9000,))
    got = cubetally.table(ds, by="time.year", window={"time.year": 3}, columns={"q": "quantile(v, 0.3)"})
    assert got.q[1] == pytest.approx(np.quantile(ds.v, 0.3), rel=1e-12)


def test_a_window_over_a_table(workspace):
    workspace.netcdf("a.nc", time=("time", np.arange(365.0), days_since()), v=("time", np.ones(365)))
    config = one_table({"by": "time.month", "columns": {"n": "count(v)"}})
    config["tables"]["over"] = {"from": "t", "by": "month", "window": {"month": 3}, "columns": {"n": "sum(n)"}}
    workspace.tally(config)
    assert workspace.table("over").n[[0, 11]].tolist() == [90, 92]


@pytest.mark.parametrize(
    ("keys", "words"),
    [
        ({"by": "time.month", "window": {"time.month": 2}}, "odd number"),
        ({"by": "time.month", "window": {"time.year": 3}}, "window: unknown key 'time.year'"),
        ({"by": "file", "window": {"file": 3}}, "no neighbours"),
        ({"by": "s", "window": {"s": 3}, "groupings": {"s": {"subsets": {"a": {"time": 2001}}}}}, "no neighbours"),
    ],
)
def test_refusals(keys, words):
    with pytest.raises(cubetally.UserError, match=words):
        cubetally.table(series(3, "D"), **keys)

"""`coverage`, `min_coverage`, and the warning of absent steps."""

import warnings

import numpy as np
import pytest

import cubetally
from support.workspace import LATITUDE, LONGITUDE, days_since, one_table

YEAR = np.arange(365.0)
MONTH_ENDS = np.cumsum([0, 31, 28, 31, 30, 31, 30, 31, 31, 30, 31, 30, 31, 31, 28, 31, 30, 31, 30])
MID_MONTHS = (MONTH_ENDS[:-1] + MONTH_ENDS[1:]) / 2


def write(workspace, name, days, values=None, calendar="noleap", **more):
    values = np.ones(len(days)) if values is None else values
    time = ("time", np.asarray(days, float), days_since(calendar=calendar))
    workspace.netcdf(f"{name}.nc", time=time, v=("time", values), **more)


def ask(workspace, **keys):
    """The coverage of each row, and the warnings of the same table without that column."""
    found = []
    for column in ("coverage(v)", "mean(v)"):
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            table = cubetally.table(workspace.folder / "data", columns={"c": column}, **keys)
        found.append(
            (table.c.tolist(), [str(each.message) for each in caught if each.category is cubetally.DataWarning])
        )
    assert found[0][1] == found[1][1] and len(found[0][1]) <= 1
    return pytest.approx(found[0][0]), "".join(found[0][1])


@pytest.mark.parametrize(
    ("days", "keys", "want", "words"),
    [
        (YEAR[:38], {"by": ["time.year", "time.month"]}, [1, 0.25], "time.month 2 has only 25.0%"),
        (YEAR[:38], {"by": "time.monthly"}, [1, 0.25], "2001-02-01"),
        (YEAR[:38], {"by": "time.month"}, [1, 0.25], "time.month 2"),
        (YEAR[:38], {}, [1], ""),
        (YEAR[:38], {"by": "time"}, [1] * 38, ""),
        (YEAR[334:], {"by": "time.year"}, [31 / 365], "time.year 2001"),
        (YEAR[30:], {"by": "time.year"}, [335 / 365], ""),
        (YEAR, {"by": "time.year", "year_start": 10}, [273 / 365, 92 / 365], "time.year 2002"),
        (YEAR, {"by": "time.season"}, [1] * 4, ""),
        (YEAR, {"by": "time.seasonal"}, [59 / 90, 1, 1, 1, 31 / 90], "2001-12-01"),
        (YEAR[151:243], {"by": "time.year", "select": {"time.season": "JJA"}}, [1], ""),
        (YEAR[151:243], {"by": "time.year", "where": "time.month >= 6 and time.month < 9"}, [1], ""),
        (YEAR, {"by": "time.year", "select": {"time": "2001-03"}}, [1], ""),
        (YEAR, {"select": {"time": {"min": 2000, "max": 2001}}}, [0.5], "lacks 365 of 730 steps"),
        (YEAR, {"select": {"time.year": [2001, 2003]}, "by": "time.year"}, [1], None),
        (YEAR[1:], {"select": {"time": {"min": 2001}}, "by": "time.year"}, [364 / 365], "on 2001-01-01"),
        (np.r_[YEAR, YEAR + 730], {"by": "time.month"}, [2 / 3] * 12, "66.7%"),
        (np.arange(36) / 24, {"by": "time.date"}, [1, 0.5], "2001-01-02"),
        (np.arange(900) / 24, {"by": "time.monthly"}, [1, 156 / 672], "2001-02-01"),
        (np.r_[:500, 700:1416] / 24, {"by": "time.monthly"}, [544 / 744, 1], "2001-01-01"),
        (np.arange(9) / 144, {"by": "time.hourly"}, [1, 0.5], "T01"),
        (np.arange(9) / 144, {"select": {"time": {"max": "2001-01-01T01:25"}}}, [1], ""),
        (MID_MONTHS, {"by": "time.year"}, [1, 0.5], "time.year 2002"),
        (MID_MONTHS, {"by": "time.dayofyear"}, [1] * 12, ""),
        ([0, 1.3, 5, 17.1, 40], {"by": "time.year"}, [1], ""),
        ([3], {"by": "time.year"}, [1], ""),
    ],
)
def test_one_series(workspace, days, keys, want, words):
    for name, part in zip("ba", np.array_split(days, 2 if 1 < len(days) < 800 else 1), strict=False):
        write(workspace, name, part)
    if words is None:  # the year that matches nothing has a warning of its own
        keys = {**keys, "min_coverage": 0}
    coverage, warning = ask(workspace, **keys)
    assert want == coverage
    assert words is None or (words in warning and ("min_coverage" in warning) == bool(words))


@pytest.mark.parametrize(("calendar", "days"), [("360_day", 30), ("all_leap", 29), ("standard", 28)])
def test_calendars(workspace, calendar, days):
    write(workspace, "a", YEAR[32:39], calendar=calendar)
    assert ask(workspace, by="time.monthly")[0] == [7 / days]


def test_the_bounds_of_a_single_step_give_its_length(workspace):
    time = ("time", [349.5], days_since(bounds="time_bnds"))
    workspace.netcdf("a.nc", time=time, time_bnds=("time two", [[334.0, 365]]), v=("time", [1.0]))
    assert ask(workspace, by="time.year")[0] == [1 / 12]


def test_groupings_of_time_are_periods(workspace):
    write(workspace, "a", YEAR)
    subsets = {"all": {"time": {"min": 2000, "max": 2001}}, "spring": {"time": "2001-04"}}
    assert ask(workspace, by="g", groupings={"g": {"subsets": subsets}})[0] == [0.5, 1]
    assert ask(workspace, by="g", groupings={"g": {"of": "time", "edges": [1998, "2001-02", "2001-03"]}})[0] == [
        31 / (3 * 365 + 31),
        1,
    ]


def test_several_series(workspace):
    write(workspace, "a_1", YEAR[:31])
    write(workspace, "b_1", YEAR[:10])
    labels = "{model}_{part}.nc"
    coverage, warning = ask(workspace, labels=labels, by=["model", "time.monthly"])
    assert coverage == [1, 10 / 31] and "b_1.nc" in warning
    assert ask(workspace, labels=labels, by="time.monthly")[0] == [41 / 62]
    assert ask(workspace, labels=labels, by="time.monthly", select={"model": "a"}) == ([1], "")
    assert ask(workspace, labels=labels, by=["file", "time.year"]) == ([1, 1], "")
    write(workspace, "b_2", YEAR[10:31])  # another label, but it continues the series
    assert ask(workspace, labels=labels, by="time.monthly", select={"time": "2001-01"}) == ([1], "")


def test_tiles_of_a_grid_are_series(workspace):
    for name, lat, days in (("a", [0.0, 1], 31), ("b", [2.0], 15)):
        time = ("time", YEAR[:days], days_since())
        workspace.netcdf(f"{name}.nc", time=time, lat=("lat", lat, LATITUDE), v=("time lat", np.ones((days, len(lat)))))
    assert ask(workspace, by=["time.monthly", "lat"])[0] == [1, 1, 15 / 31]
    assert ask(workspace, by="time.monthly")[0] == [77 / 93]


def test_regridded_series(workspace):
    for name, lat, days in (("a", [1.0, 2], 31), ("b", [1.0, 3], 15)):
        axes = {"time": ("time", YEAR[:days], days_since()), "lat": ("lat", lat, LATITUDE)}
        workspace.netcdf(
            f"{name}.nc", **axes, lon=("lon", [1.0, 2], LONGITUDE), v=("time lat lon", np.ones((days, 2, 2)))
        )
    keys = {"labels": "{model}.nc", "groupings": {"g": {"grid": 10}}}
    assert ask(workspace, by=["model", "time.monthly", "g"], **keys)[0] == [1, 15 / 31]
    with pytest.raises(cubetally.UserError, match="tells the grids apart"):
        ask(workspace, by=["time.monthly", "g"], **keys)


def test_a_label_that_is_the_time(workspace):
    for day in (1, 2, 3, 5):
        workspace.netcdf(f"200104{day:02}.nc", v=("x", [1.0, np.nan]))
    assert ask(workspace, labels="{time:%Y%m%d}.nc", by="time.monthly")[0] == [2 / 30]


def test_a_window_pools_the_expected_steps(workspace):
    write(workspace, "a", np.r_[:31, 59:90])
    assert ask(workspace, by="time.monthly", window={"time.monthly": 3})[0] == [31 / 59, 31 / 59]


def test_min_coverage_judges_each_aggregate_by_its_operands(workspace):
    days = YEAR[90:144]  # April, and 24 days of May
    write(workspace, "a", days, np.where(days < 96, np.nan, 1), n=("time", np.arange(54)), w=("time", days % 2))
    columns = {"v": "mean(v)", "n": "max(n)", "count": "count(n)", "c": "coverage(v)", "both": "cov(n, v)"}
    got = workspace.ask({"by": "time.monthly", "min_coverage": 0.8, "columns": columns})
    assert got.iloc[0, 1:].tolist() == [1, 29, 30, 0.8, 0] and got.iloc[1].isna().tolist()[1:] == [1, 1, 0, 0, 1]
    assert not workspace.warnings()
    got = workspace.ask({"by": "time.month", "min_coverage": 0.9, "statistics": ["max", "coverage"]})
    assert got["max"].notna().tolist() == [True, False, True] + [False] * 3
    np.testing.assert_allclose(got.coverage, [1, 0.8, 1] + [24 / 31] * 3)


def test_a_file_outside_the_selection_can_change_the_coverage(workspace):
    write(workspace, "a", YEAR)
    table = {"select": {"time.month": 1}, "columns": {"c": "coverage(v)"}}
    assert workspace.ask(table).c.tolist() == [1]
    write(workspace, "b", YEAR[40:] + 365)
    assert workspace.ask(table).c.tolist() == [0.5]


@pytest.mark.parametrize("months", [["time.monthly"], ["time.year", "time.month"]])
def test_over_a_table(workspace, months):
    write(workspace, "a", YEAR)
    write(workspace, "b", YEAR[:100])
    monthly = {"by": ["model", *months], "min_coverage": 0.5, "columns": {"m": "mean(v)"}}
    config = one_table(monthly, labels="{model}.nc")
    config["tables"] |= {
        "each": {"from": "t", "by": ["model", "time.year"], "min_coverage": 0, "columns": {"c": "coverage(m)"}},
        "pooled": {"from": "t", "by": "time.year", "columns": {"c": "coverage(m)"}},
    }
    workspace.tally(config)
    assert workspace.table("each").c.tolist() == [1, 0.25] and workspace.table("pooled").c.tolist() == [15 / 24]
    (warning,) = workspace.warnings()
    assert "tables.pooled" in warning

"""What a table passes on to a table over it: areas, dates, bins and the order of its keys."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from support.runs import write_days
from support.workspace import LATITUDE, LONGITUDE, days_since, one_table

GLOBE = 4 * np.pi * 6371e3**2
GRID = {"lat": ("lat", [-45.0, 45], LATITUDE), "lon": ("lon", [0.0, 90, 180, 270], LONGITUDE)}
AREA_SUM = {"weights": "area", "columns": {"s": "sum(m)"}}


def chain(first, second, groupings=None, **dataset):
    """The table `t`, over a table of `m`."""
    config = one_table({"from": "first", **second}, {"groupings": groupings}, **dataset)
    config["tables"]["first"] = first if "statistics" in first else {"columns": {"m": "mean(v)"}, **first}
    return config


def answer(workspace, *tables, **dataset):
    workspace.tally(chain(*tables, **dataset))
    return workspace.table()


@pytest.mark.parametrize("by", [["y", "x"], ["lat", "lon"]])
def test_an_ocean_grid_keeps_its_areas_though_land_has_none(workspace, by):
    places = np.array([[0.0, 1], [10, 12]])
    workspace.netcdf(
        "a.nc",
        nav_lat=("y x", places, LATITUDE),
        nav_lon=("y x", places.T, LONGITUDE),
        e1e2=("y x", [[1, np.nan], [2, 3]], {"units": "m2"}),
        v=("y x", [[1.0, 2], [3, 4]], {"coordinates": "nav_lat nav_lon", "cell_measures": "area: e1e2"}),
    )
    assert_allclose(answer(workspace, {"by": by}, AREA_SUM).s, [1 + 6 + 12])


def test_a_file_without_areas_is_not_left_out_of_a_mean_over_its_rows(workspace):
    workspace.netcdf("grid.nc", **GRID, v=("lat lon", np.ones((2, 4))))
    workspace.netcdf("stations.nc", lat=("n", [1.0, 2], LATITUDE), lon=("n", [1.0, 2], LONGITUDE), v=("n", [1.0, 2]))
    assert "no cell areas" in workspace.refusal(chain({"by": ["lat", "lon"]}, AREA_SUM))


def test_a_variable_off_the_grid_does_not_cost_the_others_their_areas(workspace):
    workspace.netcdf("a.nc", **GRID, v=("lat lon", np.ones((2, 4))), co2=("", 400.0))
    second = {"by": ["variable"], "weights": "area", "columns": {"s": "sum(mean)"}}
    assert_allclose(answer(workspace, {"by": ["lat", "lon"], "statistics": ["mean"]}, second).s, [np.nan, GLOBE])


@pytest.mark.parametrize("rollups", [[], [["lat", "lon"]]])
def test_attached_areas_are_passed_on(workspace, rollups):
    workspace.netcdf("runs/a.nc", **GRID, v=("lat lon", np.ones((2, 4))))
    workspace.netcdf("fx.nc", **GRID, areacella=("lat lon", np.arange(8.0).reshape(2, 4), {"units": "km2"}))
    dataset = {"files": "data/runs", "attach": {"areacella": {"file": "data/fx.nc"}}, "rollups": rollups}
    assert_allclose(answer(workspace, {"by": ["lat", "lon"]}, AREA_SUM, **dataset).s, [28e6])


def test_a_zonal_mean_has_the_area_of_its_selected_cells(workspace):
    workspace.netcdf("a.nc", **GRID, v=("lat lon", np.ones((2, 4))))
    assert_allclose(answer(workspace, {"by": ["lat"], "select": {"lon": [0, 90]}}, AREA_SUM).s, [GLOBE / 2])


@pytest.mark.parametrize("by", [["lat"], ["basin"]])
def test_a_row_of_several_scattered_cells_has_no_area(workspace, by):
    cells = {"lat": ("cell", [0.0, 0, 9], LATITUDE), "lon": ("cell", [0.0, 5, 9], LONGITUDE)}
    workspace.netcdf("a.nc", **cells, basin=("cell", [1, 1, 2]), cell_area=("cell", [1.0, 2, 3]), v=("cell", [1, 1, 1]))
    assert "no cell areas" in workspace.refusal(chain({"by": by}, AREA_SUM))


@pytest.mark.parametrize(("by", "share"), [(["y", "x"], 0.5 / 12 + 10 * 0.25 * 130 / 360), (["y"], 0.5 + 10 * 0.25)])
def test_a_gridded_swath_has_the_areas_of_its_bins(workspace, by, share):
    for name, (lat, lon, v) in {"a.nc": (-10.0, -20.0, 1.0), "b.nc": (40.0, 210.0, 10.0)}.items():
        workspace.netcdf(name, lat=("n", [lat], LATITUDE), lon=("n", [lon], LONGITUDE), v=("n", [v]))
    bins = {"y": {"of": "lat", "edges": [-90, 0, 30, 90]}, "x": {"of": "lon", "edges": [-30, 0, 200, 330]}}
    assert_allclose(answer(workspace, {"by": by}, AREA_SUM, bins).s, [share * GLOBE])


def test_daily_rows_are_selected_and_grouped_as_times(workspace):
    time = ("time", [58.0, 59, 59.5, 60, 360], days_since(calendar="360_day"))
    workspace.netcdf("a.nc", time=time, v=("time", [1.0, 2, 8, 16, 32]))
    second = {
        "select": {"time": {"max": 2001}},
        "by": ["time.month"],
        "columns": {"peak": "mean(m)", "last": "max(time.dayofyear)"},
    }
    table = answer(workspace, {"by": ["time.date"], "columns": {"m": "max(v)"}}, second)
    assert table.to_dict("list") == {"month": [2, 3], "peak": [4.5, 16], "last": [60, 61]}


def test_a_summary_of_a_summary(workspace):
    workspace.netcdf("a.nc", u=("x", [1.0, 3]), v=("x", [10.0, 30]))
    table = answer(workspace, {"statistics": ["min", "max"]}, {"statistics": ["sum"]})
    assert table.to_dict("list") == {"variable": ["max", "min"], "sum": [33, 11]}


def test_what_matches_no_row_is_warned_of_once(workspace):
    workspace.netcdf("a.nc", **GRID, v=("lat lon", np.ones((2, 4))))
    zones = {"zone": {"subsets": {"north": {"lat": 45}, "pole": {"lat": 90}}}}
    second = {"select": {"lon": [0, 1]}, "by": ["zone"], "columns": {"n": "count(m)"}}
    assert list(answer(workspace, {"by": ["lat", "lon"]}, second, zones).n) == [1]
    selection, subset = workspace.warnings()
    assert "select.lon: 1 matches nothing" in selection
    assert "subsets.pole matches nothing" in subset


def test_a_table_may_have_the_name_of_its_dataset(workspace):
    workspace.netcdf("a.nc", v=("x", [1.0, 3]))
    workspace.tally({"datasets": {"t": {"files": "data"}}, "tables": {"t": {"from": "t", "columns": {"s": "sum(v)"}}}})
    assert list(workspace.table().s) == [4]


def test_a_column_called_area_weighs_the_rows(workspace):
    workspace.netcdf("a.nc", size=("x", [1.0, 3]), v=("x", [1.0, 2]))
    assert list(answer(workspace, {"by": ["x"], "columns": {"m": "mean(v)", "area": "sum(size)"}}, AREA_SUM).s) == [7]


def test_coverage_through_shares_of_rows_that_all_lack_the_same_steps(workspace):
    write_days(workspace, "a.nc", [0, 1, 2, 4])
    daily = {"from": "d", "by": ["time.daily", "lat", "lon"], "columns": {"high": "max(tas)"}}
    coarse = {"from": "daily", "by": ["time.monthly", "coarse"], "columns": {"share": "coverage(high)"}}
    config = {"datasets": {"d": {"files": "data"}}, "groupings": {"coarse": {"grid": 180}}}
    workspace.tally(config | {"tables": {"daily": daily, "t": coarse}})
    np.testing.assert_allclose(workspace.table()["share"], [4 / 31, 4 / 31])

"""Files with more than one time axis or grid."""

import numpy as np
import pytest

from support.workspace import LATITUDE, LONGITUDE, days_since, one_table


def write_forecast(workspace, name="a.nc"):
    """`v` lies along `time`, and `rain` along `time1`."""
    workspace.netcdf(
        name,
        time=("time", [0.5, 400.5], days_since(calendar="360_day", bounds="steps")),
        steps=("time nv", [[0, 1], [400, 401]]),
        time1=("time1", [0.0, 180, 360], days_since(calendar="360_day", bounds="periods")),
        periods=("time1 nv", [[-1, 1], [178, 182], [356, 364]]),
        v=("time", [1.0, 2]),
        rain=("time1", [1.0, 2, 3]),
    )


@pytest.mark.parametrize(
    ("table", "rows"),
    [
        ({"by": ["time.year"], "columns": {"v": "sum(v)", "rain": "sum(rain)"}}, [[2001, 1, 3], [2002, 2, 3]]),
        ({"select": {"time": 2001}, "statistics": ["sum"]}, [["rain", 3], ["v", 1]]),
        ({"select": {"time.month": 7}, "columns": {"rain": "sum(rain)"}}, [[2]]),
        ({"where": "time > 2001.2", "columns": {"rain": "sum(rain)"}}, [[5]]),
        ({"columns": {"per_year": "slope(rain, time)"}}, [[2]]),
        ({"weights": "time", "statistics": ["sum"]}, [["rain", 2 + 8 + 24], ["v", 3]]),
    ],
)
def test_each_variable_goes_by_its_own_time_axis(workspace, table, rows):
    write_forecast(workspace)
    assert workspace.ask(table).values.tolist() == rows
    # `rain` comes every half year, and ends at the start of 2002.
    assert ["2002 has only 50.0%" in warning for warning in workspace.warnings()] == ([True] if "by" in table else [])


def test_files_overlap_along_a_second_time_axis_too(workspace):
    for name in ("a.nc", "b.nc"):
        write_forecast(workspace, name)
    assert "overlap" in workspace.refusal(one_table({"columns": {"s": "sum(rain)"}}))
    assert list(workspace.ask({"columns": {"s": "sum(rain)"}}, overlap="last").s) == [6]


@pytest.mark.parametrize("table", [{"columns": {"s": "sum(v * rain)"}}, {"where": "v > 1", "variables": ["rain"]}])
def test_variables_on_different_time_axes_do_not_meet(workspace, table):
    write_forecast(workspace)
    assert "their cells do not match" in workspace.refusal(one_table(table))


def test_an_attachment_along_one_time_axis_does_not_meet_the_other(workspace):
    write_forecast(workspace)
    (workspace.folder / "years.csv").write_text("year,factor\n2001,1\n2002,10\n")
    attach = {"factor": {"file": "years.csv", "match": "time.year"}}
    message = workspace.refusal(one_table({"columns": {"s": "sum(rain * factor)"}}, attach=attach))
    assert "their cells do not match" in message


def test_staggered_winds_do_not_meet_but_crossing_axes_do(workspace):
    workspace.netcdf(
        "a.nc",
        lat=("lat", [0.0, 60], LATITUDE),
        lon=("lon", [10.0, 20, 30], LONGITUDE),
        lat_v=("lat_v", [30.0, 90], LATITUDE),
        u=("lat lon", np.ones((2, 3))),
        v=("lat_v lon", np.ones((2, 3))),
    )
    assert "'lat_v'" in workspace.refusal(one_table({"columns": {"speed": "mean(sqrt(u**2 + v**2))"}}))
    assert list(workspace.ask({"columns": {"s": "sum(lat * lon)"}}).s) == [3600]


def test_levels_do_not_meet_their_interfaces(workspace):
    workspace.netcdf("a.nc", t=("bottom_top x", np.ones((2, 4))), w=("bottom_top_stag x", np.ones((3, 4))))
    assert "'bottom_top_stag'" in workspace.refusal(one_table({"columns": {"flux": "cov(w, t)"}}))

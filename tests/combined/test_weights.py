"""Tables of a combined dataset, through xarray or as one store, are those of its files."""

import numpy as np
import pytest

import cubetally
from cubetally import DataWarning
from support.runs import BY_FILE
from support.workspace import LATITUDE, LONGITUDE, days_since

pytestmark = pytest.mark.filterwarnings("error::cubetally.DataWarning", "ignore:Object at .cubetally.json")

SOUTH_TO_NORTH = np.array([[-90.0, -10], [-10, 20], [20, 90]])
WEST_TO_EAST = np.array([[-10.0, 100], [100, 200], [200, 350]])
AREAS = np.outer(np.diff(np.sin(np.radians(SOUTH_TO_NORTH))), np.diff(WEST_TO_EAST))
VALUES = np.random.default_rng(0).random((2, 3, 3))
MONTHS = np.array([[0.0, 31], [31, 59]])


def write_months(workspace, rows=(SOUTH_TO_NORTH, SOUTH_TO_NORTH), attrs=None, **more):
    for month, ends in enumerate(rows):
        workspace.netcdf(
            f"{month}.nc",
            time=("time", MONTHS[month, 1:], days_since(bounds="ends")),
            ends=("time n", MONTHS[[month]]),
            lat=("lat", [-45.0, 0, 45], {**LATITUDE, "bounds": "rows"}),
            rows=("n lat", ends.T),
            lon=("lon", [30.0, 150, 270], {**LONGITUDE, "bounds": "columns"}),
            columns=("lon n", WEST_TO_EAST),
            v=("time lat lon", VALUES[[month]], attrs or {}),
            **more,
        )


def combined(workspace):
    """The dataset in xarray, and its store."""
    dataset = {"files": "data", "convert": False, "zarr": {"combine": True}}
    workspace.tally({"datasets": {"d": dataset}, "tables": BY_FILE})
    return cubetally.open_dataset(workspace.results, "d"), workspace.results / "zarr" / "d.zarr"


def mean(source, weights="area"):
    return cubetally.table(source, weights=weights, columns={"m": "mean(v)"}).m[0]


def test_bounds_give_the_weights_of_the_files(workspace):
    write_months(workspace)
    ds, store = combined(workspace)
    assert list(ds.data_vars) == ["v"]
    expected = np.average(VALUES, weights=np.diff(MONTHS)[..., None] * AREAS)
    assert [mean(each, ["area", "time"]) for each in (ds, store)] == pytest.approx([expected] * 2)


def test_bounds_follow_selected_longitudes(workspace):
    write_months(workspace)
    ds = cubetally.open_files(workspace.results.parent / "data", select={"lon": slice(-100, 40)})
    assert ds.lon_bnds.values.tolist() == [[-160, -10], [-10, 100]]


def test_cell_measures_give_the_weights_of_the_files(workspace):
    areas = np.arange(1.0, 10).reshape(3, 3)
    write_months(workspace, attrs={"cell_measures": "area: size"}, size=("lat lon", areas, {"units": "km2"}))
    ds, store = combined(workspace)
    assert list(ds.data_vars) == ["v"] and ds["size"].dims == ("lat", "lon")
    assert [mean(ds), mean(ds.v), mean(store)] == pytest.approx([np.average(VALUES.mean(0), weights=areas)] * 3)


def test_corners_give_the_weights_of_the_files(workspace):
    lon, lat = np.meshgrid([10.0, 12, 14], [0.0, 30, 60])
    path = workspace.netcdf(
        "a.nc",
        lat=("y x", lat, {**LATITUDE, "bounds": "lat_v"}),
        lon=("y x", lon, {**LONGITUDE, "bounds": "lon_v"}),
        lat_v=("y x n", lat[..., None] + [-1, -1, 1, 1]),
        lon_v=("y x n", lon[..., None] + [-1, 1, 1, -1]),
        v=("y x", VALUES[0], {"coordinates": "lat lon"}),
    )
    assert [mean(each) for each in combined(workspace)] == pytest.approx([mean(path)] * 2)


def test_bounds_that_differ_are_left_out_with_a_warning(workspace):
    write_months(workspace, [SOUTH_TO_NORTH, np.array([[-90.0, -20], [-20, 20], [20, 90]])])
    with pytest.warns(DataWarning, match="'lat_bnds' is left out, because the files differ in it"):
        ds = cubetally.open_files(workspace.results.parent / "data")
    assert "lat_bnds" not in ds.variables and "bounds" not in ds.lat.attrs

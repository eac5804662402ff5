"""Cells and steps that one file holds twice."""

import numpy as np
import pytest

import cubetally
from cubetally import DataWarning
from cubetally.cf.geometry import unrotated
from support.workspace import LATITUDE, LONGITUDE, days_since

pytestmark = pytest.mark.filterwarnings("error::cubetally.DataWarning")
TOTALS = {"n": "count(v)", "s": "sum(v)"}


def totals(path, **keywords):
    return cubetally.table(path, columns=TOTALS, **keywords).iloc[0].tolist()


def globe(workspace, lon, values, **more):
    variables = {"lat": ("lat", [-45.0, 45], LATITUDE), "lon": ("lon", lon, LONGITUDE), "v": ("lat lon", [values] * 2)}
    return workspace.netcdf("a.nc", **(variables | more))


@pytest.mark.parametrize(
    "lon", [[0.0, 90, 180, 270, 360], [180, 90, 0, -90, -180], np.float32([0.1, 90.1, 180.1, 270.1, 360.1])]
)
def test_a_meridian_at_both_ends(workspace, lon):
    path = globe(workspace, lon, [4.0, 0, 0, 0, 8])
    assert cubetally.table(path, weights="area", columns={"m": "mean(v)"}).m[0] == pytest.approx(1)
    assert [totals(path, overlap=each) for each in ("first", "last", "keep")] == [[8, 8], [8, 16], [10, 24]]
    with pytest.warns(DataWarning, match=r"a\.nc: 'lon'.*`overlap`"):
        assert totals(path) == [10, 24]
    assert totals(path, select={"lon": {"min": 80, "max": 100}}) == [2, 0]
    assert cubetally.table(path, columns={"m": "max(v)"}).m[0] == 8


def test_half_cells_at_both_ends_keep_their_halves(workspace):
    edges = np.array([0.0, 45, 135, 225, 315, 360])
    path = globe(
        workspace, [0.0, 90, 180, 270, 360], [4.0, 0, 0, 0, 4], lon_bnds=("lon n", np.c_[edges[:-1], edges[1:]])
    )
    assert cubetally.table(path, weights="area", columns={"m": "mean(v)"}).m[0] == pytest.approx(1)


def test_a_halo_that_is_left_missing_is_the_copy(workspace):
    path = globe(workspace, [-90.0, 0, 90, 180, 270, 360], [np.nan, 1, 2, 3, 4, np.nan])
    assert totals(path, overlap="first") == totals(path, overlap="last") == [8, 20]


def tripolar(pivot, halo):
    """A grid whose northern edge folds along a row of cells (T) or above one (F), and each cell's number."""
    x = (np.arange(24) + (0 if pivot == "T" else 0.5)) * 15
    y = np.arange(-4, 1) * 10.0 - (0 if pivot == "T" else 5)
    # Confocal ellipses around the fold, on a plane that touches the sphere.
    plane = np.cosh(np.radians(-y[:, None]) + 1j * np.radians(x))
    lat, lon = unrotated(20 * plane.imag, 20 * plane.real, 0, 0)
    ids = np.arange(lat.size).reshape(lat.shape)
    mirror = (-np.arange(24) - (pivot == "F")) % 24
    if pivot == "T":
        ids[-1] = np.minimum(ids[-1], ids[-1, mirror])
    grids = [lat, lon, ids]
    if halo:
        grids = [np.vstack([each, each[-2 if pivot == "T" else -1, mirror]]) for each in grids]
        grids = [np.c_[each[:, -1], each, each[:, 0]] for each in grids]
    return grids


@pytest.mark.parametrize("dims", ["y x", "x y"])
@pytest.mark.parametrize(("pivot", "halo"), [("T", True), ("F", True), ("T", False), ("F", False)])
def test_each_cell_of_a_tripolar_grid_counts_once(workspace, pivot, halo, dims):
    lat, lon, ids = (each if dims == "y x" else each.T for each in tripolar(pivot, halo))
    path = workspace.netcdf(
        "a.nc",
        nav_lat=(dims, np.float32(lat), LATITUDE),
        nav_lon=(dims, np.float32(lon), LONGITUDE),
        areacello=(dims, np.ones(ids.shape), {"standard_name": "cell_area"}),
        v=(dims, ids * 1.0, {"coordinates": "nav_lat nav_lon", "cell_measures": "area: areacello"}),
    )
    once = [len(np.unique(ids)), np.unique(ids).sum()]
    assert totals(path, overlap="first") == totals(path, weights="area") == once
    opened = cubetally.open_files(path, overlap="first").v
    assert [int(opened.count()), float(opened.sum())] == once
    if once[0] < ids.size:
        with pytest.warns(DataWarning, match="halo"):
            totals(path)
    else:
        assert totals(path) == once


def test_a_step_twice(workspace):
    path = workspace.netcdf("a.nc", time=("time", [0.0, 1, 2, 1, 3], days_since()), v=("time", [1.0, 2, 4, 8, 16]))
    assert [totals(path, overlap=each) for each in ("first", "last", "keep")] == [[4, 23], [4, 29], [5, 31]]
    assert cubetally.open_files(path, overlap="last").v.sortby("time").values.tolist() == [1, 8, 4, 16]
    with pytest.warns(DataWarning, match=r"a\.nc: 'time' holds some steps twice.*`overlap`"):
        cubetally.open_files(path)
    assert workspace.ask({"columns": TOTALS}, overlap="last", rollups=[["time"]]).s.tolist() == [29]


def test_equal_times_of_other_places_or_of_events_are_no_repeats(workspace):
    times = [0.0, 1, 1]
    track = workspace.netcdf(
        "a.nc", time=("time", times, days_since()), lat=("time", [0.0, 5, 9], LATITUDE), v=("time", [1.0, 2, 4])
    )
    events = workspace.netcdf("b.nc", time=("event", times, days_since()), v=("event", [1.0, 2, 4]))
    assert totals(track) == totals(events, overlap="first") == [3, 7]

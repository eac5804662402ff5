"""Values, times and selections. test_arrangements.py has the ways in which files fit together."""

import os
import pickle
import shutil
from datetime import date
from unittest import mock

import cftime
import dask.array
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from cubetally import open_dataset
from cubetally.combined import open_files
from support.runs import LAT, LON, dates, fields, finish, refusal, write_days
from support.workspace import LATITUDE, LONGITUDE, days_since


@pytest.fixture
def week(workspace):
    write_days(workspace, "b.nc", [0, 1, 2])
    write_days(workspace, "a.nc", [3, 4, 5, 6])
    return finish(workspace)


def test_files_are_joined_in_time_order_and_read_lazily(week):
    dataset = open_dataset(*week)
    assert isinstance(dataset.tas.data, dask.array.Array)
    assert (dataset.tas.dims, dataset.tas.dtype, dataset.tas.units) == (("time", "lat", "lon"), np.float32, "K")
    assert_array_equal(dataset.time, dates(range(7)))
    assert_array_equal(dataset.lat, LAT)
    assert_array_equal(dataset.tas, fields(range(7)))


@pytest.mark.parametrize("index", [2, slice(1, 6, 2), slice(None, None, -2), slice(3, 3), [5, 0], (-1, 0, slice(1, 3))])
def test_indexing(week, index):
    assert_array_equal(open_dataset(*week).tas[index], fields(range(7))[index])


def test_it_can_be_pickled_closed_and_saved(week, tmp_path):
    with open_dataset(*week) as dataset:
        copy = pickle.loads(pickle.dumps(dataset))
    assert_array_equal(copy.tas, dataset.tas)
    dataset.to_netcdf(tmp_path / "whole.nc")


@pytest.mark.parametrize("convert", [True, False])
def test_values_are_decoded_as_in_the_tables(workspace, convert):
    packed = {"scale_factor": 0.5, "add_offset": 273.15, "valid_max": np.int16(100), "units": "K", "long_name": "Air"}
    workspace.netcdf(
        "a.nc", time=("time", [0, 1, 2, 3], days_since()), t=("time", np.int16([2, 101, -32767, -5]), packed)
    )
    hours = {"units": "hours since 2001-01-05"}
    workspace.netcdf("b.nc", "NETCDF3_CLASSIC", time=("time", [0.0], hours), tas=("time", [7.0], {"units": "degC"}))
    reading = {"rename": {"t": "tas"}, "units": {"tas": "degC"}, "missing_values": {"tas": [-5]}}
    dataset = open_dataset(*finish(workspace, convert=convert, **reading))
    assert_allclose(dataset.tas, [1, np.nan, np.nan, np.nan, 7])
    assert_array_equal(dataset.time, dates(range(5)))
    assert dataset.tas.attrs == {"long_name": "Air", "units": "degC"}


def test_integers_stay_integers_only_where_none_can_be_missing(workspace):
    workspace.zarr("a.zarr", x=("x", [0, 1]), n=("x", np.uint16([0, 9])), m=("x", np.uint16([1, 2])))
    workspace.zarr("b.zarr", x=("x", [2, 3]), n=("x", np.uint16([3, 4])), m=("x", np.uint16([3, 9]), {"valid_max": 5}))
    dataset = open_dataset(*finish(workspace))
    assert dataset.n.dtype == np.uint16
    assert_array_equal(dataset.n, [0, 9, 3, 4])
    assert_array_equal(dataset.m, [1, 2, 3, np.nan])


def test_time_is_the_middle_of_its_bounds_in_its_own_calendar(workspace):
    time = ("time", [30.0, 60.0], days_since(calendar="360_day", bounds="ends"))
    workspace.netcdf("a.nc", time=time, ends=("time two", [[0.0, 30], [30, 60]]), v=("time", [1.0, 2]))
    dataset = open_dataset(*finish(workspace))
    assert dataset.time.values.tolist() == [cftime.Datetime360Day(2001, month, 16) for month in (1, 2)]
    assert dataset.v.groupby("time.month").mean().values.tolist() == [1, 2]


def test_years_beyond_nanoseconds(workspace):
    workspace.netcdf("a.nc", time=("time", [0.0], days_since("2300-01-01")), v=("time", [1.0]))
    assert open_dataset(*finish(workspace)).time.item() == cftime.DatetimeGregorian(2300, 1, 1)


@pytest.mark.parametrize(("overlap", "offsets"), [("first", [0, 0, 0, 7]), ("last", [0, 7, 7, 7])])
def test_overlap(workspace, overlap, offsets):
    write_days(workspace, "a.nc", [0, 1, 2])
    write_days(workspace, "b.nc", [1, 2, 3], offset=7)
    assert_allclose(open_dataset(*finish(workspace, overlap=overlap)).tas[:, 2, 0], 100 * np.arange(4) + offsets)


def test_overlap_stops_or_keeps_both(workspace):
    write_days(workspace, "a.nc", [0, 1])
    write_days(workspace, "b.nc", [1, 2], offset=7)
    run = finish(workspace)
    message = refusal(open_dataset, *run)
    assert all(word in message for word in ("a.nc", "b.nc", "datasets.d.overlap"))
    assert "tables." not in message
    assert open_dataset(*run, select={"time": "2001-01-03"}).tas.shape == (1, 3, 4)
    both = open_dataset(*finish(workspace, overlap="keep"))
    assert_array_equal(both.time, dates([0, 1, 1, 2]))
    assert_array_equal(both.tas[:, 2, 0], [0, 100, 107, 207])


def test_a_gap_in_the_preferred_file_is_not_filled_from_the_other(workspace):
    for name, values in (("a.nc", [1, np.nan]), ("b.nc", [5.0, 6])):
        workspace.netcdf(name, time=("time", [0, 1], days_since()), v=("time", values))
    assert_array_equal(open_dataset(*finish(workspace, overlap="first")).v, [1, np.nan])


@pytest.mark.parametrize(
    ("select", "days"),
    [
        ({"time": {"max": "2001-01-02"}}, [0, 1]),
        ({"time": slice(date(2001, 1, 6), None)}, [5, 6]),
        ({"time": dates([1, 4])}, [1, 4]),
        ({"time": np.datetime64("2001-01")}, range(7)),
        ({"time.day": range(1, 8, 3)}, [0, 3, 6]),
        ({"file": "data/b.nc"}, [0, 1, 2]),
    ],
)
def test_select(week, select, days):
    assert_array_equal(open_dataset(*week, select=select).tas, fields(days))


def test_select_across_the_meridian(week):
    dataset = open_dataset(*week, select={"lon": {"min": -100, "max": 10}, "lat": np.float32([0, 60])})
    assert_array_equal(dataset.tas, fields(range(7), lat=LAT[[0, 2]], lon=LON[[3, 0]]))


def test_select_on_a_curvilinear_grid_crops_and_masks(workspace):
    lat, values = np.add.outer([0.0, 10, 20], [0, 5, 10]), np.arange(9.0).reshape(3, 3)
    grid = {"lat": ("y x", lat, LATITUDE), "lon": ("y x", lat.T.copy(), LONGITUDE)}
    workspace.netcdf("a.nc", v=("y x", values, {"coordinates": "lat lon"}), **grid)
    dataset = open_dataset(*finish(workspace), select={"lat": {"min": 20}})
    assert_array_equal(dataset.v, [[np.nan, np.nan, 5], [6, 7, 8]])
    assert_array_equal(dataset.lat, lat[1:])


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"select": {"tim": 2001}}, "Did you mean 'time'?"),
        ({"select": {"time": 1990}}, "2001-01-01T00:00:00 to 2001-01-07T00:00:00"),
        ({"select": {"time": {"maximum": 2001}}}, "Did you mean 'max'?"),
        ({"select": {"lat": slice(0, 60, 2)}}, "cannot have a step"),
        ({"select": {"tas": 1}}, "holds data"),
        ({"select": "time"}, "expected a mapping"),
        ({"variables": "tos"}, "Did you mean 'tas'?"),
        ({"variables": ["lat"]}, "is a coordinate"),
    ],
)
def test_mistakes_are_explained(week, options, words):
    message = refusal(open_dataset, *week, **options)
    assert words in message
    assert "request" not in message


def test_unknown_folder_and_dataset(week, tmp_path):
    assert "no finished run" in refusal(open_dataset, tmp_path / "nowhere", "d")
    assert "Known: d" in refusal(open_dataset, week[0], "other")


def test_units_must_agree(workspace):
    for day, units in enumerate(("K", "degC")):
        workspace.netcdf(f"{day}.nc", time=("time", [day], days_since()), v=("time", [1.0], {"units": units}))
    assert "units: {v: K}" in refusal(open_dataset, *finish(workspace))


def test_skipped_files_are_left_out(workspace):
    write_days(workspace, "a.nc", [0])
    (workspace.folder / "data/b.nc").write_text("<html>")
    assert open_dataset(*finish(workspace, files="data/*.nc", on_bad_file="skip")).sizes["time"] == 1


def test_the_output_may_move_and_the_sources_go(workspace, week, monkeypatch):
    shutil.rmtree(workspace.folder / "data")
    shutil.rmtree(workspace.results / ".cubetally/headers")
    workspace.results.rename(workspace.folder / "moved")
    monkeypatch.chdir(workspace.folder)
    dataset = open_dataset("moved", "d")
    monkeypatch.chdir("/")
    assert_array_equal(dataset.tas, fields(range(7)))


def test_sources_stand_in_for_deleted_stores(workspace, week):
    shutil.rmtree(workspace.results / "zarr")
    with open_dataset(*week) as dataset:
        assert_array_equal(dataset.tas, fields(range(7)))
    os.remove(workspace.folder / "data/a.nc")
    assert "a.nc, are gone" in refusal(open_dataset, *week)


@pytest.mark.parametrize("convert", [True, False])
def test_a_file_that_is_replaced_meanwhile_is_not_read_in_its_old_place(workspace, convert):
    write_days(workspace, "a.nc", [0, 1])
    run = finish(workspace, convert=convert)
    dataset = open_dataset(*run)
    write_days(workspace, "a.nc", [5, 6])
    if convert:
        finish(workspace)
    assert "has changed" in refusal(dataset.tas.compute)
    assert_array_equal(open_dataset(*run).time, dates([5, 6]))


def test_opening_reads_hardly_any_store_and_a_step_only_a_few(workspace):
    for day in range(100):
        write_days(workspace, f"{day:03}.nc", [day])
    run = finish(workspace)
    with mock.patch.object(open_files, "open_source", wraps=open_files.open_source) as opening:
        dataset = open_dataset(*run)
        assert opening.call_count <= 2
        assert_array_equal(dataset.tas[50], fields([50])[0])
        assert opening.call_count <= 34

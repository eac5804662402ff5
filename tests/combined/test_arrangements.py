"""How files fit together into one dataset, and what is said where they do not."""

import tempfile
from itertools import pairwise, product
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

from cubetally import Samples, open_dataset, open_files
from support.runs import LAT, LON, advice_in, dates, fields, finish, refusal, write_days
from support.workspace import LATITUDE, LONGITUDE, Workspace, days_since

NAN = np.nan


def corner(array):
    """Where `fields` adds nothing for the cell."""
    return array.sel(lat=0, lon=0)


@settings(max_examples=30)
@given(st.data())
def test_any_split_of_a_dataset_is_put_together_again(data):
    draw, dims = data.draw, ("time", "lat", "lon")
    axes = {"time": np.arange(6.0), "lat": np.array([-0.3, 0.1, 0.7, 1.1]), "lon": np.array([10.0, 20, 30])}
    attrs = {"time": days_since(), "lat": LATITUDE, "lon": LONGITUDE}
    truth = np.random.default_rng(0).random((2, 2, 6, 4, 3), np.float32)  # variable, model, and the axes
    cuts = [
        [0, *sorted(draw(st.sets(st.integers(1, len(axes[dim]) - 1), max_size=most))), len(axes[dim])]
        for dim, most in zip(dims, (2, 1, 0), strict=True)
    ]
    groups = draw(st.sampled_from([["uv"], ["u", "v"]]))
    with tempfile.TemporaryDirectory() as folder:
        workspace = Workspace(Path(folder))
        for number, (model, names, *ends) in enumerate(product((0, 1), groups, *map(pairwise, cuts))):
            at = {dim: np.arange(*end)[:: draw(st.sampled_from([1, -1]))] for dim, end in zip(dims, ends, strict=True)}
            order = draw(st.permutations(range(3)))
            content = {
                dim: (dim, axes[dim][at[dim]].astype(draw(st.sampled_from(["f4", "f8"]))), attrs[dim]) for dim in dims
            }
            for name in names:
                values = truth["uv".index(name), model][np.ix_(*at.values())].transpose(order)
                content[name] = (" ".join(dims[axis] for axis in order), values)
            if draw(st.booleans()):
                workspace.netcdf(f"m{model}_{number}.nc", **content)
            else:
                workspace.zarr(f"m{model}_{number}.zarr", {"time": 2, "lat": 3}, **content)
        run = finish(workspace, labels="{model}_*")
        days, rows = (sorted(draw(st.sets(st.integers(0, size - 1), min_size=1))) for size in (6, 4))
        select = {"time.day": [day + 1 for day in days], "lat": axes["lat"][rows]}
        dataset, samples = open_dataset(*run, select=select), Samples(*run, select=select)
        for name, expected in zip("uv", truth[:, :, days][:, :, :, rows], strict=True):
            assert_array_equal(dataset[name].sortby(["lat", "lon"]).transpose("model", *dims), expected)
            found = dataset[name].transpose("model", "time", *samples.dims[name]).values
            assert_array_equal(samples.batch(range(len(samples)))[name], found.reshape(-1, *found.shape[2:]))


def test_labels_that_tell_files_apart_become_dimensions(workspace):
    for offset, name in enumerate(["x_A_r1", "x_A_r2", "y_B_r1"]):
        write_days(workspace, f"{name}_2001.nc", [0, 1], offset)
        write_days(workspace, f"{name}_2002.nc", [365], offset)
    run = finish(workspace, labels="{centre}_{model}_{member}_{year:int}.nc")
    dataset = open_dataset(*run)
    assert dataset.tas.dims == ("centre", "member", "time", "lat", "lon")
    assert_array_equal(corner(dataset.tas)[..., 0], [[0, 1], [2, NAN]])
    assert (dataset.model.dims, dataset.model.values.tolist()) == (("centre",), ["A", "B"])
    assert (dataset.year.dims, dataset.year.values.tolist()) == (("time",), [2001, 2001, 2002])
    one = open_dataset(*run, select={"model": "B"})
    assert (one.tas.dims, one.model.item()) == (("time", "lat", "lon"), "B")


def test_series_whose_times_interleave_stay_apart(workspace):
    write_days(workspace, "A.nc", [0, 2])
    write_days(workspace, "B.nc", [1, 3])
    dataset = open_dataset(*finish(workspace, labels="{model}.nc"))
    assert_array_equal(corner(dataset.tas), [[0, NAN, 200, NAN], [NAN, 100, NAN, 300]])


def test_a_file_for_each_variable(workspace):
    write_days(workspace, "tas.nc", [0, 1], height=("", 2.0, {"axis": "Z", "units": "m"}))
    write_days(workspace, "uas.nc", [1, 2], 5, "uas", height=("", 10.0, {"axis": "Z", "units": "m"}))
    dataset = open_dataset(*finish(workspace, labels="{what}.nc"))
    assert_array_equal(corner(dataset.tas), [0, 100, NAN])
    assert_array_equal(corner(dataset.uas), [NAN, 105, 205])
    assert dataset.uas.attrs["what"] == "uas"


def test_a_mask_in_every_file_is_each_file_s_own(workspace):
    write_days(workspace, "a.nc", [0, 1], ice=("lat lon", np.zeros((3, 4))))
    write_days(workspace, "b.nc", [2], ice=("lat lon", np.ones((3, 4))))
    run = finish(workspace)
    assert_array_equal(corner(open_dataset(*run).ice), [0, 0, 1])
    assert_array_equal(open_dataset(*run, select={"time.day": 3}).ice, np.ones((3, 4)))


def test_the_time_may_be_a_label_a_scalar_or_a_dimension(workspace):
    workspace.netcdf("a.nc", time=("time", [0, 1], days_since()), v=("time x", [[1.0], [2]]))
    workspace.netcdf("b.nc", time=("", 2, days_since()), v=("x", [3.0], {"coordinates": "time"}))
    assert_array_equal(open_dataset(*finish(workspace)).v, [[1], [2], [3]])
    workspace.netcdf("named/20010102.nc", v=("time x", [[5.0]]))
    workspace.netcdf("named/20010101.nc", v=("time x", [[4.0]]))
    dataset = open_dataset(*finish(workspace, files="data/named", labels="{time:%Y%m%d}.nc"))
    assert_array_equal(dataset.v, [[4], [5]])
    assert_array_equal(dataset.time, dates([0, 1]))


def test_other_names_and_conventions_for_the_same_axes(workspace):
    write_days(workspace, "a.nc", [0], lon=LON - 180)
    axes = {
        "valid_time": ("valid_time", [1], days_since()),
        "latitude": ("latitude", LAT, LATITUDE),
        "lon": ("lon", LON, LONGITUDE),
    }
    values = np.roll(fields([1], lon=LON - 180), 2, axis=2)
    workspace.netcdf("b.nc", tas=("valid_time latitude lon", values, {"units": "K"}), **axes)
    dataset = open_dataset(*finish(workspace))
    assert dataset.tas.dims == ("time", "lat", "lon")
    assert_array_equal(dataset.lon, LON - 180)
    assert_array_equal(dataset.tas, fields([0, 1], lon=LON - 180))


def test_forecasts_share_their_steps(workspace):
    for start in (0, 1, 2):
        reftime = ("", float(start), days_since(standard_name="forecast_reference_time"))
        write_days(workspace, f"{start}.nc", [start, start + 1], offset=start, reftime=reftime)
    dataset = open_dataset(*finish(workspace))
    assert dataset.tas.dims == ("reftime", "step", "lat", "lon")
    assert_array_equal(dataset.time, dates([[0, 1], [1, 2], [2, 3]]))
    assert_array_equal(corner(dataset.tas), [[0, 100], [101, 201], [202, 302]])


def test_a_file_for_each_start_and_lead(workspace):
    for start, lead in product((0, 1, 2), (0, 1)):
        scalars = {"reftime": ("", start, days_since()), "time": ("", start + lead, days_since()), "lead": ("", lead)}
        values = ("x", [10.0 * start + lead], {"coordinates": "reftime time lead"})
        workspace.netcdf(f"{start}{lead}.nc", v=values, **scalars)
    dataset = open_dataset(*finish(workspace))
    assert dataset.v.dims == ("reftime", "lead", "x")
    assert_array_equal(dataset.v[..., 0], [[0, 1], [10, 11], [20, 21]])
    assert_array_equal(dataset.time, dates([[0, 1], [1, 2], [2, 3]]))


def test_stations_come_and_go(workspace):
    for day, names in enumerate([["Oslo", "Bern"], ["Bern", "Rome"]]):
        lat = ("station", [{"Oslo": 60.0, "Bern": 47, "Rome": 42}[name] for name in names], LATITUDE)
        values = ("time station", [np.add(lat[1], day)], {"coordinates": "town lat"})
        workspace.netcdf(f"{day}.nc", time=("time", [day], days_since()), town=("station", names), lat=lat, v=values)
    dataset = open_dataset(*finish(workspace))
    assert dataset.town.values.tolist() == ["Bern", "Oslo", "Rome"]
    assert_array_equal(dataset.lat, [47, 60, 42])
    assert_array_equal(dataset.v, [[47, 60, NAN], [48, NAN, 43]])


def test_records_follow_each_other(workspace):
    for name, days in (("a.nc", [2, 2, 3]), ("b.nc", [0, 1])):
        lat = ("obs", np.arange(len(days), dtype=float), LATITUDE)
        workspace.netcdf(
            name, time=("obs", days, days_since()), lat=lat, v=("obs", np.add(days, 0.5), {"coordinates": "lat"})
        )
    dataset = open_dataset(*finish(workspace))
    assert_array_equal(dataset.time, dates([0, 1, 2, 2, 3]))
    assert_array_equal(dataset.v, [0.5, 1.5, 2.5, 2.5, 3.5])
    assert_array_equal(dataset.lat, [0, 1, 0, 1, 2])


def test_swaths_keep_their_own_coordinates(workspace):
    for day in range(10):
        lat = np.full((2, 120), float(day))
        grid = {"lat": ("scan pixel", lat, LATITUDE), "time": ("scan", [day, day + 0.5], days_since())}
        workspace.netcdf(f"{day}.nc", v=("scan pixel", lat + 1, {"coordinates": "lat time"}), **grid)
    dataset = open_dataset(*finish(workspace))
    assert dataset.lat.chunks is not None
    assert_array_equal(dataset.lat[:, 0], np.repeat(range(10), 2))
    assert_array_equal(dataset.v, dataset.lat + 1)


def test_files_that_nothing_else_tells_apart_lie_along_file(workspace):
    for number in (0, 1):
        workspace.zarr(f"{number}.zarr", frequency=("frequency", [1e6, 2e6]), n=("frequency", [number, 5]))
    dataset = open_dataset(*finish(workspace))
    assert dataset.file.values.tolist() == ["data/0.zarr", "data/1.zarr"]
    assert_array_equal(dataset.n, [[0, 5], [1, 5]])


def test_tiles_whose_times_and_levels_interleave(workspace):
    truth = np.arange(32.0).reshape(4, 4, 2)
    for time, level, row in product((0, 1), repeat=3):
        workspace.netcdf(
            f"{time}{level}{row}.nc",
            time=("time", [time, time + 2], days_since()),
            level=("level", [level, level + 2]),
            lat=("lat", [10.0 * row], LATITUDE),
            v=("time level lat", truth[time::2, level::2, [row]]),
        )
    assert_array_equal(open_files(workspace.folder / "data").v, truth)


def test_tiles_with_halos(workspace):
    write_days(workspace, "a.nc", [0, 1], 0, lat=LAT[:2])
    write_days(workspace, "b.nc", [1, 2], 7, lat=LAT[1:])
    write_days(workspace, "c.nc", [0], 0, lat=LAT[2:])
    write_days(workspace, "d.nc", [2], 7, lat=LAT[:1])
    for overlap, shared in (("first", 0), ("last", 7)):
        found = open_dataset(*finish(workspace, overlap=overlap)).tas - fields([0, 1, 2])
        assert_array_equal(found[..., 0], [[0, 0, 0], [0, shared, 7], [7, 7, 7]])


@pytest.mark.parametrize("other", [[45.0, 15.0], [60.0, 30.0], [-10.0, -20.0, -30.0]])
def test_models_on_different_grids(workspace, other):
    write_days(workspace, "A.nc", [0])
    write_days(workspace, "B.nc", [0], lat=np.array(other))
    write_days(workspace, "C.nc", [0])
    run = finish(workspace, labels="{model}.nc")
    message = refusal(open_dataset, *run)
    assert "data/A.nc and data/B.nc have different values of 'lat'" in message
    assert advice_in(message) == {"select": {"model": ["A", "C"]}}
    assert open_dataset(*run, **advice_in(message)).tas.shape == (2, 1, 3, 4)


def test_a_grid_that_changes_in_time(workspace):
    write_days(workspace, "a.nc", [0], lon=LON[:2])
    write_days(workspace, "b.nc", [1, 2])
    write_days(workspace, "c.nc", [3])
    run = finish(workspace)
    assert_array_equal(open_dataset(*run, **advice_in(refusal(open_dataset, *run))).tas, fields([1, 2, 3]))


def test_variables_on_different_grids(workspace):
    write_days(workspace, "a.nc", [0])
    write_days(workspace, "b.nc", [0], variable="tos", lat=LAT + 1)
    assert advice_in(refusal(open_dataset, *finish(workspace))) == {"variables": ["tas"]}


def test_lengths_that_differ_without_a_coordinate(workspace):
    workspace.netcdf("a.nc", time=("time", [0], days_since()), v=("time cell", np.ones((1, 2))))
    workspace.netcdf("b.nc", time=("time", [0], days_since()), v=("time cell", np.ones((1, 3))))
    message = refusal(open_dataset, *finish(workspace))
    assert "length of 'cell'" in message
    assert advice_in(message) == {"select": {"file": "data/a.nc"}}


def test_a_variable_with_other_dimensions(workspace):
    workspace.netcdf("a.nc", time=("time", [0], days_since()), v=("time", [1.0]))
    workspace.netcdf("b.nc", time=("time", [1], days_since()), v=("time expver", [[1.0, 2]]))
    assert "give 'v' different dimensions" in refusal(open_dataset, *finish(workspace))


def test_snapshots_beside_means_are_selected_by_the_common_time(workspace):
    for month, ends in enumerate(pairwise([0.0, 31, 59, 90]), 1):
        workspace.netcdf(
            f"{month}.nc",
            time=("time", ends[1:], days_since(bounds="time_bnds")),
            time_bnds=("time nv", [ends]),
            snapshot=("time", [float(month)], {"cell_methods": "time: point"}),
            mean=("time", [float(month)]),
        )
    ds = open_files(workspace.folder / "data", select={"time": {"min": "2001-02", "max": "2001-03"}})
    assert ds["snapshot"].values.tolist() == ds["mean"].values.tolist() == [2, 3]
    assert ds.time_point.dt.month.values.tolist() == [3, 4]


def test_calendars(workspace):
    write_days(workspace, "A.nc", [30, 58], calendar="standard")
    write_days(workspace, "B.nc", [30, 58], calendar="noleap")
    write_days(workspace, "C.nc", [30, 59], calendar="360_day")
    run = finish(workspace, labels="{model}.nc")
    assert "different calendars" in refusal(open_dataset, *run)
    with pytest.warns(UserWarning, match="given in the calendar standard") as caught:
        assert_array_equal(open_dataset(*run, select={"model": ["A", "B"]}).time, dates([30, 58]))
    assert caught[0].filename == __file__
    assert len(Samples(*run)) == 6

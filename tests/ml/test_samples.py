import pickle
import subprocess
import sys
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import psutil
import pytest
from numpy.testing import assert_array_equal

from cubetally import Samples
from cubetally.combined.open_files import MOST_OPEN
from support.runs import LAT, dates, fields, finish, refusal, write_days
from support.workspace import days_since


def days_of(samples):
    """And the offset of `fields`, after the point."""
    return (samples.batch(range(len(samples)))["tas"][..., 2, 0].astype(np.float64) / 100).round(2).tolist()


@pytest.fixture
def week(workspace):
    write_days(workspace, "b.nc", [0, 1, 2])
    write_days(workspace, "a.nc", [3, 4, 5, 6])
    return finish(workspace, zarr={"chunks": {"time": 2}})


@pytest.mark.parametrize("cache_mb", [0, 256])
def test_samples_run_across_files(week, cache_mb):
    samples = Samples(*week, cache_mb=cache_mb)
    assert (len(samples), samples.dims, samples.shapes) == (7, {"tas": ("lat", "lon")}, {"tas": (3, 4)})
    assert_array_equal([sample["tas"] for sample in samples], fields(range(7)), strict=True)
    assert_array_equal(samples[np.int64(-1)]["tas"], fields([6])[0])
    order = [5, 0, 5, 1, 0, 0, 1, 3]
    assert_array_equal(samples.batch(order)["tas"], fields(order))
    assert_array_equal([sample["tas"] for sample in samples.__getitems__(order)], fields(order))
    assert samples.batch([])["tas"].shape == (0, 3, 4)
    assert samples.coordinates(4)["time"] == dates(4)
    assert_array_equal(samples.coordinates(4)["lat"], LAT)


def test_bad_indices(week):
    samples = Samples(*week)
    for index, error in ((7, IndexError), (-8, IndexError), (1.5, TypeError), (slice(2), TypeError)):
        with pytest.raises(error):
            samples[index]


def test_a_sample_is_the_caller_s_to_change(week):
    samples = Samples(*week)
    samples[0]["tas"][:] = -1
    assert_array_equal(samples[0]["tas"], fields([0])[0])


def test_a_subclass_s_own_samples_reach_batches(week):
    class Doubled(Samples):
        def __getitem__(self, index):
            return 2 * super().__getitem__(index)["tas"]

    assert_array_equal(Doubled(*week).__getitems__([1, 2]), 2 * fields([1, 2]))


def test_missing_integers_are_nan(workspace):
    workspace.netcdf("a.nc", time=("time", [0, 1], days_since()), n=("time", np.int16([3, -1]), {"_FillValue": -1}))
    samples = Samples(*finish(workspace))
    assert_array_equal(samples[0]["n"], np.array(3, np.float32), strict=True)
    assert np.isnan(samples[1]["n"])


def test_along_another_dimension(week):
    samples = Samples(*week, dim="lon", window=2)
    assert samples.dims == {"tas": ("lon", "time", "lat")}
    assert_array_equal(samples[1]["tas"], np.moveaxis(fields(range(7))[..., 1:3], 2, 0))


def test_stations_in_several_files(workspace):
    time = ("time", [0, 1], days_since())
    workspace.netcdf("a.nc", time=time, v=("time station", [[1.0, 2], [3, 4]]))
    workspace.netcdf("b.nc", time=time, v=("time station", [[5.0], [6]]))
    samples = Samples(*finish(workspace), dim="station")
    assert_array_equal(samples.batch(range(len(samples)))["v"], [[1, 3], [2, 4], [5, 6]])


@pytest.mark.parametrize("dim", ["site", "file"])
def test_a_file_for_each_station(workspace, dim):
    for site, days in (("Bern", [0, 1]), ("Oslo", [1, 2])):
        axes = {"time": ("time", days, days_since()), "lat": ("lat", [47.0 + 13 * days[0]], {"units": "degrees_north"})}
        workspace.netcdf(f"{site}.nc", v=("time lat", np.add(days, 0.5)[:, None]), **axes)
    samples = Samples(*finish(workspace, labels="{site}.nc"), dim=dim)
    assert_array_equal(samples.batch([0, 1])["v"][..., 0], [[0.5, 1.5, np.nan], [np.nan, 1.5, 2.5]])
    assert (samples.coordinates(1)["site"], samples.coordinates(1)["lat"]) == ("Oslo", [60])


@pytest.mark.parametrize("form", ["scalar", "dimension", "label"])
def test_forecasts(workspace, form):
    for start in (0, 1, 2, 4):
        content = {"time": ("time", [start, start + 1], days_since())}
        values = np.array([10.0 * start, 10 * start + 1])
        if form == "dimension":
            content |= {"reftime": ("reftime", [start], days_since()), "v": ("reftime time", [values])}
        else:
            content |= {"v": ("time", values)} | ({"reftime": ("", start, days_since())} if form == "scalar" else {})
        workspace.netcdf(f"2001010{start + 1}.nc", **content)
    run = finish(workspace, **({"labels": "{reftime:%Y%m%d}.nc"} if form == "label" else {}))
    samples = Samples(*run, dim="reftime", window=2)
    assert_array_equal(samples.batch(range(len(samples)))["v"], [[[0, 1], [10, 11]], [[10, 11], [20, 21]]])
    assert_array_equal(samples.coordinates(1)["time"], dates([[1, 2], [2, 3]]))
    steps = Samples(*run, window=2)
    assert_array_equal(steps.batch(range(len(steps)))["v"], [[0, 1], [10, 11], [20, 21], [40, 41]])


def test_labels_give_series_of_their_own(workspace):
    write_days(workspace, "A_1.nc", [0, 1], 0)
    write_days(workspace, "A_2.nc", [2], 0)
    write_days(workspace, "B_1.nc", [1, 2], 1)
    run = finish(workspace, labels="{model}_*.nc")
    assert days_of(Samples(*run)) == [0, 1, 2, 1.01, 2.01]
    assert days_of(Samples(*run, window=2)) == [[0, 1], [1, 2], [1.01, 2.01]]
    assert Samples(*run).coordinates(3)["model"] == "B"


@pytest.mark.parametrize(
    ("files", "options", "select", "starts"),
    [
        ({"a": [0, 1], "b": [2, 3]}, {}, None, [0, 1, 2]),
        ({"a": [0, 1], "b": [3, 4]}, {}, None, [0, 3]),
        ({"a": [0, 1, 3, 5, 7]}, {}, None, [0]),
        ({"a": [0, 31, 59, 90, 151]}, {}, None, [0, 31, 59]),
        ({"a": [0, 1, 2, 3, 4]}, {}, {"time.day": [1, 2, 4, 5]}, [0, 3]),
        ({"a": [0], "b": [1], "c": [2], "d": [3], "e": [4], "f": [5]}, {}, {"time.day": [1, 3, 5, 6]}, [4]),
        ({"a": [0, 1], "b": [2, 3]}, {"labels": "{experiment}.nc"}, None, [0, 2]),
        ({"a": [0, 2, 4], "b": [1, 3]}, {"labels": "{model}.nc"}, None, [0, 2, 1]),
        ({"a": [0, 2, 4], "b": [1, 3]}, {}, None, [0, 1, 2, 3]),
        ({"a": [0, 1, 2], "b": [2, 3]}, {"overlap": "last"}, None, [0, 1, 2]),
        ({"a": [0, 1, 2], "b": [2, 3], "c": [4]}, {"overlap": "keep"}, None, [0, 1, 2, 3]),
    ],
)
def test_where_windows_lie(workspace, files, options, select, starts):
    for name, days in files.items():
        write_days(workspace, f"{name}.nc", days)
    windows = days_of(Samples(*finish(workspace, **options), window=2, select=select))
    assert [first for first, _ in windows] == starts
    assert all(first < second for first, second in windows)


@pytest.mark.parametrize("calendar", ["360_day", "noleap"])
def test_the_end_of_february_is_no_gap_in_any_calendar(workspace, calendar):
    write_days(workspace, "a.nc", range(55, 63), calendar=calendar)
    assert len(Samples(*finish(workspace), window=8)) == 1


def test_windows_keep_to_the_selection_along_other_dimensions(week):
    assert len(Samples(*week, dim="lon", select={"lon": [0, 180, 270]}, window=2)) == 1


def test_a_window_of_one_still_adds_its_axis(week):
    assert Samples(*week, window=1)[0]["tas"].shape == (1, 3, 4)


def test_a_static_variable_comes_with_every_step(workspace):
    write_days(workspace, "a.nc", [0, 1, 2])
    workspace.netcdf("mask.nc", lat=("lat", LAT[::-1], {"units": "degrees_north"}), land=("lat", [0.0, 0, 1]))
    run = finish(workspace)
    assert list(Samples(*run)[0]) == ["land", "tas"]
    assert_array_equal(Samples(*run, ["land", "tas"], window=2)[1]["land"], [[1, 0, 0]] * 2)
    assert "no variable" in refusal(Samples, *run, ["land"])


def test_only_steps_with_all_variables_give_samples(workspace):
    write_days(workspace, "a.nc", [0, 1, 2])
    write_days(workspace, "b.nc", [1, 2], 5, "pr")
    write_days(workspace, "c.nc", [9], 5, "snow")
    run = finish(workspace)
    with pytest.warns(UserWarning, match="Of 3 positions along 'time', 'pr' lacks 1"):
        samples = Samples(*run, ["tas", "pr"])
    assert (days_of(samples), samples[0]["pr"][2, 0]) == ([1, 2], 105)
    assert "None has all the variables" in refusal(Samples, *run)


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"dim": "tim"}, "Did you mean 'time'?"),
        ({"dim": "time.month"}, "no single dimension"),
        ({"window": 0}, "window: expected a whole number"),
        ({"window": 2.5}, "window: expected a whole number"),
        ({"window": 8}, "nowhere are there 8 consecutive"),
        ({"variables": []}, "variables: this is empty"),
        ({"normalize": "nothing"}, "unknown table"),
    ],
)
def test_mistakes_are_explained(week, options, words):
    assert words in refusal(Samples, *week, **options)


def test_a_pickle_holds_no_data_and_reads_for_itself(week):
    samples = Samples(*week, window=2)
    before = len(pickle.dumps(samples))
    expected = days_of(samples)
    assert len(pickle.dumps(samples)) == before
    assert days_of(pickle.loads(pickle.dumps(samples))) == expected


@pytest.mark.parametrize("convert", [True, False])
def test_open_files_are_bounded_with_several_threads(workspace, convert):
    count = MOST_OPEN + 20
    for day in range(count):
        write_days(workspace, f"{day}.nc", [day])
    samples, process = Samples(*finish(workspace, convert=convert), cache_mb=0), psutil.Process()
    before, order = process.num_fds(), np.random.default_rng(0).permutation(3 * count) % count
    with ThreadPoolExecutor(4) as pool:
        assert_array_equal([sample["tas"] for sample in pool.map(samples.__getitem__, order)], fields(order))
    assert process.num_fds() - before <= 2 * MOST_OPEN
    samples.close()
    assert process.num_fds() <= before


def test_cached_chunks_are_bounded(workspace):
    workspace.zarr(
        "a.zarr", {"time": 2}, time=("time", range(200), days_since()), v=("time x", np.ones((200, 10_000), "f4"))
    )
    samples = Samples(*finish(workspace), cache_mb=1)
    tracemalloc.start()
    try:
        assert sum(sample["v"].sum() for sample in samples) == 2e6
        assert 0.5e6 < tracemalloc.get_traced_memory()[1] < 1.5e6
    finally:
        tracemalloc.stop()


def test_samples_need_neither_torch_nor_dask(week):
    code = f"""
import sys
sys.modules.update(torch=None, dask=None, xarray=None)
import cubetally
samples = cubetally.Samples({str(week[0])!r}, "d")
print(samples[1]["tas"][2, 0])
samples.loader()
"""
    finished = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert finished.stdout == "100.0\n"
    assert finished.stderr.endswith("Samples.loader needs PyTorch: pip install torch\n")

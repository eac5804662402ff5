"""Steps, patches, channels and times, against indexing in NumPy."""

import pickle
from datetime import timedelta
from unittest import mock

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import cubetally
from cubetally import Samples
from cubetally.io.zarr.zarr_arrays import DirectArray
from support.runs import dates, fields, refusal, write_days
from support.workspace import LATITUDE, LONGITUDE, days_since

RANDOM = np.random.default_rng(0)
T, P, LAND = (RANDOM.normal(size=shape).astype("f4") for shape in ((12, 2, 5, 8), (12, 5, 8), (5, 8)))
GRID = {"lat": ("lat", np.arange(5.0), LATITUDE), "lon": ("lon", np.arange(8) * 45.0, LONGITUDE)}


@pytest.fixture
def store(workspace):
    workspace.zarr(
        "a.zarr",
        {"time": 2, "level": 1, "lat": 2, "lon": 4},
        time=("time", np.arange(12) * 6, {"units": "hours since 1970-01-02"}),
        level=("level", [500, 850]),
        t=("time level lat lon", T),
        p=("time lat lon", P),
        land=("lat lon", LAND),
        **GRID,
    )
    return workspace.folder / "data/a.zarr"


def everything(samples):
    return pickle.loads(pickle.dumps(samples)).batch(range(len(samples)))


def days_at(workspace, offsets, **options):
    samples = Samples.from_files(workspace.folder / "data", ["tas"], steps={"x": offsets}, **options)
    return (everything(samples)["x"]["tas"][..., 2, 0] // 100).tolist()


@pytest.mark.parametrize("steps", [(["-6h", "0h"], "24h"), ([-1, 0], [4]), ([timedelta(hours=-6), 0], ["1d"])])
def test_groups_of_steps_and_static_fields(store, steps):
    samples = Samples.from_files(store, steps=dict(zip("xy", steps, strict=True)), with_time=True)
    batch = everything(samples)
    assert_array_equal(batch["x"]["t"], np.stack([T[:7], T[1:8]], 1), strict=True)
    assert_array_equal(batch["y"]["p"], P[5:, None], strict=True)
    assert_array_equal(samples[3]["static"]["land"], LAND, strict=True)
    assert_array_equal(batch["time"], 86400 + 21600 * np.arange(1, 8), strict=True)
    assert samples.shapes["y"] == {"p": (1, 5, 8), "t": (1, 2, 5, 8)}
    assert samples.coordinates(0)["time"] == np.datetime64("1970-01-02T06")


@pytest.mark.parametrize("offsets", [[0, 2], ["0h", "2d"]])
def test_only_the_named_steps_must_exist_and_be_selected(workspace, offsets):
    write_days(workspace, "a.nc", [0, 1, 2])
    write_days(workspace, "b.nc", [4, 5, 6, 7])
    assert days_at(workspace, offsets) == [[0, 2], [2, 4], [4, 6], [5, 7]]
    assert days_at(workspace, offsets, select={"time.day": [1, 3, 5, 6]}) == [[0, 2], [2, 4]]
    assert days_at(workspace, offsets, labels="{run}.nc") == [[0, 2], [4, 6], [5, 7]]


def test_months_and_irregular_times(workspace):
    write_days(workspace, "a.nc", [15.5, 45, 74.5, 135.5])
    assert days_at(workspace, [0, "1mo"]) == [[15, 45], [45, 74]]
    assert "whole number of the series' steps" in refusal(days_at, workspace, ["30d"])
    write_days(workspace, "a.nc", [0, 1.25, 3, 4.25, 6.125, 7.25])
    assert days_at(workspace, [0, "3d"]) == [[0, 3], [1, 4], [4, 7]]


def test_times_count_in_their_own_calendar(workspace):
    write_days(workspace, "a.nc", [59, 60], calendar="360_day")
    samples = Samples.from_files(workspace.folder / "data", steps={"x": ["1d"]}, with_time=True)
    assert [sample["time"] for sample in samples] == [(31 * 360 + 59) * 86400]


@pytest.mark.parametrize("cache_mb", [0, 1])
@pytest.mark.parametrize(
    ("stride", "rows", "columns"),
    [(None, [0, 2, 3], [0, 3, 5]), ({"lat": 1}, [0, 1, 2, 3], [0, 3, 5]), (4, [0, 3], [0, 4, 5])],
)
def test_patches(store, cache_mb, stride, rows, columns):
    samples = Samples.from_files(store, ["p"], patch={"lon": 3, "lat": 2}, stride=stride, cache_mb=cache_mb)
    expected = [field[y : y + 2, x : x + 3] for field in P for y in rows for x in columns]
    assert_array_equal([sample["p"] for sample in samples], expected)
    assert_array_equal(everything(samples)["p"], expected)
    assert samples.coordinates(-1)["lon"].tolist() == [225, 270, 315]


def test_channels_follow_the_offsets_the_variables_and_the_selection(store):
    options = {"select": {"level": [850, 500]}, "steps": {"x": [1, "-6h"]}, "patch": {"lon": 4}, "stack": True}
    samples = Samples.from_files(store, ["t", "land", "p"], **options)
    names = [f"{name}@{offset}" for offset in ("+1", "-6h") for name in ("t(level=850)", "t(level=500)", "p")]
    assert samples.channels == {"x": names, "static": ["land"]}
    assert_array_equal(samples[1]["x"], np.array([T[2, 1], T[2, 0], P[2], T[0, 1], T[0, 0], P[0]])[..., 4:])
    assert_array_equal(samples[1]["static"], LAND[None, :, 4:])
    assert_array_equal(Samples.from_files(store, ["p"], window=2, stack=True)[1]["inputs"], P[1:3])


def test_a_static_field_that_each_file_repeats_comes_once(workspace):
    for day in (0, 2):
        write_days(workspace, f"{day}.nc", [day, day + 1], height=("lat", [3.0, 2, 1]))
    samples = Samples.from_files(workspace.folder / "data", steps={"x": [0, 1]}, stack=True)
    assert samples.channels == {"x": ["tas@0", "tas@+1"], "static": ["height"]}
    assert_array_equal(samples[1]["static"], [[[3] * 4, [2] * 4, [1] * 4]])


def test_a_sample_reads_only_its_own_chunks(store):
    samples = Samples.from_files(store, ["t"], select={"level": 850}, steps={"x": [0, 8]}, patch={"lat": 2, "lon": 4})
    with mock.patch.object(DirectArray, "_fetch", autospec=True, side_effect=DirectArray._fetch) as fetch:
        samples[3]
    assert [call.args[1] for call in fetch.call_args_list if call.args[0].path == "t"] == [(0, 1, 1, 1), (4, 1, 1, 1)]


def test_what_is_missing_is_filled_after_normalising(workspace):
    workspace.netcdf("a.nc", time=("time", [0, 1], days_since()), v=("time", [np.nan, 7]))
    for statistics in ({"v": {"mean": 3, "std": 2}}, {"v": (3, 2)}, {"variable": ["v"], "mean": [3], "std": [2]}):
        samples = Samples.from_files(workspace.folder / "data", normalize=statistics, fill=-1)
        assert everything(samples)["v"].tolist() == [-1, 2]


@pytest.mark.parametrize(("by", "axes"), [(["level"], (0, 2, 3)), (["lat", "lon"], (0, 1)), (["time.day"], None)])
def test_a_dataframe_normalises_patches(store, by, axes):
    frame = cubetally.table(store, variables=["t", "p"], by=by, statistics=["count", "mean", "std"])
    values, axes = (T, axes) if axes else (T.reshape(3, -1), 1)
    expected = ((values - values.mean(axes, keepdims=True)) / values.std(axes, keepdims=True)).reshape(T.shape)
    samples = Samples.from_files(store, ["t", "p"], normalize=frame, patch={"lon": 4})
    assert_allclose(everything(samples)["t"][1::2], expected[..., 4:], atol=1e-5)


def test_tendencies_as_targets_with_their_own_statistics(store):
    define = {"dp": "diff(p)"}
    frame = cubetally.table(store, define=define, variables=["dp"], statistics=["mean", "std"])
    samples = Samples.from_files(store, ["dp"], define=define, normalize=frame, steps={"y": [1]})
    change = np.diff(P, axis=0)
    assert_allclose(everything(samples)["y"]["dp"][:, 0], (change - change.mean()) / change.std(), atol=1e-5)


@pytest.mark.parametrize("form", ["scalar", "dimension"])
def test_forecasts_keep_their_valid_times(workspace, form):
    dims = "time step" if form == "dimension" else "step"
    for start in (0, 1, 2):
        shaped = np.atleast_2d if form == "dimension" else np.asarray
        workspace.netcdf(
            f"{start}.nc",
            time=("time", [start], days_since()) if form == "dimension" else ("", start, days_since()),
            step=("step", [0, 24], {"units": "hours"}),
            valid_time=(dims, shaped([start, start + 1]), days_since()),
            v=(dims, shaped([10.0 * start, 10 * start + 1]), {"coordinates": "time valid_time"}),
        )
    files, options = workspace.folder / "data", {"time": "valid_time"}
    forecasts = Samples.from_files(files, dim="reference_time", with_time=True, **options)
    assert_array_equal(forecasts.coordinates(1)["valid_time"], dates([1, 2]))
    assert (forecasts[1]["v"].tolist(), forecasts[1]["time"]) == ([10, 11], dates(1).astype("M8[s]").astype(int))
    assert_array_equal(cubetally.open_files(files, **options).valid_time, dates([[0, 1], [1, 2], [2, 3]]))
    samples = Samples.from_files(files, **options)
    if form == "dimension":
        assert_array_equal(samples.coordinates(2)["valid_time"], dates([2, 3]))
    else:
        assert samples[3]["v"] == 11
        assert (samples.coordinates(3)["reference_time"], samples.coordinates(3)["time"]) == (dates(1), dates(2))


def test_default_variables_that_do_not_fit_are_named(workspace):
    write_days(workspace, "a.nc", [0, 1], height=("lat", [3.0, 2, 1]))
    with pytest.warns(UserWarning, match="leave out height"):
        samples = Samples.from_files(workspace.folder / "data", normalize={"tas": (0, 1)})
    assert_array_equal(samples[1]["tas"], fields([1])[0])


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"steps": ["6h"]}, "expected offsets for each group"),
        ({"steps": {"static": [0]}}, "cannot be called 'static'"),
        ({"steps": {"x": []}}, "steps.x: this is empty"),
        ({"steps": {"x": [1.5]}}, "not 1.5"),
        ({"steps": {"x": ["soon"]}}, "steps.x: 'soon' is not a duration"),
        ({"steps": {"x": ["4h"]}}, "not a whole number of the series' steps"),
        ({"steps": {"x": [0, "9d"]}}, "no position along 'time' has a step at each of 0, +9d"),
        ({"steps": {"x": ["6h"]}, "dim": "lat"}, "needs one time for each position along 'lat'"),
        ({"steps": {"x": [0]}, "window": 2}, "not both"),
        ({"patch": {"time": 2}}, "patch: unknown dimension"),
        ({"patch": {"lat": 6}}, "more than the 5 selected"),
        ({"patch": 2}, "a length for each dimension"),
        ({"stride": 2}, "give `patch` too"),
        ({"fill": "zero"}, "fill: expected a number"),
        ({"normalize": "statistics"}, "only a run has tables by name"),
        ({"normalize": [1, 2]}, "normalize: expected a DataFrame"),
        ({"normalize": pd.DataFrame({"variable": "t", "zone": [1, 2], "mean": 0, "std": 1})}, "is called zone"),
    ],
)
def test_mistakes_are_explained(store, options, words):
    assert words in refusal(Samples.from_files, store, ["t"], **options)

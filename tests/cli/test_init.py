"""The starter config runs as it is, with the keys that its files need."""

import re
from unittest.mock import patch

import netCDF4
import numpy as np
import pytest
import yaml

from cubetally.cli.starter.config import starter_config
from cubetally.config.document import read_config
from cubetally.errors import UserError
from support.workspace import LATITUDE, LONGITUDE, days_since


@pytest.fixture
def start(workspace, cubetally):
    """Runs what `init` prints, and returns it."""

    def run(*patterns):
        said = cubetally("init", *(patterns or ["data"]))
        assert said.status == 0, said.err
        workspace.console, workspace.text = said.err, said.out
        (workspace.folder / "my.yaml").write_text(said.out)
        config = read_config(workspace.folder / "my.yaml")
        assert yaml.safe_load(said.out) == config
        workspace.tally(config)
        return config

    return run


def grid(workspace, name, days, value=1.0, variable="tas", units="K"):
    """The southern row holds `value`, and the northern one, of half the area, 3 more."""
    values = np.broadcast_to(np.array([[value], [value + 3.0]]), (len(days), 2, 2))
    workspace.netcdf(
        name,
        time=("time", np.array(days, float), days_since()),
        lat=("lat", [0.0, 60.0], LATITUDE),
        lon=("lon", [10.0, 20.0], LONGITUDE),
        **{variable: ("time lat lon", values, {"units": units, "long_name": "warmth"})},
    )


def only_dataset(config):
    (dataset,) = config["datasets"].values()
    return dataset


def test_a_file_that_adds_a_dimension_stays_in_its_dataset(workspace, start):
    time, recent = ("time", [0.0, 1], days_since()), [[[5.0, 5, 5], [np.nan] * 3], [[np.nan] * 3, [7, 7, 7]]]
    workspace.netcdf("era5_old.nc", time=time, t=("time x", np.ones((2, 3))))
    workspace.netcdf("era5_new.nc", time=("time", [2.0, 3], time[2]), t=("time expver x", recent))
    assert only_dataset(start()) == {"files": "data"}
    assert workspace.table("summary")["mean"].tolist() == [3.5]


def test_doubts_are_noted_and_a_config_that_will_stop_says_so(workspace, cubetally):
    workspace.netcdf("a.nc", v=("x", [1.0, 2, -9999]))
    said = cubetally("init", "data")
    assert "holds -9999" in said.err
    assert "runs as it is" in said.out
    for name in "bc":
        workspace.netcdf(f"other/{name}.nc", v=("x", [1.0], {"units": "m"}), w=("x", [1.0]))
    with patch("cubetally.cli.starter.dataset.plan_table", side_effect=UserError("a reason")):
        text = starter_config([str(workspace.folder / "data/other")], print)
    assert "runs as it is" not in text
    assert "A run will stop until this is mended: a reason" in text


def test_a_grid_gets_a_summary_a_weighted_series_and_a_map(workspace, start):
    grid(workspace, "a1.nc", [0, 1], 1)
    grid(workspace, "a2.nc", [2], 11)
    config = start("data/*.nc")
    assert only_dataset(config) == {"files": "data/*.nc"}
    assert list(config["tables"]) == ["summary", "series", "map"]
    assert workspace.table("series")["date"].tolist() == ["2001-01-01", "2001-01-02", "2001-01-03"]
    np.testing.assert_allclose(workspace.table("series")["tas"], [2, 2, 12])
    np.testing.assert_allclose(workspace.table("map")["tas"], np.array([13, 13, 22, 22]) / 3)
    assert re.search(r"# +time +\[time\] +2001-01-01 to 2001-01-03", workspace.text)
    assert re.search(r"# +tas +\[time, lat, lon\] +K +warmth", workspace.text)


def test_the_commented_table_runs_too(workspace, start):
    grid(workspace, "a.nc", [0], 1)
    start()
    before, example = workspace.text.split("  # mine:")
    workspace.tally(f"{before}  mine:{example.replace('  # ', '  ')}")
    assert workspace.table("mine")["spread"].tolist() == [3]


@pytest.mark.parametrize(
    ("days", "keys"),
    [
        (np.arange(2000) / 24, ["time.date"]),
        (np.arange(3000) / 1440, ["time.date", "time.hour"]),
        (np.arange(2000), ["time.year", "time.month"]),
        (np.arange(5) * 365 + 180, ["time.year"]),
        (np.arange(5) / 8, ["time"]),
    ],
)
def test_the_series_has_a_readable_step(workspace, start, days, keys):
    workspace.netcdf("a.nc", time=("time", days.astype(float), days_since()), x=("time", np.arange(len(days))))
    assert start()["tables"]["series"]["by"] == keys


def test_files_that_overlap_count_once_and_the_user_is_told(workspace, start):
    grid(workspace, "part1.nc", [0, 1, 2, 3], 1)
    grid(workspace, "part2.nc", [3, 4, 5, 6], 1)
    assert only_dataset(start()) == {"files": "data", "overlap": "first"}
    assert workspace.table("summary")["count"].tolist() == [7 * 4]
    assert "data/part1.nc and data/part2.nc both hold 2001-01-04" in workspace.console


@pytest.mark.parametrize(
    ("template", "words", "label"),
    [
        ("tas_day_{}_historical_r1i1p1f1_{}.nc", ["CESM2", "MPI-ESM"], "model"),
        ("tas_{}_{}.nc", ["r1i1p1", "r2i1p1"], "member"),
        ("run.{}.{}.nc", ["01", "02"], "label"),
        ("out-{}-{}.nc", ["wet", "dry"], "label"),
        ("{}/tas_{}.nc", ["control", "warm"], "label"),
    ],
)
def test_runs_of_the_same_time_are_told_apart_by_labels(workspace, start, template, words, label):
    for value, word in enumerate(words):
        grid(workspace, template.format(word, 2001), [0, 1], value)
        grid(workspace, template.format(word, 2002), [365, 366], value)
    assert "overlap" not in only_dataset(start())
    found = workspace.table("summary")
    assert dict(zip(found[label], found["min"], strict=True)) == {words[0]: 0, words[1]: 1}


def test_a_file_for_each_variable_is_one_dataset_without_labels(workspace, start):
    grid(workspace, "warmth_2001.nc", [0, 1], 1)
    grid(workspace, "rain_2001.nc", [0, 1], 5, "pr")
    assert only_dataset(start()) == {"files": "data"}
    np.testing.assert_allclose(workspace.table("series")[["tas", "pr"]], [[2, 6], [2, 6]])


@pytest.mark.parametrize(
    "names",
    [("sst_20010131.nc", "sst_20010201.nc"), ("A2001031.L3.nc", "A2001032.L3.nc"), ("2001-01-31.nc", "2001-02-01.nc")],
)
def test_dates_that_are_only_in_names_become_the_time(workspace, start, names):
    for value, name in enumerate(names):
        workspace.netcdf(name, sst=("cell", [value, value + 2.0]))
    assert only_dataset(start())["time"] == "date"
    assert workspace.table("series").to_dict("list") == {"date": ["2001-01-31", "2001-02-01"], "sst": [1, 2]}


def test_occupancy_stores_get_their_group_and_a_sky_table(workspace, start):
    for start_time in (1735732800, 1738411200):
        dims = "time azimuth elevation"
        path = workspace.zarr(
            f"{start_time}.zarr/arr",
            time=("time", [0, 1]),
            master=(dims, np.arange(8, dtype="u2").reshape(2, 2, 2)),
            counter=(dims, np.full((2, 2, 2), 10, "u2")),
        )
        (path.parent / ".zgroup").write_text('{"zarr_format": 2}')
    assert only_dataset(start()) == {"files": "data", "group": "arr", "labels": "{start:unix}*.zarr"}
    np.testing.assert_allclose(workspace.table("sky")["probability"], [0.2, 0.3, 0.4, 0.5])
    np.testing.assert_allclose(workspace.table("series")["probability"], [0.35, 0.35])


def test_of_groups_with_times_of_their_own_the_fullest_is_taken(workspace, start):
    with netCDF4.Dataset(workspace.netcdf("a.nc"), "a") as file:
        for name, variables in (("fast", ["a"]), ("slow", ["b", "c"])):
            group = file.createGroup(name)
            group.createDimension("time", 2)
            for variable in ("time", *variables):
                group.createVariable(variable, "f8", ["time"])[:] = [0, 1]
            group["time"].units = "days since 2001-01-01"
    assert only_dataset(start())["group"] == "slow"
    assert "Other groups need a dataset each: fast" in workspace.text


def test_a_time_in_doubt_is_chosen(workspace, start):
    times = {"issued": ("row", [0.0, 0], days_since()), "valid": ("row", [1.0, 2], days_since())}
    workspace.netcdf("a.nc", x=("row", [5.0, 6]), **times)
    assert only_dataset(start())["time"] == "valid"
    assert workspace.table("series")["date"].tolist() == ["2001-01-02", "2001-01-03"]


def test_units_that_differ_are_converted(workspace, start):
    for day, units in enumerate(["K", "K", "degC"]):
        grid(workspace, f"{day}.nc", [day], 1, units=units)
    assert only_dataset(start())["units"] == {"tas": "K"}
    np.testing.assert_allclose(workspace.table("series")["tas"], [2, 2, 275.15])


def test_units_that_cannot_be_converted_are_never_pooled(workspace, start):
    for day, units in enumerate(["K", "mm"]):
        grid(workspace, f"{day}.nc", [day], 1, units=units)
    assert start()["tables"] == {"summary": {"from": "data", "by": ["file"]}}


def test_a_valid_range_that_takes_every_value_is_ignored(workspace, start):
    workspace.netcdf("a.nc", x=("cell", [270.0, 280], {"valid_range": [-50.0, 50]}))
    assert only_dataset(start())["valid_range"] == "ignore"
    assert workspace.table("summary")["mean"].tolist() == [275]
    assert "valid_range: ignore" in workspace.console


def test_a_valid_range_that_another_variable_needs_is_kept(workspace, start):
    limits = {"valid_range": [-50.0, 50]}
    workspace.netcdf("a.nc", x=("cell", [270.0, 280], limits), y=("cell", [1.0, 999], limits))
    assert "valid_range" not in only_dataset(start())
    assert "# valid_range: ignore" in workspace.text


def test_bad_files_are_skipped_and_named(workspace, start):
    grid(workspace, "a1.nc", [0])
    (workspace.folder / "data/a2.nc").write_text("<html>Not found</html>")
    assert only_dataset(start())["on_bad_file"] == "skip"
    assert "data/a2.nc" in workspace.console
    assert workspace.files()["status"].tolist() == ["ok", "skipped"]


def test_unrelated_files_become_datasets_of_their_own(workspace, start):
    grid(workspace, "model_1.nc", [0])
    grid(workspace, "model_2.nc", [1])
    workspace.netcdf("buoy.nc", depth=("depth", [1.0, 2]), salt=("depth", [30.0, 35]))
    assert start()["datasets"] == {"buoy": {"files": "data/buoy.nc"}, "model": {"files": "data/model_*.nc"}}
    assert workspace.table("buoy_by_depth")["salt"].tolist() == [30, 35]


def test_a_glob_that_the_shell_expanded_is_put_together_again(workspace, start):
    for day in range(3):
        grid(workspace, f"a{day}.nc", [day])
    assert only_dataset(start("data/a0.nc", "data/a1.nc", "data/a2.nc"))["files"] == "data/*.nc"
    assert only_dataset(start("data/a0.nc", "data/a2.nc"))["files"] == ["data/a0.nc", "data/a2.nc"]


def test_of_very_many_files_a_sample_is_read(workspace, start, monkeypatch):
    monkeypatch.setattr("cubetally.cli.starter.headers.MOST_HEADERS", 4)
    monkeypatch.setattr("cubetally.cli.starter.headers.NEIGHBOURS", 2)
    for day in range(12):
        grid(workspace, f"a{day:02}.nc", [day])
    start()
    assert "12 files. What follows is from 5 of them" in workspace.text
    assert len(workspace.table("series")) == 12


def test_odd_names_stay_text(workspace, start):
    odd = {"NO": [1.0, 2], "T (°C), #1": [3.0, 4]}
    path = workspace.netcdf("a: [1] {b} #é.nc")
    with netCDF4.Dataset(path, "a") as file:
        file.createDimension("on", 2)
        for name, values in odd.items():
            variable = file.createVariable(name, "f8", ["on"])
            variable[:] = values
            variable.long_name = "a\noutput: elsewhere"
    assert set(start("data/a: [1] {b} #é.nc")) == {"datasets", "tables"}
    assert workspace.table("by_on").to_dict("list") == {"on": [0, 1], "NO": [1, 2], "T (°C), #1": [3, 4]}


def test_files_in_a_folder_named_results_get_another_output(workspace, start):
    grid(workspace, "a.nc", [0])
    (workspace.folder / "data").rename(workspace.results)
    assert start("results/*.nc")["output"] == "tallies"
    assert [path.name for path in workspace.results.iterdir()] == ["a.nc"]


@pytest.mark.parametrize(
    ("pattern", "cause"),
    [("data/*.cdf", "no file matches 'data/*.cdf'"), ("data/empty.nc", "empty"), ("data/a.nc", "no numeric data")],
)
def test_nothing_to_tally_prints_no_config(workspace, cubetally, pattern, cause):
    workspace.netcdf("a.nc", x=("x", [1.0])).with_name("empty.nc").touch()
    said = cubetally("init", pattern)
    assert (said.status, said.out) == (1, "")
    assert cause in said.err


def test_a_map_of_files_with_one_step_each_says_that_it_pools_them(workspace, start):
    for day in range(3):
        grid(workspace, f"{day}.nc", [day], value=day)
    start()
    assert "drawn as a map. It pools along time." in workspace.text
    assert list(workspace.table("map").tas) == [1, 1, 4, 4]

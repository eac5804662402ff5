import itertools
import shutil

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from support.pooling import lats, lons, times
from support.workspace import LATITUDE, LONGITUDE, days_since

TOTAL = {"columns": {"n": "count(v)", "s": "sum(v)"}}


@pytest.fixture
def restarted(archive):
    """2 January is in both files."""
    archive.write("a.nc", time=times(0, 1), v=("time", [1.0, 2]))
    archive.write("b.nc", time=times(0, 1, origin="2001-01-02"), v=("time", [20.0, 300]))
    return archive


def test_a_shared_time_stops_the_run_and_names_both_files(restarted):
    message = restarted.refusal(TOTAL)
    assert "data/a.nc and data/b.nc both hold 2001-01-02T00:00:00" in message
    assert "datasets.d.overlap" in message
    assert "different models or members" in message


@pytest.mark.parametrize(("policy", "count", "total"), [("first", 3, 303), ("last", 3, 321), ("keep", 4, 323)])
def test_policies(restarted, policy, count, total):
    assert restarted.ask(TOTAL, overlap=policy) == {"n": [count], "s": [total]}


@pytest.mark.parametrize(
    ("table", "groupings", "totals"),
    [
        ({"select": {"time": ["2001-01-01", "2001-01-03"]}}, None, [301]),
        ({"select": {"file": "data/b.nc"}}, None, [320]),
        ({"where": "time.day != 2 and v > 0"}, None, [301]),
        ({"by": ["file"]}, None, [3, 320]),
        ({"by": ["g"]}, {"g": {"subsets": {"x": {"time.day": 1}, "y": {"time.day": 3}}}}, [1, 300]),
        ({"by": ["g"]}, {"g": {"of": "time.day", "edges": [3, 9]}}, [300]),
    ],
)
def test_an_overlap_that_no_row_counts_twice_is_none(restarted, table, groupings, totals):
    assert restarted.ask({**table, **TOTAL}, groupings=groupings)["s"] == totals


def test_labels_tell_members_apart(restarted):
    assert restarted.ask(TOTAL, labels="{member}.nc")["s"] == [323]


def test_a_copy_is_left_out_and_noted(archive):
    for name in ("a.nc", "b.nc", "c.nc"):
        archive.write(name, time=times(0), v=("time", [float(ord(name[0]))]))
    assert archive.ask(TOTAL, overlap="last")["s"] == [ord("c")]
    assert archive.notes == dict.fromkeys(("a.nc", "b.nc"), "data/c.nc holds the same cells")


def scalar(value, **attrs):
    return "", value, attrs


def on(dims, *coordinates):
    return dims, np.ones((2,) * len(dims.split())), {"coordinates": " ".join(coordinates)}


GRID = np.array([[0.0, 1], [2, 3]])
RIGHT_ARCHIVES = {
    "tiles": lambda k: {"lat": lats(2 * k, 2 * k + 1), "v": on("time lat")},
    "interleaved levels": lambda k: {"level": ("level", [k, k + 2]), "v": on("time level")},
    "a level in each file": lambda k: {"level": scalar(500 + k), "v": on("time", "level")},
    "members": lambda k: {"member": scalar(k, standard_name="realization"), "v": on("time")},
    "forecasts": lambda k: {"start": scalar(k, **days_since()), "v": on("time", "start")},
    "forecasts with an undeclared start": lambda k: {"reftime": scalar(k, **days_since()), "v": on("time")},
    "forecasts by lead": lambda k: {"lead": ("time", [k, k + 1]), "v": on("time", "lead")},
    "two satellites": lambda k: {"lat": ("time", [k, 1 - k], LATITUDE), "v": on("time", "lat")},
    "named stations": lambda k: {"code": ("site", [f"a{k}", f"b{k}"]), "v": on("time site", "code")},
    "stations at crossed places": lambda k: {
        "lat": lats(0, 1, dim="site"),
        "lon": lons(k, 1 - k, dim="site"),
        "v": on("time site", "lat", "lon"),
    },
    "curvilinear tiles": lambda k: {
        "lat": ("y x", GRID + k / 2, LATITUDE),
        "lon": ("y x", GRID.T, LONGITUDE),
        "v": on("time y x", "lat", "lon"),
    },
}


@pytest.mark.parametrize("variables", RIGHT_ARCHIVES.values(), ids=RIGHT_ARCHIVES)
def test_files_that_rightly_share_times(archive, variables):
    for k in range(2):
        archive.write(f"{k}.nc", time=times(0, 1), **variables(k))
    assert archive.ask(TOTAL)["n"] == [2 * variables(0)["v"][1].size]
    archive.write("copy.nc", time=times(0, 1), **variables(1))
    assert "data/1.nc and data/copy.nc" in archive.refusal(TOTAL)


def test_files_without_time_and_static_variables_are_pooled(archive):
    for k in range(2):
        archive.write(f"{k}.nc", lat=lats(0, 1), v=on("lat"))
        archive.write(f"timed{k}.nc", time=times(k), lat=lats(0, 1), w=("time", [1.0]), v=on("lat"))
    assert archive.ask(TOTAL)["n"] == [8]
    assert "count(v) reads no variable of the files that has a time" in archive.warnings
    archive.ask({"columns": {"m": "mean(v)", "s": "sum(w)"}})
    assert not archive.warnings


@pytest.mark.parametrize("time", [scalar(3, **days_since()), times(3)], ids=["scalar", "stray dimension"])
def test_one_time_for_the_whole_file(archive, time):
    for name in ("a.nc", "b.nc"):
        archive.write(name, time=time, v=("x", [1.0, 2]))
    assert "2001-01-04" in archive.refusal(TOTAL)
    assert archive.ask(TOTAL, overlap="first")["n"] == [2]


def test_two_versions_of_a_date_that_is_only_in_the_name(archive):
    for name in ("20010101_v1.nc", "20010101_v2.nc", "20010102_v1.nc"):
        archive.write(name, v=("x", [float(name[-4])]))
    options = {"labels": "{day:%Y%m%d}_*.nc", "time": "day"}
    assert "20010101_v2.nc" in archive.refusal(TOTAL, **options)
    assert archive.ask(TOTAL, overlap="last", **options)["s"] == [3]


def test_names_precision_direction_calendar_and_longitude_convention_hide_nothing(archive):
    archive.write(
        "a.nc", time=times(0), lat=lats(0.1, 0.2, dtype="f4"), lon=lons(350.1), v=("time lat lon", [[[1.0], [2]]])
    )
    archive.write(
        "b.nc",
        valid_time=times(0, dim="valid_time", calendar="noleap"),
        latitude=lats(0.3, 0.2, dim="latitude"),
        longitude=lons(-9.9, dim="longitude"),
        v=("longitude latitude valid_time", [[[40.0], [500]]]),
    )
    assert archive.ask(TOTAL, overlap="first") == {"n": [3], "s": [43]}


def test_a_single_level_that_another_file_has_among_several(archive):
    archive.write("a.nc", time=times(0), level=("level", [500, 850]), v=("time level", [[1.0, 2]]))
    archive.write("b.nc", time=times(0), level=scalar(850), v=("time", [30.0], {"coordinates": "level"}))
    assert archive.ask(TOTAL, overlap="last")["s"] == [31]
    assert archive.ask(TOTAL, overlap="first")["s"] == [3]


def test_long_granules_that_share_some_scan_lines(archive):
    """Their coordinates are too large to be among the facts, and each numbers its lines from 0."""
    for name, start in (("a.nc", 0), ("b.nc", 990)):
        lines = np.arange(start, start + 1000)
        archive.write(
            name,
            line=("line", np.arange(1000)),
            time=times(*lines, dim="line"),
            lat=("line pixel", lines[:, None] / 100 + [0, 0.001], LATITUDE),
            v=("line pixel", np.ones((1000, 2)), {"coordinates": "time lat"}),
        )
    assert archive.ask(TOTAL, overlap="first")["n"] == [2 * 1990]


def test_a_grid_that_is_repeated_at_each_step(archive):
    grid = np.arange(400.0).reshape(20, 20) / 10
    for name, days in (("a.nc", [0, 1, 2]), ("b.nc", [2, 3])):
        shape = (len(days), 20, 20)
        latitudes = ("time y x", np.broadcast_to(grid, shape), LATITUDE)
        archive.write(name, time=times(*days), lat=latitudes, v=("time y x", np.ones(shape), {"coordinates": "lat"}))
    assert archive.ask(TOTAL, overlap="last")["n"] == [4 * 400]


def test_only_the_variable_that_is_repeated_loses_cells(archive):
    archive.write("a.nc", time=times(0), v=("time", [1.0]))
    archive.write("b.nc", time=times(0, 1), v=("time", [10.0, 20]), w=("time", [300.0, 400]))
    assert archive.ask({"statistics": ["sum"]}, overlap="first") == {"variable": ["v", "w"], "sum": [21, 700]}
    columns = {"v": "sum(v)", "w": "sum(w)", "both": "sum(v * w)", "last": "max(time.day)"}
    assert archive.ask({"columns": columns}, overlap="first") == {"v": [21], "w": [700], "both": [11000], "last": [2]}


def test_missing_times_are_not_the_same_time(archive):
    for k in range(2):
        archive.write(f"{k}.nc", time=("obs", [k, -1.0, k + 2], days_since(_FillValue=-1.0)), v=("obs", [1.0, 1, 1]))
    assert archive.ask(TOTAL)["n"] == [6]


AXIS = st.lists(st.integers(0, 3), min_size=1, max_size=4, unique=True)


@settings(max_examples=30)
@given(st.lists(st.tuples(AXIS, AXIS, AXIS), min_size=2, max_size=5), st.sampled_from(["first", "last"]))
def test_any_blocks_count_each_cell_once(archive, blocks, policy):
    shutil.rmtree(archive.folder / "data", ignore_errors=True)
    owners = {}
    for k, (days, north, east) in enumerate(blocks):
        values = np.full((len(days), len(north), len(east)), 100.0**k)
        archive.write(f"{k}.nc", time=times(*days), lat=lats(*north), lon=lons(*east), v=("time lat lon", values))
        for cell in itertools.product(days, north, east):
            owners.setdefault(cell, []).append(100.0**k)
    chosen = [found[0 if policy == "first" else -1] for found in owners.values()]
    assert archive.ask(TOTAL, overlap=policy) == {"n": [len(chosen)], "s": [sum(chosen)]}
    if any(len(found) > 1 for found in owners.values()):
        assert "overlap" in archive.refusal(TOTAL)
    else:
        assert archive.ask(TOTAL)["s"] == [sum(chosen)]

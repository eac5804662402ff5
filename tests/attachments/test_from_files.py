import numpy as np
import pytest

from cubetally.dataset import reindexing
from support.pooling import lats, lons, times
from support.workspace import LATITUDE, LONGITUDE

MASK = {"w": {"file": "data/fx/mask.nc"}}
PRODUCT = {"columns": {"p": "sum(v * w)"}}


@pytest.fixture
def grid(archive):
    archive.write(
        "a.nc", time=times(0), lat=lats(0.1, 0.2), lon=lons(10, 350), v=("time lat lon", [[[1.0, 2], [3, 4]]])
    )
    return archive


def test_a_larger_mask_with_other_names_order_direction_precision_and_convention(grid):
    north, east = lats(0.3, 0.2, 0.1, dim="y", dtype="f4"), lons(-10, 0, 10, dim="x")
    grid.write("fx/mask.nc", y=north, x=east, w=("x y", np.array([[9, 1000, 10], [9, 9, 9], [9, 100, 1]], "i4")))
    assert grid.ask(PRODUCT, attach=MASK) == {"p": [4321]}


def test_a_selected_cell_without_a_match_stops_the_run(grid):
    grid.write("fx/mask.nc", lat=lats(0.1), w=("lat", [10.0]))
    message = grid.refusal(PRODUCT, attach=MASK)
    assert "mask.nc" in message and "0.2" in message
    assert "no match" in grid.refusal({"where": "w > 0", "columns": {"s": "sum(v)"}}, attach=MASK)
    assert grid.ask({"select": {"lat": 0.1}, **PRODUCT}, attach=MASK) == {"p": [30]}


def test_a_missing_value_is_a_match(grid):
    grid.write("fx/mask.nc", lat=lats(0.2, 0.1), w=("lat", np.array([-1, 10], "i2"), {"_FillValue": np.int16(-1)}))
    assert grid.ask(PRODUCT, attach=MASK) == {"p": [30]}


def test_an_attachment_called_area_is_the_area(grid):
    grid.write("fx/mask.nc", lat=lats(0.1, 0.2), cells=("lat depth", [[1.0], [10]]))
    attach = {"area": {"file": "data/fx/mask.nc", "variable": "cells"}}
    assert grid.ask({"weights": "area", "columns": {"s": "sum(v)"}}, attach=attach) == {"s": [73]}


@pytest.mark.parametrize("name", ["area", "areacella"])
def test_attached_areas_are_in_square_metres_and_serve_tables_over_tables(grid, name):
    grid.write("fx/mask.nc", lat=lats(0.1, 0.2), cells=("lat", [1.0, 10], {"units": "km2"}))
    attach, total = (
        {name: {"file": "data/fx/mask.nc", "variable": "cells"}},
        {"weights": "area", "columns": {"s": "sum(v)"}},
    )
    assert grid.ask(total, attach=attach) == {"s": [73e6]}
    tables = {"map": {"by": ["lat", "lon"], "columns": {"v": "mean(v)"}}}
    assert grid.ask({"from": "map", **total}, tables, attach=attach) == {"s": [73e6]}
    grid.write("fx/short.nc", lat=lats(0.1), cells=("lat", [1.0], {"units": "km2"}))
    assert "no match" in grid.refusal(total, attach={name: {"file": "data/fx/short.nc", "variable": "cells"}})


@pytest.mark.parametrize("day", [0, 99])
def test_a_mask_with_one_time_serves_other_times_with_a_warning(grid, day):
    grid.write("fx/mask.nc", time=times(day), lat=lats(0.1, 0.2), w=("time lat", [[1.0, 10]]))
    assert grid.ask(PRODUCT, attach=MASK) == {"p": [73]}
    assert ("one time only" in grid.warnings) == (day != 0)


def test_a_difference_of_unlike_units_is_a_warning(archive):
    archive.write("a.nc", v=("x", [280.0], {"units": "K"}))
    archive.write("fx/mask.nc", w=("x", [5.0], {"units": "degC"}))
    anomaly = {"columns": {"a": "mean(v - w)"}}
    archive.ask(anomaly, attach=MASK)
    assert "v - w mixes 'K' with 'degC'" in archive.warnings
    assert archive.ask(anomaly, attach=MASK, units={"w": "K"})["a"] == pytest.approx([1.85])
    assert not archive.warnings


def test_a_climatology_by_month_and_a_key(grid):
    grid.write("fx/mask.nc", month=("month", [2, 1]), w=("month", [7, 5]))
    assert grid.ask({"by": ["w"], **PRODUCT}, attach=MASK) == {"w": [5], "p": [50]}


@pytest.mark.parametrize(
    ("variables", "words"),
    [
        (None, ["attach.w", "cannot open data/fx/mask.nc"]),
        ({"ww": ("x", [1.0])}, ["attach.w", "Did you mean 'ww'"]),
        ({"w": ("z", [1.0, 2])}, ["along 'z'", "rename"]),
        ({"w": ("lat", [1.0, 2, 3])}, ["3 cells along 'lat'", "has 2"]),
        ({"lat": lats(0.1, 0.2, 0.2), "w": ("lat", [1.0, 2, 3])}, ["more than once"]),
        ({"time": times(5), "w": ("time", [1.0])}, ["no match"]),
    ],
)
def test_mistakes_are_named(grid, variables, words):
    if variables:
        grid.write("fx/mask.nc", **variables)
    message = grid.refusal(PRODUCT, attach=MASK)
    assert all(word in message for word in words), message


def test_a_name_that_the_file_has(grid):
    assert "already has" in grid.refusal({"columns": {"s": "sum(v)"}}, attach={"v": {"file": "data/a.nc"}})


def test_masks_in_percent_and_as_fractions(archive):
    for model, (value, units) in {"a": (50.0, "%"), "b": (0.25, "1")}.items():
        archive.write(f"{model}.nc", v=("x", [4.0]))
        archive.write(f"fx/{model}.nc", sftlf=("x", [value], {"units": units}))
    options = {"labels": "{model}.nc", "attach": {"w": {"file": "data/fx/{model}.nc", "variable": "sftlf"}}}
    assert "fx/b.nc" in archive.refusal(PRODUCT, **options)
    assert archive.ask(PRODUCT, units={"w": "1"}, **options) == {"p": [3]}


def test_coordinates_in_other_units_are_converted(archive):
    archive.write("a.nc", level=("level", [500, 850], {"units": "hPa"}), v=("level", [1.0, 2]))
    archive.write("fx/mask.nc", level=("level", [85000, 50000], {"units": "Pa"}), w=("level", [10.0, 1]))
    assert archive.ask(PRODUCT, attach=MASK) == {"p": [21]}


def test_a_cut_of_a_curvilinear_grid_whose_axes_merely_count(archive):
    north, east = np.arange(12.0).reshape(3, 4), np.arange(12.0).reshape(4, 3).T
    for name, variable, box in (("a.nc", "v", np.s_[1:, 2:]), ("fx/mask.nc", "w", np.s_[:, :])):
        rows, columns = north[box].shape
        archive.write(
            name,
            y=("y", np.arange(rows)),
            x=("x", np.arange(columns)),
            lat=("y x", north[box], LATITUDE),
            lon=("y x", east[box], LONGITUDE),
            **{variable: ("y x", north[box], {"coordinates": "lat lon"})},
        )
    assert archive.ask(PRODUCT, attach=MASK) == {"p": [(north[1:, 2:] ** 2).sum()]}


def test_stations_are_matched_by_name_and_not_by_number(archive):
    for name, variable, sites in (("a.nc", "v", ["x", "y"]), ("fx/mask.nc", "w", ["y", "x"])):
        values = ("site", [1.0, 10], {"coordinates": "code"})
        archive.write(name, site=("site", [0, 1]), code=("site", sites), **{variable: values})
    assert archive.ask(PRODUCT, attach=MASK) == {"p": [20]}


def test_a_track_over_a_gridded_mask(archive):
    track = {"lat": lats(1, 0, np.nan, dim="obs"), "lon": lons(5, 6, 5, dim="obs")}
    archive.write("a.nc", **track, v=("obs", [1.0, 2, 4], {"coordinates": "lat lon"}))
    archive.write("fx/mask.nc", lat=lats(0, 1), lon=lons(5, 6), w=("lat lon", [[1.0, 10], [100, 1000]]))
    assert archive.ask(PRODUCT, attach=MASK) == {"p": [120]}


def test_an_attachment_too_large_to_hold_is_read_in_parts(archive, monkeypatch):
    monkeypatch.setattr(reindexing, "HELD_CELLS", 2)
    values = np.arange(30.0).reshape(10, 3)
    archive.write("a.nc", time=times(9, 0, 1), x=("x", [2, 0]), v=("time x", values[:3, :2]))
    archive.write("fx/mask.nc", time=times(*range(10)), x=("x", [0, 1, 2]), w=("time x", values))
    assert archive.ask(PRODUCT, attach=MASK) == {"p": [(values[:3, :2] * values[[9, 0, 1]][:, [2, 0]]).sum()]}


@pytest.mark.parametrize(("over_land", "matches"), [(-1, True), (np.nan, True), (33.3, False)])
def test_an_ocean_grid_that_is_blank_over_land(archive, over_land, matches):
    north = np.arange(1, 101.0).reshape(10, 10) / 2
    blanked = np.where(north < 5, over_land, north)
    archive.write("a.nc", lat=("y x", blanked, LATITUDE), v=("y x", north, {"coordinates": "lat"}))
    archive.write("fx/mask.nc", lat=("y x", north, LATITUDE), w=("y x", north, {"coordinates": "lat"}))
    if matches:
        assert archive.ask(PRODUCT, attach=MASK) == {"p": [(north**2).sum()]}
    else:
        assert "no match" in archive.refusal(PRODUCT, attach=MASK)

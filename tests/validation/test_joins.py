import numpy as np
import pytest

from support.pooling import lats, lons, times
from support.workspace import LATITUDE, days_since

PRODUCT = {"columns": {"p": "sum(u * v)"}}
RATIO = {"columns": {"r": "sum(u) / sum(v)"}}


def series(archive, name, day, value, suffix="", **scalars):
    variables = {key: ("", number) for key, number in scalars.items()}
    data = ("time", [float(value)], {"coordinates": " ".join(scalars)})
    archive.write(f"{name}_{day}{suffix}.nc", time=times(day), **{name: data}, **variables)


@pytest.fixture
def winds(archive):
    for day, (u, v) in enumerate([(2, 3), (5, 7)]):
        series(archive, "u", day, u)
        series(archive, "v", day, v)
    return archive


def test_files_are_joined_by_time_and_each_aggregate_counts_once(winds):
    columns = {"p": "sum(u * v)", "u": "sum(u)", "r": "sum(u * v) / sum(v)"}
    assert winds.ask({"columns": columns}) == {"p": [41], "u": [7], "r": [4.1]}
    assert not winds.warnings and not winds.notes


@pytest.mark.parametrize(
    ("table", "totals"), [({"where": "v > 3"}, [5]), ({"weights": "v"}, [41]), ({"by": ["v"]}, [2, 5])]
)
def test_conditions_weights_and_keys_may_lie_in_another_file(winds, table, totals):
    assert winds.ask({**table, "columns": {"s": "sum(u)"}})["s"] == totals


@pytest.mark.parametrize("name", ["u", "v"])
def test_a_file_without_a_partner_is_left_out_loudly(winds, name):
    series(winds, name, 2, 100)
    assert winds.ask(PRODUCT) == {"p": [41]}
    assert f"{name}_2.nc" in winds.warnings and list(winds.notes) == [f"{name}_2.nc"]
    winds.ask({"select": {"time": {"max": "2001-01-02"}}, **PRODUCT})
    assert not winds.warnings


@pytest.mark.parametrize("name", ["u", "v"])
def test_a_ratio_over_files_that_do_not_pair_up(winds, name):
    series(winds, name, 2, 100)
    message = winds.refusal(RATIO)
    assert f"{name}_2.nc" in message and "_1.nc" not in message
    assert winds.ask({"select": {"time": {"max": "2001-01-02"}}, **RATIO}) == {"r": [0.7]}
    assert winds.ask({"columns": {"u": "count(u)", "v": "count(v)"}})[name] == [3]


def test_a_store_that_lacks_the_denominator(archive):
    archive.write("a.nc", u=("x", [1.0]), v=("x", [2.0]))
    archive.write("b.nc", u=("x", [1.0]))
    assert "b.nc" in archive.refusal(RATIO)


def test_timeless_files_pair_up_by_their_number(archive):
    for name in ("u1", "u2", "v1"):
        archive.write(f"{name}.nc", **{name[0]: ("x", [1.0])})
    assert "pair up" in archive.refusal(RATIO)
    archive.write("v2.nc", v=("x", [3.0]))
    assert archive.ask(RATIO) == {"r": [0.5]}
    assert "v1.nc, data/v2.nc" in archive.refusal(PRODUCT)


def test_variables_that_are_together_nowhere(archive):
    series(archive, "u", 0, 1)
    series(archive, "v", 1, 1)
    message = archive.refusal(PRODUCT)
    assert "data/u_0.nc and data/v_1.nc differ in time" in message


def test_labels_must_be_equal(archive):
    for model, factor in (("a", 1), ("b", 10)):
        series(archive, "u", 0, 2 * factor, model)
        series(archive, "v", 0, 3 * factor, model)
    assert archive.ask(PRODUCT, labels="*_0{model}.nc") == {"p": [606]}
    assert "label must not name the variable" in archive.refusal(PRODUCT, labels="{name}_0{model}.nc")


def test_members_pair_by_their_scalar_and_heights_do_not_matter(archive):
    for member, factor in ((1, 1), (2, 10)):
        series(archive, "u", 0, 2 * factor, f"_{member}", member=member, height=10)
        series(archive, "v", 0, 3 * factor, f"_{member}", member=member, height=2)
    series(archive, "u", 0, 1000, "_3", member=3, height=10)
    assert archive.ask({"by": ["member"], **PRODUCT}) == {"member": [1, 2], "p": [6, 600]}
    assert "differs" in archive.refusal({"by": ["height"], **PRODUCT})


def test_scalar_times_must_be_equal(archive):
    for name, day, value in (("u", 0, 2.0), ("u", 1, 5), ("v", 1, 7), ("v", 2, 11)):
        archive.write(f"{name}{day}.nc", time=("", day, days_since()), **{name: ("x", [value])})
    assert archive.ask(PRODUCT) == {"p": [35]}


def test_a_partner_in_two_versions(winds):
    series(winds, "v", 1, 70, "_new")
    assert "v_1_new.nc" in winds.refusal(PRODUCT)
    assert winds.ask(PRODUCT, overlap="last") == {"p": [356]}
    assert winds.notes == {"v_1.nc": "data/v_1_new.nc holds the same cells"}
    assert winds.ask(RATIO, overlap="first") == {"r": [0.7]}


def test_grids_that_differ_in_name_order_direction_and_precision(archive):
    archive.write("u.nc", lat=lats(0.1, 0.2, dtype="f4"), lon=lons(5, 6), u=("lat lon", [[1.0, 2], [3, 4]]))
    north, east = lats(0.2, 0.1, dim="latitude"), lons(5, 6, dim="longitude")
    archive.write("v.nc", latitude=north, longitude=east, v=("longitude latitude", [[100.0, 1], [1000, 10]]))
    assert archive.ask(PRODUCT) == {"p": [4321]}
    assert archive.ask({"select": {"latitude": 0.2}, **PRODUCT}) == {"p": [4300]}


def test_staggered_curvilinear_grids_are_not_joined(archive):
    for name, shift in (("u", 0), ("v", 0.5)):
        variable = ("y x", [[1.0, 2]], {"coordinates": "lat"})
        archive.write(f"{name}.nc", lat=("y x", np.array([[0.0, 1]]) + shift, LATITUDE), **{name: variable})
    assert "together" in archive.refusal(PRODUCT)


def test_one_static_file_serves_every_time(archive):
    archive.write("fixed.nc", lat=lats(0, 1), v=("lat", [1.0, 10]))
    for day in range(2):
        archive.write(f"u{day}.nc", time=times(day), lat=lats(0, 1), u=("time lat", [[1.0, 2 + day]]))
    assert archive.ask({"columns": {"p": "sum(v * u)", "d": "max(u) - max(v)"}}) == {"p": [52], "d": [-7]}


def test_a_static_variable_in_each_file_comes_from_the_file_of_that_time(archive):
    for day in range(2):
        archive.write(f"a{day}.nc", time=times(day), u=("time x", [[1.0]]))
        archive.write(f"b{day}.nc", time=times(day), w=("time x", [[0.0]]), v=("x", [10.0**day]))
    assert archive.ask(PRODUCT) == {"p": [11]}


def test_a_surface_file_joins_each_file_of_one_level(archive):
    series(archive, "u", 0, 10)
    for level in (500, 850):
        series(archive, "v", 0, level, f"_{level}", level=level)
    assert archive.ask({"by": ["level"], **PRODUCT}) == {"level": [500, 850], "p": [5000, 8500]}


def test_joined_files_that_overlap_in_time(archive):
    for name in "uv":
        for start in (0, 1):
            archive.write(f"{name}{start}.nc", time=times(start, start + 1), **{name: ("time", [start + 1.0] * 2)})
    assert "overlap" in archive.refusal(PRODUCT)
    assert archive.ask(PRODUCT, overlap="last") == {"p": [9]}


def test_longitudes_in_two_conventions_are_joined(archive):
    archive.write("u.nc", lon=lons(0, 90, 270), u=("lon", [1.0, 2, 3]))
    archive.write("v.nc", lon=lons(-90, 0, 90), v=("lon", [100.0, 1, 10]))
    assert archive.ask(PRODUCT) == {"p": [321]}


def test_a_selection_by_a_variable_of_another_file(winds):
    assert winds.ask({"select": {"v": 7}, "columns": {"s": "sum(u)"}}) == {"s": [5]}


def test_aggregates_that_never_meet_in_a_row(archive):
    archive.write("u.nc", time=times(0), u=("time x", [[1.0]]))
    archive.write("v.nc", v=("x", [2.0]))
    for key in ("file", "time.day"):
        assert f"do not share a '{key}'" in archive.refusal({"by": [key], **RATIO})

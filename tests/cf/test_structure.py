import numpy as np
import pytest

from cubetally.cf.lookup import lookup
from cubetally.cf.opening import decode_source
from cubetally.config.specs import Reading
from cubetally.errors import UserError
from support.datasets import characters, dataset_of, listed, source_of, values_of
from support.workspace import LATITUDE, LONGITUDE, days_since

GROUPS = {
    "slow/time": ("time", [0, 1], days_since()),
    "slow/latitude": ("time", [5.0, 6], LATITUDE),
    "slow/flag": ("time", [0, 1]),
    "slow/ku/swh": ("time", [1.0, 2], {"coordinates": "/slow/latitude"}),
    "slow/c/swh": ("time", [3.0, 4], {"coordinates": "../latitude"}),
    "fast/time": ("time", [31, 32], days_since()),
    "fast/swh": ("time", [5.0, 6]),
}


def test_a_group_sees_its_parents_and_can_name_any_variable():
    ds = dataset_of({"group": "slow/ku"}, **GROUPS)
    assert ds.data_variables() == ["swh"]
    names = ("swh", "time.month", "lat", "flag", "/slow/c/swh")
    assert [values_of(ds, name) for name in names] == [[1, 2], [1, 1], [5, 6], [0, 1], [3, 4]]
    assert {lookup(ds, name).dims for name in names} == {("time",)}
    assert ds.variables["/fast/swh"].dims == ("/fast/time",)


def test_variables_below_the_group_go_by_their_paths():
    ds = dataset_of(**GROUPS)
    assert ds.data_variables() == ["fast/swh", "slow/c/swh", "slow/flag", "slow/ku/swh"]
    assert ds.variables["fast/swh"].dims != ds.variables["slow/ku/swh"].dims
    with pytest.raises(UserError, match="fast/time, slow/time"):
        lookup(ds, "time")
    assert values_of(dataset_of({"time": "fast/time"}, **GROUPS), "time.month") == [2, 2]


def test_coordinates_in_a_sibling_group():
    variables = {"data/chl": ("line", [1.0, 2]), "navigation/latitude": ("line", [5.0, 6], LATITUDE)}
    assert lookup(dataset_of({"group": "data"}, **variables), "lat").dims == ("line",)
    ds = dataset_of({"group": "data"}, **{"data/v": ("time", [1, 2]), "axes/time": ("time", [0, 1], days_since())})
    assert lookup(ds, "time").dims == ds.variables["v"].dims


def test_dimensions_of_one_name_and_two_lengths():
    ds = dataset_of(**{"a/v": ("x", [1]), "b/v": ("x", [1, 2]), "square": ("n n", np.eye(3))})
    assert ds.sizes == {"n": 3, "n_2": 3, "x": 1, "b/x": 2}
    assert values_of(ds, "n_2") == [0, 1, 2]


def test_an_unknown_group():
    with pytest.raises(UserError, match=r"a\.nc.*Did you mean 'slow/ku'"):
        dataset_of({"group": "slow/kv"}, **GROUPS)


def test_renaming_keeps_what_attributes_refer_to():
    ds = dataset_of(
        {"rename": {"t": "when", "t2m": "tas", "b": "ends", "x": "cell", "absent": "tas"}},
        t=("t", [31.0], days_since(bounds="b")),
        b=("t nv", [[0.0, 31]]),
        t2m=("t x", [[1.0, 2]]),
    )
    assert ds.data_variables() == ["tas"] and ds.variables["tas"].dims == ("when", "cell")
    assert values_of(ds, "time.month") == [1]
    with pytest.raises(UserError, match="both 'a' and 'b'"):
        dataset_of({"rename": {"a": "b"}}, a=("x", [1]), b=("x", [2]))


def test_a_renamed_variable_becomes_the_coordinate_of_its_dimension():
    ds = dataset_of({"rename": {"pressure": "level"}}, pressure=("level", [500, 850]), v=("level", [1, 2]))
    assert ds.data_variables() == ["v"] and values_of(ds, "level") == [500, 850]


def test_what_is_not_a_data_variable():
    variables = {
        "v": ("x", [1.0, 2], {"coordinates": "height gone", "grid_mapping": "crs: x", "cell_measures": "area: a"}),
        "total": ("", 3.0),
        "x": ("x", [0, 1], {"bounds": "edges"}),
        "edges": ("x nv", [[0, 1], [1, 2]]),
        "height": ("", 2.0),
        "member": ("", 1, {"standard_name": "realization"}),
        "crs": ("", 0),
        "a": ("x", [1.0, 1]),
        "seen": ("x", [0, 1], days_since()),
        "created": ("", 0, days_since()),
        "depth": ("x", [5, 6]),
        "name": ("x", ["a", "b"]),
    }
    source = source_of(variables, {"coordinates": "depth"})
    ds = decode_source(source, Reading())
    assert ds.data_variables() == ["total", "v"]
    assert {name for name, variable in ds.variables.items() if variable.role == "coordinate"} == {
        "x",
        "height",
        "member",
        "depth",
    }
    assert ds.measures["area"]("v").name == "a"
    assert not any(array.reads for array in source.arrays.values())


def test_text_of_every_kind():
    ds = dataset_of(
        station=("station length", characters(["Zürich ".encode(), "Genève".encode("latin-1"), b""], 9)),
        flag=("station", np.array([b"A", b"B", b" "], "S1")),
        title=("letters", characters("sea\0x", 5)),
        string=("station", np.array(["a", "none", "c"], object), {"_FillValue": "none"}),
        fixed=("station", np.array([b"ab", b"c", b"d"])),
        v=("station", [1, 2, 3]),
    )
    assert values_of(ds, "station") == ["Zürich", "Genève", None] and ds.variables["station"].role == "coordinate"
    assert listed(ds.variables["station"], (slice(1, 2),)) == ["Genève"]
    found = [values_of(ds, name) for name in ("flag", "title", "string", "fixed")]
    assert found == [["A", "B", None], "sea", ["a", None, "c"], ["ab", "c", "d"]]
    assert ds.sizes == {"station": 3} and ds.data_variables() == ["v"]


def test_variables_that_are_not_numbers_say_so_and_block_nothing():
    source = source_of({"pair": ("x", np.zeros(1, "i4,f4")), "wave": ("x", [1j]), "v": ("x", [1.0])})
    source.unreadable["lists"] = "it is ragged"
    ds = decode_source(source, Reading())
    assert ds.data_variables() == ["v"]
    for name, said in (("pair", "compound"), ("wave", "complex"), ("lists", "ragged")):
        with pytest.raises(UserError, match=f"'{name}'.*{said}"):
            lookup(ds, name)


def test_an_empty_granule():
    ds = dataset_of(time=("n", np.empty(0), days_since()), v=("n", np.empty(0, "i2"), {"scale_factor": 2.0}))
    assert [values_of(ds, name) for name in ("v", "time.date", "time.dayofyear", "n")] == [[]] * 4


@pytest.mark.parametrize(
    "name, attrs, found",
    [
        ("y", {"units": "degree_N"}, True),
        ("y", {"standard_name": "latitude"}, True),
        ("y", {"_CoordinateAxisType": "Lat"}, True),
        ("Latitude", {"units": "deg"}, True),
        ("y", {"units": "degrees", "standard_name": "grid_latitude", "axis": "Y"}, False),
        ("y", {"units": "m", "axis": "Y"}, False),
    ],
)
def test_latitude_is_found(name, attrs, found):
    assert (lookup(dataset_of(**{name: (name, [1.0, 2], attrs)}), "lat") is not None) == found


def test_radians_become_degrees():
    variable = lookup(dataset_of(clon=("cell", [np.pi], {"units": "radian", "standard_name": "longitude"})), "lon")
    assert listed(variable) == [180] and variable.meta.axis == "lon"


def test_a_satellite_s_position_is_not_that_of_its_pixels():
    ds = dataset_of(subpoint=("", 0.0, LATITUDE), crs=("", 0), v=("y", [1.0, 2], {"grid_mapping": "crs"}))
    assert lookup(ds, "lat") is None


def test_staggered_variables_find_their_own_grid():
    ds = dataset_of(
        XLAT=("x", [1.0, 2], LATITUDE),
        XLAT_U=("stagger", [0.5, 1.5, 2.5], LATITUDE),
        T=("x", [1, 2], {"coordinates": "XLAT"}),
        P=("x", [1, 2], {"coordinates": "XLAT"}),
        U=("stagger", [1, 2, 3], {"coordinates": "XLAT_U"}),
    )
    assert [lookup(ds, "lat", dims).name for dims in ((), ("x",), ("stagger",))] == ["XLAT", "XLAT", "XLAT_U"]


def test_two_latitudes_on_one_grid_are_never_guessed():
    variables = {
        "TLAT": ("x", [1.0, 2], LATITUDE),
        "ULAT": ("x", [1.5, 2.5], LATITUDE),
        "T": ("x", [1, 2], {"coordinates": "TLAT"}),
        "U": ("x", [1, 2], {"coordinates": "ULAT"}),
    }
    with pytest.raises(UserError, match=r"TLAT, ULAT.*`lat: TLAT`"):
        lookup(dataset_of(**variables), "lat", ("x",))
    assert values_of(dataset_of({"rename": {"ULAT": "lat"}}, **variables), "lat") == [1.5, 2.5]


def test_a_coordinate_on_an_unused_dimension_is_a_scalar():
    ds = dataset_of(
        time=("time", [45.0], days_since(bounds="b")),
        b=("time nv", [[31.0, 59]]),
        depth=("depth", [5]),
        v=("depth x", [[1.0, 2]]),
    )
    assert values_of(ds, "time.month") == 2 and listed(ds.measures["time"]("v")) == 28
    assert values_of(ds, "depth") == [5] and "time" not in ds.sizes


def test_contiguous_ragged_stations():
    ds = dataset_of(
        rows=("station", [2, 0, 1], {"sample_dimension": "obs"}),
        name=("station", ["a", "b", "c"], {"cf_role": "timeseries_id"}),
        lat=("station", [10.0, 20, 30], LATITUDE),
        v=("obs", [1, 2, 3, 4]),
    )
    assert values_of(ds, "name") == ["a", "a", "c", None]
    assert values_of(ds, "station") == [0, 0, 2, None]
    assert listed(lookup(ds, "lat"), (slice(1, 4),)) == [10, 30, None]
    assert ds.data_variables() == ["v"]


def test_profiles_at_indexed_stations():
    ds = dataset_of(
        rows=("profile", [1, 2, 1], {"sample_dimension": "obs"}),
        index=("profile", [1, 0, -1], {"instance_dimension": "station"}),
        station=("station", [700, 800]),
        time=("profile", [0, 31, 59], days_since()),
        v=("obs", [1, 2, 3, 4]),
    )
    assert values_of(ds, "station") == [800, 700, 700, None]
    assert values_of(ds, "time.month") == [1, 2, 2, 3]


def test_gathered_land_points_have_places_and_areas():
    grid = {"lat": ("lat", [0.0, 60], LATITUDE), "lon": ("lon", [0.0, 10, 30], LONGITUDE)}
    ds = dataset_of(land=("land", [1, 3, 5], {"compress": "lat lon"}), v=("t land", [[1, 2, 3]]), **grid)
    assert (values_of(ds, "lat"), values_of(ds, "lon")) == ([0, 60, 60], [10, 0, 30])
    whole = dataset_of(**grid).measures["area"]("v").read().data
    assert listed(ds.measures["area"]("v")) == whole.ravel()[[1, 3, 5]].tolist()


def test_stations_with_two_lists_of_observations_give_a_warning():
    ds = dataset_of(
        t_rows=("cast", [1, 1], {"sample_dimension": "t_obs"}),
        s_rows=("cast", [1, 2], {"sample_dimension": "s_obs"}),
        t=("t_obs", [1, 2]),
        s=("s_obs", [1, 2, 3]),
    )
    assert len(ds.doubts()) == 2 and values_of(ds, "s") == [1, 2, 3]

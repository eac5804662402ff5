"""Thresholds, units, times and markers that a file states in an unusual way, or not at all."""

import h5py
import numpy as np
import pytest
import xarray as xr
import zarr

import cubetally
from cubetally.errors import UserError

f4 = np.float32
pytestmark = pytest.mark.filterwarnings("error::cubetally.DataWarning")
MEAN = {"columns": {"m": "mean(v)"}}
DATA = np.linspace(1, 30, 60)


@pytest.fixture
def write(workspace):
    return lambda values, **attrs: workspace.netcdf("a.nc", v=("x", values, attrs))


def mean(path, **keys):
    return cubetally.table(path, **MEAN, **keys).m[0]


@pytest.mark.parametrize("through_xarray", [False, True])
@pytest.mark.parametrize(
    ("stored", "attrs", "units", "number"),
    [
        (np.int16([99, 100, 100, 101]), {"scale_factor": f4(0.01)}, None, 1),
        (np.int16([34, 35, 35, 36]), {"scale_factor": 0.01}, None, 0.35),
        (np.int16([252, 253, 253, 254]), {"scale_factor": float(f4(0.1))}, None, 25.3),
        (np.int16([-1, 0, 0, 1]), {"scale_factor": f4(0.01), "add_offset": f4(273.15), "units": "K"}, "degC", 0),
        (np.int16([-699, -700, -700, -701]), {"scale_factor": f4(-0.01), "add_offset": f4(0.7)}, None, 7.7),
        (f4([np.nextafter(f4(273.15), f4(0)), 273.15, 273.15, 273.1501]), {"units": "K"}, "degC", 0),
        (np.array([273.14, 273.15, 273.15, 273.16]), {"units": "K"}, "degF", 32),
        (f4(np.array([0.999, 1, 1, 1.001]) / 86400), {"units": "kg m-2 s-1"}, "mm/day", 1),
    ],
)
def test_a_number_equals_the_value_that_stands_for_it(write, through_xarray, stored, attrs, units, number):
    path = write(stored, **attrs)
    files, keys = xr.load_dataset(path) if through_xarray else path, {"units": {"v": units} if units else {}}
    counts = {"v < N": 1, "v <= N": 3, "v == N": 2, "v != N": 2, "N > v": 1, "N <= v": 3, "N <= v <= N": 2}
    counts |= {"-v >= -N": 3, "abs(v) == N": 2, "fill(v, 0) > N": 1}
    columns = {f"c{at}": f"sum({test.replace('N', str(number))})" for at, test in enumerate(counts)}
    assert cubetally.table(files, columns=columns, **keys).iloc[0].tolist() == list(counts.values())
    defined = {"hit": f"v == {number}", "kept": "if(v < 99, v)"}
    both = {"a": "sum(hit)", "b": f"sum(kept == {number})"}
    assert cubetally.table(files, define=defined, columns=both, **keys).iloc[0].tolist() == [2, 2]
    keys["columns"] = {"n": "count(v)"}
    assert cubetally.table(files, where=f"v == {number}", **keys).n[0] == 2
    assert cubetally.table(files, select={"v": number}, **keys).n[0] == 2
    for edges, expected in (([-99, number, 99], [1, 3]), ([-99, number], [3])):
        bins = {"bin": {"of": "v", "edges": edges}}
        assert cubetally.table(files, by="bin", groupings=bins, **keys).n.tolist() == expected


@pytest.mark.parametrize(
    ("attrs", "expected"),
    [
        ({"units_metadata": "temperature: difference"}, 2.7),
        ({"standard_name": "air_temperature_anomaly"}, 2.7),
        ({"standard_name": "sea_surface_temperature standard_error"}, 2.7),
        ({"cell_methods": "area: mean time: standard_deviation"}, 2.7),
        ({"long_name": "Surface temperature anomaly"}, 2.7),
        ({"long_name": "Anomaly", "units_metadata": "temperature: on_scale"}, 34.7),
        ({"long_name": "Bias-corrected medium-range temperature"}, 34.7),
    ],
)
def test_differences_of_temperature(write, attrs, expected):
    assert mean(write([1.0, 2], units="degC", **attrs), units={"v": "degF"}) == pytest.approx(expected)


@pytest.mark.parametrize(("attrs", "expected"), [({"long_name": "diurnal range"}, 1.5), ({}, -271.65)])
def test_a_temperature_that_may_be_a_difference(write, attrs, expected):
    with pytest.warns(cubetally.DataWarning, match="units_metadata"):
        assert mean(write([1.0, 2], units="K", **attrs), units={"v": "degC"}) == pytest.approx(expected)


@pytest.mark.parametrize(
    ("old", "new", "expected"),
    [("kg m-2 s-1", "mm/day", 86400), ("mm/h", "kg/m2/s", 1 / 3600), ("m", "kg m**-2", 1000), ("g cm-2", "mm", 10)],
)
def test_mass_and_depth_of_water(write, old, new, expected):
    assert mean(write([1.0], units=old), units={"v": new}) == pytest.approx(expected, rel=1e-13)


def test_a_density_is_no_share_of_water(write):
    with pytest.raises(UserError, match="cannot convert"):
        mean(write([1.0], units="kg m-3"), units={"v": "%"})


def time_of(workspace, units, **attrs):
    path = workspace.netcdf("a.nc", time=("time", [4], {"units": units, **attrs}), v=("time", [1.0]))
    return cubetally.table(path, by=["time.date", "time.hour"], **MEAN).iloc[0].astype(str).tolist()[:2]


@pytest.mark.parametrize(
    ("units", "calendar", "date", "hour"),
    [
        ("6 hours since 2001-01-01", "standard", "2001-01-02", "0"),
        ("0.125days since 2001-01-01", "standard", "2001-01-01", "12"),
        ("1/8 day since 2001-01-01", "standard", "2001-01-01", "12"),
        ("3 months since 2001-01-01", "standard", "2002-01-01", "0"),
        ("Ms since 2001-01-01", "standard", "2001-02-16", "7"),
        ("Julian days since 2001-01-01 00:00:00 0", "standard", "2001-01-05", "0"),
        ("hours since 2001-01-01 12:00 0530", "standard", "2001-01-01", "10"),
        ("days since 2000-12-28", "THIRTY_DAY_MONTHS", "2001-01-02", "0"),
        ("days since 2020-02-27", "utc", "2020-03-02", "0"),
    ],
)
def test_spellings_of_time(workspace, units, calendar, date, hour):
    assert time_of(workspace, units, calendar=calendar) == [date, hour]


@pytest.mark.parametrize("beside_means", [False, True])
def test_snapshots_count_at_their_stamps(workspace, beside_means):
    for day in (0, 1):
        hours = np.array([6.0, 12, 18, 24]) + 24 * day
        variables = {"v": ("time", hours, {"cell_methods": "area: mean time: point (interval: 1 h)"})}
        if beside_means:
            variables["w"] = ("time", hours - 3, {"cell_methods": "time: mean"})
        time = ("time", hours, {"units": "hours since 2001-01-01", "bounds": "b"})
        workspace.netcdf(f"{day}.nc", time=time, b=("time n", np.c_[hours - 6, hours]), **variables)
    table = {"select": {"time": "2001-01-02"}, "by": "time.hour", "columns": {"m": "mean(v)", "d": "max(twice)"}}
    table["columns"] |= {"w": "mean(w)"} if beside_means else {}
    found = workspace.ask(table, define={"twice": "2 * v"}).set_index("hour")
    assert found.m.dropna().to_dict() == (found.d / 2).dropna().to_dict() == {0: 24, 6: 30, 12: 36, 18: 42}
    if beside_means:
        assert found.w.dropna().to_dict() == {3: 27, 9: 33, 15: 39, 21: 45}
    assert workspace.ask({"select": {"time.hour": 0}, "weights": "time", **MEAN}).m[0] == 36


def test_times_that_are_unclear(workspace):
    with pytest.raises(UserError, match="unclear"):
        time_of(workspace, "tenths of seconds since 2001-01-01")
    with pytest.warns(cubetally.DataWarning, match="leap seconds"):
        assert time_of(workspace, "days since 2001-01-01", calendar="utc") == ["2001-01-05", "0"]


@pytest.mark.parametrize("step", ["M", "Y", "W", "6h", "3M"])
def test_steps_of_datetime64(workspace, step):
    times = np.array([31, 32]).astype(f"M8[{step}]")
    found = cubetally.table(workspace.zarr("a.zarr", time=("time", times), v=("time", [1.0, 2])), by="time", **MEAN)
    assert found.time.to_numpy().astype("M8[s]").tolist() == times.astype("M8[s]").tolist()


@pytest.mark.parametrize(
    ("marker", "dtype", "attrs"),
    [
        (-9999, "f4", {}),
        (-999, "i2", {"_FillValue": np.int16(1)}),
        (-9e33, "f4", {"_FillValue": f4(1)}),
        (1e20, "f8", {}),
        (9.97e36, "f4", {}),
        (-999.9, "f4", {}),
        (-9999, "i2", {"scale_factor": 0.5}),
    ],
)
def test_an_undeclared_marker(write, marker, dtype, attrs):
    path = write(np.array([*DATA, marker], dtype), **attrs)
    with pytest.warns(cubetally.DataWarning, match="looks like a marker") as caught:
        counted = mean(path)
    suggested = float(str(caught[0].message).partition("[")[2].partition("]")[0])
    assert suggested == marker
    assert 5 < mean(path, missing_values={"v": [suggested]}) < 20
    assert mean(path, missing_values={"v": []}) == counted


@pytest.mark.parametrize("values", [np.linspace(-9999, 0, 50), np.linspace(0, 9999, 50), np.logspace(0, 20, 21)])
def test_data_that_merely_reach_a_marker(write, values):
    assert mean(write(values)) == pytest.approx(values.mean())


@pytest.mark.parametrize("is_attached", [False, True])
def test_a_marker_in_a_file_that_is_stored_in_another_order(workspace, is_attached):
    x = np.arange(10.0, 70)
    own = workspace.netcdf("a.nc", x=("x", x), u=("x", DATA))
    other = workspace.netcdf("b.nc", x=("x", x[::-1]), v=("x", np.append(DATA[1:], -9999)))
    keys = {"files": own, "attach": {"v": {"file": other}}} if is_attached else {"files": [own, other]}
    with pytest.warns(cubetally.DataWarning, match="'v' holds -9999"):
        cubetally.table(columns={"m": "mean(u - v)"}, **keys)


def test_a_marker_that_fills_a_chunk_and_one_behind_another(workspace):
    path = workspace.zarr("a.zarr", {"x": 60}, v=("x", np.r_[DATA, [-999] * 60, -9999, -99, 3]))
    with pytest.warns(cubetally.DataWarning, match="holds -9999, -999, -99,"):
        mean(path)


@pytest.mark.parametrize("real", [f4, float])
def test_stored_markers_and_limits_hold_for_what_xarray_has_unpacked(write, real):
    packing = {"scale_factor": real(0.01), "add_offset": real(273.15)}
    ds = xr.load_dataset(write(np.int16([-999, 0, -998]), **packing))
    assert cubetally.table(ds, columns={"n": "count(v)"}, missing_values={"v": -999}).n[0] == 2
    ds = xr.load_dataset(write(np.int16([-7, -1, 3]), _Unsigned="true", valid_range=np.int16([0, -6]), **packing))
    assert cubetally.table(ds, columns={"n": "count(v)"}).n[0] == 2


def test_markers_that_are_declared_elsewhere(tmp_path):
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file["v"] = [1.0, 3, -555, 777]
        file.attrs["missing_value"], file["v"].attrs["FillValue"] = "-555", 777
    assert mean(tmp_path / "a.h5") == 2


@pytest.mark.parametrize(
    ("version", "values", "fill", "attrs"),
    [
        (2, np.int16([6, 0, 8]), 0, {"scale_factor": 0.5}),
        (2, f4([300, 0, 302]), 0, {}),
        (3, np.uint8([1, 255]), 255, {}),
    ],
)
def test_a_fill_value_that_may_be_a_marker(tmp_path, version, values, fill, attrs):
    group = zarr.open_group(path := tmp_path / "a.zarr", mode="w", zarr_format=version)
    group.create_array("v", data=values, fill_value=fill, attributes={"_ARRAY_DIMENSIONS": ["x"], **attrs})
    with pytest.warns(cubetally.DataWarning, match=rf"missing_values: {{v: \[{fill}\]"):
        mean(path)
    assert mean(path, missing_values={"v": fill}) == values[values != fill].mean() * attrs.get("scale_factor", 1)


def test_zeros_among_data_and_chunks_left_unread_are_no_markers(tmp_path):
    group = zarr.open_group(path := tmp_path / "a.zarr", mode="w", zarr_format=2)
    for name, values in {"v": DATA + 300, "rain": DATA - 1, "land": f4(DATA > 9)}.items():
        group.create_array(name, data=values, chunks=(5,), fill_value=0, attributes={"_ARRAY_DIMENSIONS": ["x"]})
    assert cubetally.table(path, select={"x": [0, 59]})["mean"].tolist() == [0.5, 14.5, 315.5]


def test_odim(tmp_path):
    with h5py.File(path := tmp_path / "a.h5", "w") as file:
        file["dataset1/data1/data"] = np.uint8([0, 255, 100, 120])
        file.create_group("dataset1/what").attrs.update(nodata=255.0, undetect=0.0)
        file.create_group("dataset1/data1/what").attrs.update(gain=0.5, offset=-32.0)
    keys = {"group": "dataset1/data1", "rename": {"data": "v"}}
    with pytest.warns(cubetally.DataWarning, match="detected nothing"):
        assert mean(path, **keys) == 23
    assert mean(path, missing_values={"v": []}, **keys) == pytest.approx((-32 + 18 + 28) / 3)


@pytest.mark.parametrize(
    ("attrs", "assumed"),
    [
        ({"scale_factor": 0.01, "add_offset": -15000.0, "units": "K"}, 272.25),
        ({"scale_factor": 0.01, "add_offset": -15000.0, "calibrated_nt": 22}, -14877.75),
        ({"Slope": 0.01, "Intercept": 150.0}, 12225),
    ],
)
def test_packing_of_other_conventions(write, attrs, assumed):
    path = write(np.int16([11225, 13225]), **attrs)
    with pytest.warns(cubetally.DataWarning, match="attributes: {v:"):
        assert mean(path) == pytest.approx(assumed)
    assert mean(path, attributes={"v": {"scale_factor": 0.01, "add_offset": 150}}) == pytest.approx(272.25)

import netCDF4
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from cubetally.cf.opening import decode_source
from cubetally.cf.units import same_units
from cubetally.config.specs import Reading
from cubetally.errors import UserError
from support.datasets import dataset_of, listed, source_of, values_of

f4, i1, i2 = np.float32, np.int8, np.int16
FILLS = netCDF4.default_fillvals
# Each case is a type, stored values, attributes, and what they mean.
CASES = {
    "NaN": ("f4", [1, np.nan], {"_FillValue": f4("nan")}, [1, None]),
    "two markers": ("f4", [1, -9, -1], {"_FillValue": f4(-9), "missing_value": f4(-1)}, [1, None, None]),
    "list of markers": ("i2", [1, 2, 3], {"missing_value": np.array([1, 3], "i2")}, [None, 2, None]),
    "double marker on floats": ("f4", [1, 1e20, -99.9], {"missing_value": [1e20, -99.9]}, [1, None, None]),
    "float marker on doubles": ("f8", [1, -99.9, f4(-99.9)], {"missing_value": f4(-99.9)}, [1, None, None]),
    "floats widened by a tool": ("f8", [1, f4(1e20)], {"_FillValue": 1e20}, [1, None]),
    "float marker on integers": ("i2", [1, -999], {"missing_value": -999.0}, [1, None]),
    "markers that cannot occur": ("i1", [0, 15, -1], {"missing_value": [0.5, 9999, np.nan, 1e36]}, [0, 15, -1]),
    "marker too large for a float": ("f4", [np.inf], {"missing_value": 1e300}, [np.inf]),
    "marker as text": ("f4", [1, -9999], {"missing_value": "-9999.f"}, [1, None]),
    "marker that is no number": ("f4", [1], {"missing_value": "n/a"}, [1]),
    "marker past 53 bits": ("i8", [2**62, 2**62 + 1], {"_FillValue": np.int64(2**62 + 1)}, [2**62, None]),
    **{f"default {t}": (t, [1, FILLS[t]], {}, [1, None]) for t in ("i2", "u2", "i4", "u4", "i8", "u8", "f4", "f8")},
    "bytes have no default": ("u1", [255], {}, [255]),
    "declared fill replaces the default": ("i2", [-32767, 0], {"_FillValue": i2(0)}, [-32767, None]),
    "floating default stays": ("f4", [FILLS["f4"], 0], {"_FillValue": f4(-1)}, [None, 0]),
    "range": ("i2", [-1, 0, 9, 10], {"valid_range": np.array([0, 9], "i2")}, [None, 0, 9, None]),
    "range as text": ("f4", [-1, 0, 10], {"valid_range": "0.0, 9.0"}, [None, 0, None]),
    "one limit": ("f8", [-1, 1e9], {"valid_min": 0}, [None, 1e9]),
    "double limit on floats": ("f4", [0.1, 0.2], {"valid_max": 0.1}, [float(f4(0.1)), None]),
    "float limit on doubles": ("f8", [0.1, 0.0], {"valid_min": f4(0.1)}, [0.1, None]),
    "fractional limits": ("i2", [0, 1, 2], {"valid_range": [0.5, 1.5]}, [None, 1, None]),
    "NaN limits": ("f4", [1], {"valid_range": [np.nan, np.nan]}, [1]),
    "limits beyond the type": ("u1", [0, 255], {"valid_range": [-5, 1000]}, [0, 255]),
    "empty range": ("i2", [0, 5], {"valid_range": [9, 1]}, [None, None]),
    "packed": ("i2", [0, 100, -1], {"scale_factor": 0.5, "add_offset": 10.0, "_FillValue": i2(-1)}, [10, 60, None]),
    "float32 packing": ("i2", [3], {"scale_factor": f4(0.1)}, [3 * float(f4(0.1))]),
    "integer packing": ("i2", [30000], {"scale_factor": i2(10)}, [300000]),
    "packed limits": ("i2", [100, 101], {"scale_factor": 0.5, "valid_max": i2(100)}, [50, None]),
    "unpacked limits": ("i2", [200, 201], {"scale_factor": 0.5, "valid_max": 100.0}, [100, None]),
    "negative scale": ("i2", [-4, -5, 1], {"scale_factor": -0.5, "valid_range": [0.0, 2.0]}, [2, None, None]),
    "at an unpacked limit": (
        "i4",
        [15999, 16000],
        {"scale_factor": f4(0.01), "valid_min": f4(160)},
        [None, 16000 * float(f4(0.01))],
    ),
    "unpacked marker": ("i2", [-9999, 5], {"scale_factor": 0.1, "missing_value": f4(-999.9)}, [None, 0.5]),
    "packed floats": ("f4", [2, 8], {"scale_factor": 0.5, "valid_max": f4(5)}, [1, None]),
    "unsigned": ("i1", [100, -56, -1], {"_Unsigned": "true", "_FillValue": i1(-1)}, [100, 200, None]),
    "unsigned limits": ("i2", [-6, -5], {"_Unsigned": "True", "valid_range": np.array([0, -6], "i2")}, [65530, None]),
    "unsigned, wider limits": ("i1", [-6, -5], {"_Unsigned": "true", "valid_range": [0, 250]}, [250, None]),
    "unsigned, negative minimum": ("i1", [0, 9], {"_Unsigned": "true", "valid_range": [-1, 100]}, [0, 9]),
    "unsigned and unwritten": ("i2", [-32767, -1], {"_Unsigned": "true"}, [None, 65535]),
    "unsigned and packed": ("i1", [-56], {"_Unsigned": "true", "scale_factor": 0.5}, [100]),
    "unsigned by its range": ("i1", [-56, -1], {"valid_range": np.array([0, 254], "i2")}, [200, None]),
    "signed": ("u1", [200, 255], {"_Unsigned": "false", "_FillValue": np.uint8(255)}, [-56, None]),
    "flags": ("?", [True, False], {}, [1, 0]),
    "half precision": ("f2", [1.5, -1], {"_FillValue": np.float16(-1)}, [1.5, None]),
}


@pytest.mark.parametrize("dtype, stored, attrs, meant", CASES.values(), ids=CASES)
def test_stored_values_mean(dtype, stored, attrs, meant):
    variable = dataset_of(v=("x", np.array(stored, dtype), attrs)).variables["v"]
    assert listed(variable) == meant
    assert variable.meta.kind == ("float" if variable.read().data.dtype.kind == "f" else "integer")
    constant = variable.stored.decode(np.array(stored[-1], dtype))
    assert constant.data.shape == () and bool(constant.missing()) == (meant[-1] is None)


@given(st.sampled_from(["i1", "u1", "i2", "u2", "i4", "f4", "f8"]), st.data())
def test_random_attributes_agree_with_netcdf4(dtype, data):
    numbers = st.integers(0, 12).map(np.dtype(dtype).type)
    stored = np.array(data.draw(st.lists(numbers, min_size=1, max_size=20)))
    choices = dict.fromkeys(["_FillValue", "missing_value", "valid_min", "valid_max"], numbers)
    choices |= dict.fromkeys(["scale_factor", "add_offset"], st.floats(0.1, 9).map(np.float64))
    attrs = data.draw(st.fixed_dictionaries({}, optional=choices))
    with netCDF4.Dataset("oracle", "w", diskless=True) as file:
        file.createDimension("x", len(stored))
        variable = file.createVariable("v", dtype, ["x"], fill_value=attrs.get("_FillValue"))
        variable[:] = stored
        variable.setncatts({name: value for name, value in attrs.items() if name != "_FillValue"})
        expected = np.ma.filled(variable[:].astype("f8"), np.nan)
    np.testing.assert_allclose(dataset_of(v=("x", stored, attrs)).variables["v"].read().floats(), expected, rtol=1e-14)


@pytest.mark.parametrize("dtype, attrs", [("f4", {}), ("i2", {}), ("i2", {"scale_factor": 2.0})])
def test_large_clipped_and_read_only_chunks(dtype, attrs):
    stored = np.random.default_rng(0).integers(0, 9, (600, 700)).astype(dtype)
    decode = dataset_of(v=("y x", stored, {"_FillValue": 3, **attrs})).variables["v"].stored.decode
    expected = np.where(stored == 3, np.nan, stored * attrs.get("scale_factor", 1))
    np.testing.assert_array_equal(decode(stored.copy()[:, :500]).floats(), expected[:, :500])
    stored.flags.writeable = False
    np.testing.assert_array_equal(decode(stored).floats(), expected)


def test_zarr_has_no_integer_default_and_may_have_a_marker():
    source = source_of({"plain": ("x", np.array([65535, 0], "u2"), {}, False), "marked": ("x", [-99, 0], {}, False)})
    source.arrays["marked"].fill_marker = np.int64(-99)
    ds = decode_source(source, Reading())
    assert values_of(ds, "plain") == [65535, 0] and ds.variables["plain"].stored.verbatim
    assert values_of(ds, "marked") == [None, 0] and not ds.variables["marked"].stored.verbatim


def test_the_config_adds_markers_and_drops_limits():
    reading = {"rename": {"old": "v"}, "missing_values": {"v": (4,)}, "apply_valid_range": False}
    ds = dataset_of(reading, old=("x", np.array([4, 8, 200], "i2"), {"scale_factor": 0.5, "valid_max": i2(100)}))
    assert values_of(ds, "v") == [None, 4, 100]


def test_stale_limits_do_not_cut_a_longitude_axis():
    ds = dataset_of(lon=("lon", [90.0, 270], {"units": "degrees_east", "valid_range": [-180.0, 180]}))
    assert values_of(ds, "lon") == [90, 270]


@pytest.mark.parametrize("scale", [np.nan, "none", [1.0, 2.0]])
def test_broken_packing_blocks_only_its_variable(scale):
    ds = dataset_of(v=("x", [1], {"scale_factor": scale}), w=("x", [2]))
    assert ds.data_variables() == ["w"]
    with pytest.raises(UserError, match=r"a\.nc.*'v'.*scale_factor"):
        values_of(ds, "v")


@pytest.mark.parametrize(
    "old, new, stored, meant",
    [
        ("K", "degC", 283.15, 10),
        ("C", "K", 10, 283.15),
        ("deg F", "degree_Celsius", 212, 100),
        ("Pa", "hPa", 85000, 850),
        ("mb", "Pa", 850, 85000),
        ("km/h", "m s**-1", 36, 10),
        ("kg m-2 s-1", "kg m-2 day-1", 1, 86400),
        ("%", "1", 70, 0.7),
        ("", "%", 0.5, 50),
        ("lg(re 1 mW)", "W", 3, 1),
    ],
)
def test_units_convert_after_masking(old, new, stored, meant):
    variable = dataset_of({"units": {"v": new}}, v=("x", [stored, -9], {"units": old, "_FillValue": -9})).variables["v"]
    assert listed(variable) == [pytest.approx(meant, rel=1e-13), None]
    assert variable.meta.units == new


@pytest.mark.parametrize("attrs, said", [({"units": "m"}, "'m'"), ({"units": "psu?"}, "psu"), ({}, "no `units`")])
def test_an_impossible_conversion_stops(attrs, said):
    with pytest.raises(UserError, match=rf"a\.nc.*'v' to 'degC'.*{said}"):
        dataset_of({"units": {"v": "degC"}}, v=("x", [1.0], attrs))


def test_spellings_of_one_unit():
    same = [("K", "kelvin"), ("m/s", "m s-1"), ("degC", "degree_C"), ("hPa", "millibar"), (None, "1"), ("psu", "psu")]
    different = [("K", "degC"), ("Pa", "hPa"), ("%", "1"), (None, "K"), ("psu", "g/kg"), ("m", "s"), ("Hz", "s")]
    different += [("m/s", "s/m"), ("mm", "Mm"), ("unknown", "K"), ("no_unit", "K")]
    assert [pair for pair in same + different if same_units(*pair)] == same

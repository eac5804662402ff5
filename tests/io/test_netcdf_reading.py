"""What random files do not hold: user-defined types, unwritten parts and odd names."""

import gc
import os
from concurrent.futures import ThreadPoolExecutor

import h5py
import netCDF4
import numpy as np
import pytest

from cubetally.io.bytestores.local import LOCAL
from cubetally.io.opening import open_by_library, open_source
from support.stored import assert_same, converted, write_netcdf

DEFAULT = netCDF4.default_fillvals["i4"]


@pytest.fixture(params=["in place", "converted"])
def opened(request):
    return lambda path: open_source(converted(path) if request.param == "converted" else path)


def test_user_defined_types(tmp_path, opened):
    with netCDF4.Dataset(path := tmp_path / "a.nc", "w") as file:
        file.createDimension("x", 2)
        place = file.createCompoundType(np.dtype([("lat", "f8")]), "place")
        report = file.createCompoundType(np.dtype([("n", "i2"), ("wind", "f4", 3), ("at", place.dtype)]), "report")
        reports = file.createVariable("obs", report, "x")
        reports[:] = np.array([(1, [1, 2, 3], (10,)), (2, [4, 5, 6], (20,))], report.dtype)
        reports.title = "reports"
        reports.valid_max = np.array((9, [7, 8, 9], (90,)), report.dtype)
        file.origin = np.array((51.5,), place.dtype)
        file.createVariable("sky", file.createEnumType("u1", "cover", {"clear": 0, "part cloud": 4}), "x")[:] = [4, 0]
        file.createVariable("casts", file.createVLType("i4", "ragged"), "x")[0] = np.arange(3, dtype="i4")
    with opened(path) as source:
        values = {name: array.read().tolist() for name, array in source.arrays.items()}
        assert values == {"obs.n": [1, 2], "obs.wind": [[1, 2, 3], [4, 5, 6]], "obs.at.lat": [10, 20], "sky": [4, 0]}
        assert source.arrays["obs.wind"].read((slice(1, 2), slice(0, 2))).tolist() == [[4, 5]]
        assert source.arrays["obs.at.lat"].attrs == {"title": "reports", "valid_max": 90}
        assert source.group_attrs[""] == {"origin.lat": 51.5}
        assert source.arrays["sky"].attrs["flag_meanings"] == "clear part_cloud"
        assert source.arrays["sky"].attrs["flag_values"].tolist() == [0, 4]
        assert "obs.wind" in source.unreadable["obs"]
        assert "ragged" in source.unreadable["casts"]


def test_text_members_of_a_compound(tmp_path, opened):
    with netCDF4.Dataset(path := tmp_path / "a.nc", "w") as file:
        file.createDimension("x", 2)
        kind = file.createCompoundType(np.dtype([("n", "i2"), ("name", "S1", 3)]), "station")
        stations = file.createVariable("s", kind, "x")
        stations[:] = np.array([(1, "ab"), (2, "cde")], kind.dtype_view)
    with opened(path) as source:
        assert source.arrays["s.name"].read().tolist() == [[b"a", b"b", b""], [b"c", b"d", b"e"]]


def test_plain_hdf5_and_types_that_netcdf_passes_over(tmp_path, opened):
    with h5py.File(path := tmp_path / "a.h5", "w", userblock_size=512) as file:
        file.create_dataset("g/v", data=np.arange(300_000), compression="gzip")
        file.create_dataset("pointers", (2,), h5py.ref_dtype)
        file["blob"] = np.void(b"abc")
        file["codes"] = np.array([b"ab", b"c"])
        file["code"] = np.bytes_(b"abc")
        file["half"] = np.ones(2, "f2")
    with opened(path) as source:
        assert_same(source.arrays["g/v"].read(), np.arange(300_000))
        assert [source.arrays[name].read().tolist() for name in ("codes", "code")] == [["ab", "c"], "abc"]
        assert sorted(source.unreadable) == ["blob", "half", "pointers"]


def test_what_was_never_written_is_missing_even_with_filling_off(tmp_path, opened):
    with netCDF4.Dataset(path := tmp_path / "a.nc", "w") as file:
        file.set_fill_off()
        file.createDimension("x", 4)
        file.createVariable("part", "i4", "x", chunksizes=[2], fletcher32=True)[:2] = [1, 2]
        file.createVariable("none", "i4", "x")
    with opened(path) as source:
        assert source.arrays["part"].read().tolist() == [1, 2, DEFAULT, DEFAULT]
        assert source.arrays["none"].read().tolist() == [DEFAULT] * 4


def test_a_variable_that_ends_before_its_inner_unlimited_dimension(tmp_path, opened):
    with netCDF4.Dataset(path := tmp_path / "a.nc", "w") as file:
        file.createDimension("x", 2)
        file.createDimension("t", None)
        file.createVariable("long", "i4", "t")[:3] = 0
        file.createVariable("short", "i4", ("x", "t"), fill_value=-1)[:, :2] = [[1, 2], [3, 4]]
    with opened(path) as source:
        assert source.arrays["short"].read().tolist() == [[1, 2, -1], [3, 4, -1]]


def test_strings_that_are_not_utf8(tmp_path, opened):
    with netCDF4.Dataset(path := tmp_path / "a.nc", "w") as file:
        file.createDimension("x", 2)
        file.createVariable("site", str, "x")[0] = "Genève"
    with h5py.File(path, "r+") as file:
        file["site"][1] = "Zürich".encode("latin-1")
    with opened(path) as source:
        assert source.arrays["site"].read().tolist() == ["Genève", "Zürich"]


@pytest.mark.parametrize("name", ["a\\b.nc", "é #mode=zarr.nc", "[x]a?b.nc", "a#mode=zarr", os.fsdecode(b"caf\xe9.nc")])
def test_odd_file_names(tmp_path, name):
    path = write_netcdf(tmp_path / "a.nc", np.arange(3)).rename(tmp_path / name)
    with open_source(path) as source:
        assert source.arrays["v"].read().tolist() == [0, 1, 2]


def test_a_file_that_is_open_twice_and_closed_or_dropped(tmp_path):
    with netCDF4.Dataset(path := tmp_path / "a.nc", "w") as file:
        file.createDimension("x", 1)
        file.createVariable("site", str, "x")[0] = "Oslo"
    gc.collect()
    descriptors = len(os.listdir("/dev/fd"))
    first = open_source(path)
    for _ in range(3):
        with open_source(path) as other:
            assert other.arrays["site"].read().tolist() == first.arrays["site"].read().tolist() == ["Oslo"]
    del first
    gc.collect()
    assert len(os.listdir("/dev/fd")) == descriptors


def test_reads_from_many_threads(tmp_path):
    values = np.random.default_rng(0).random((40, 100, 100), "f4")
    for options in ({"zlib": True}, {"fletcher32": True}):
        path = write_netcdf(tmp_path / "a.nc", values, chunksizes=(3, 100, 64), **options)
        with open_source(path) as source, ThreadPoolExecutor(4) as pool:
            boxes = [(slice(at, at + 1), slice(0, 100), slice(0, 100)) for at in range(40)]
            assert_same(np.concatenate(list(pool.map(source.arrays["v"].read, boxes))), values)


def test_a_classic_file_that_was_written_as_a_stream(tmp_path):
    with netCDF4.Dataset(path := tmp_path / "a.nc", "w", format="NETCDF3_CLASSIC") as file:
        file.createDimension("t", None)
        file.createVariable("v", "i4", "t")[:] = [1, 2, 3]
    content = path.read_bytes()
    path.write_bytes(content[:4] + b"\xff" * 4 + content[8:])
    with open_source(path) as source:
        assert source.arrays["v"].read().tolist() == [1, 2, 3]


@pytest.mark.parametrize("is_old", [False, True])
def test_a_variable_on_a_hidden_dimension_is_named_and_not_cut(tmp_path, is_old):
    with netCDF4.Dataset(path := tmp_path / "a.nc", "w") as file:
        file.createDimension("x", 3)
        group = file.createGroup("g")
        group.createVariable("outer", "i4", "x")[:] = [1, 2, 3]
        group.createDimension("x", 2)
        group.createVariable("x", "i4", "x")[:] = [0, 1]
        group.createVariable("inner", "i4", "x")[:] = [5, 6]
    if is_old:
        with h5py.File(path, "r+") as file:
            for dataset in file["g"].values():
                dataset.attrs.pop("_Netcdf4Coordinates", None)
    with open_source(path) as source:
        assert {name: a.read().tolist() for name, a in source.arrays.items()} == {"g/x": [0, 1], "g/inner": [5, 6]}
        assert list(source.unreadable) == ["g/outer"]


@pytest.mark.parametrize("private", [{}, {"_get": lambda self: None}], ids=["gone", "changed"])
def test_small_variables_are_read_without_the_librarys_private_method(tmp_path, private):
    with netCDF4.Dataset(tmp_path / "a.nc", "w") as file:
        file.createDimension("x", 4)
        file.createVariable("v", "i4", ("x",))[:] = [5, 6, 7, 8]
    with open_by_library(tmp_path / "a.nc") as source:
        array = source.arrays["v"]
        assert array.read().tolist() == [5, 6, 7, 8]
        real = array._variable
        array._variable = type("Variable", (), {"__getitem__": lambda self, box: real[box], **private})()
        assert array.read((slice(1, 3),)).tolist() == [6, 7]


@pytest.mark.filterwarnings("error")
def test_a_file_that_is_dropped_is_closed_without_a_warning(tmp_path):
    (tmp_path / "a").write_bytes(b"x")
    opened = LOCAL.open(str(tmp_path / "a"))
    file = opened.file
    del opened
    assert file.closed

"""Small netCDF-4 files as they are read without the libraries, against the libraries."""

import tempfile
from contextlib import suppress
from pathlib import Path

import h5py
import netCDF4
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from cubetally.errors import BadFile
from cubetally.io.bytestores.local import LOCAL
from cubetally.io.netcdf import hdf5_format
from cubetally.io.netcdf.netcdf4_small import open_small_netcdf4
from cubetally.io.opening import open_by_library
from support.stored import assert_attributes, assert_reads, pick, random_values, write_random_netcdf

TYPES = ["i1", "u1", "i2", "u2", "i4", "u4", "i8", "u8", "f4", "f8"]


def header(source):
    arrays = [(name, each.dims, each.shape, each.chunks, each.dtype) for name, each in source.arrays.items()]
    return arrays, source.unreadable, source.linked, source.irregular


def assert_same_header(found, expected):
    assert header(found) == header(expected)
    pairs = [(found.group_attrs[""], expected.group_attrs[""])]
    for attrs, wanted in pairs + [(each.attrs, expected.arrays[name].attrs) for name, each in found.arrays.items()]:
        assert list(attrs) == list(wanted)
        assert_attributes(attrs, wanted)


def is_read_alike(path, random):
    """False if the file is left to the libraries."""
    with LOCAL.open(str(path)) as file:
        if (found := open_small_netcdf4(str(path), file)) is None:
            return False
        with open_by_library(path) as expected:
            assert_same_header(found, expected)
            for name, array in found.arrays.items():
                assert_reads(array, expected.arrays[name].read(), random)
    return True


def add_attributes(owner, random, is_classic):
    for number in random.permutation(pick(random, [0, 3, 12, 70])):
        numbers = random_values(random, (pick(random, [1, 3]),), pick(random, ["i2", "f8"] if is_classic else TYPES))
        texts = ["", "x" * int(random.integers(200)), "long " * pick(random, [1, 1, 1, 1000])]
        owner.setncattr(f"a{number}", pick(random, [numbers, *texts, *([] if is_classic else ["é", ["one", ""]])]))
    if owner.ncattrs()[1:] and random.random() < 0.3:
        owner.delncattr(owner.ncattrs()[1])


def write_usual(path, random):
    is_classic = random.random() < 0.3
    sizes = {dim: int(random.integers(1, 9)) for dim in "txy"}
    with netCDF4.Dataset(path, "w", format="NETCDF4_CLASSIC" if is_classic else "NETCDF4") as file:
        for dim, size in sizes.items():
            file.createDimension(dim, None if dim == "t" else size)
        add_attributes(file, random, is_classic)
        for name in random.permutation([*"txy", *"abcdefgé"])[: random.integers(1, 12)].tolist():
            dims = [name] if name in sizes else ["t"] * random.integers(2) + list("yx")[: random.integers(3)]
            dtype, options = pick(random, ["S1", *(["i2", "f4"] if is_classic else TYPES)]), {}
            if dims and random.random() < 0.7:
                options = {"chunksizes": [int(random.integers(1, sizes[dim] + 1)) for dim in dims]}
                options |= {"compression": pick(random, [None, "zlib"]), "shuffle": random.random() < 0.7}
            if dtype[1] != "1" and random.random() < 0.3:
                dtype, options["endian"] = f">{dtype}", "big"
            variable = file.createVariable(name, dtype, dims, **options)
            add_attributes(variable, random, is_classic)
            if "t" in dims or random.random() < 0.9:
                variable.set_auto_maskandscale(False)
                variable[...] = random_values(random, [sizes[dim] for dim in dims], dtype)
    return path


@pytest.mark.parametrize("seed", range(25))
def test_usual_files_are_read_as_the_library_reads_them(tmp_path, seed):
    random = np.random.default_rng(seed)
    assert is_read_alike(write_usual(tmp_path / "a.nc", random), random)


@given(st.integers(0, 2**32))
def test_any_file_is_read_alike_or_left_to_the_library(seed):
    random = np.random.default_rng(seed)
    with tempfile.TemporaryDirectory() as folder:
        write_random_netcdf(path := Path(folder, "a.nc"), random)
        is_hdf5 = h5py.is_hdf5(path)
        assert is_read_alike(path, random) <= is_hdf5


@pytest.mark.parametrize("is_old", [False, True])
def test_the_oldest_structures_and_an_index_of_several_levels(tmp_path, is_old):
    with h5py.File(tmp_path / "a.nc", "w", libver="earliest", track_order=True) as file:
        x = file.create_dataset("x", data=np.arange(300.0), track_order=True)
        x.make_scale("x")
        v = file.create_dataset("v", data=np.arange(300, dtype=">i2"), chunks=(2,), compression=1, track_order=True)
        v.dims[0].attach_scale(x)
        v.attrs.update(units=np.bytes_("K"), title="é", limits=[1, 2])
        if not is_old:
            x.attrs["_Netcdf4Dimid"], v.attrs["_Netcdf4Coordinates"] = np.int32(0), np.int32([0])
    assert is_read_alike(tmp_path / "a.nc", np.random.default_rng(0))


def test_no_damage_changes_a_header_or_escapes_as_another_error(tmp_path):
    with netCDF4.Dataset(path := tmp_path / "a.nc", "w") as file:
        file.setncatts({f"a{number}": number for number in range(40)})
        file.createDimension("t", None)
        for name in "tabcdefghi":
            file.createVariable(name, "f4", "t", zlib=True, chunksizes=[1])[:] = [1, 2]
            file[name].scale_factor = 2.0
    content, damaged, refused = path.read_bytes(), tmp_path / "b.nc", 0
    with open_by_library(path) as expected:
        for at in np.flatnonzero(np.frombuffer(content, np.uint8))[::23].tolist():
            damaged.write_bytes(content[:at] + bytes([content[at] ^ 1 << at % 8]) + content[at + 1 :])
            with LOCAL.open(str(damaged)) as file:
                if (found := open_small_netcdf4(str(damaged), file)) is None:
                    refused += 1
                    continue
                assert_same_header(found, expected)
                with suppress(BadFile):
                    assert all(array.read().tolist() == [1, 2] for array in found.arrays.values())
    assert refused > 100


def test_the_checksum_without_hdf5s_function(monkeypatch):
    content = b"Four score and seven years ago"  # an example of its author's
    assert hdf5_format.lookup3(content) == 0x17770551
    monkeypatch.setattr(hdf5_format, "_c_lookup3", lambda: None)
    assert hdf5_format.lookup3(content) == 0x17770551

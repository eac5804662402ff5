"""Stores that zarr-python wrote, through our reader and through the general one."""

import json
import os
import shutil
import subprocess
import sys
import tempfile
from unittest.mock import patch

import numcodecs
import numpy as np
import pytest
import xarray as xr
import zarr
from hypothesis import given
from hypothesis import strategies as st
from zarr import codecs

from cubetally.io import compressors
from cubetally.io.opening import open_source
from cubetally.io.zarr import zarr_store
from cubetally.io.zarr.zarr_arrays import DirectArray
from support.stored import assert_reads, assert_same, pick, random_box, random_values

pytestmark = pytest.mark.filterwarnings("ignore:The data type", "ignore:Consolidated metadata")
TYPES = ["u1", "i1", "u2", "i4", "u8", "i8", "f4", "f8"]


def version_2_options(random, dtype, chunks):
    blosc = numcodecs.Blosc(pick(random, ["lz4", "zstd", "blosclz", "zlib"]), 3, int(random.integers(3)))
    return {
        "dtype": dtype.newbyteorder(pick(random, "<>")),
        "compressors": pick(random, [None, blosc, blosc, numcodecs.Zstd(), numcodecs.Zlib(), numcodecs.GZip()]),
        "filters": pick(random, [None, None, [numcodecs.Shuffle(dtype.itemsize)]]),
        "order": pick(random, "CF"),
        "chunk_key_encoding": {"name": "v2", "separator": pick(random, "./")},
    }


def version_3_options(random, dtype, chunks):
    compressors = pick(random, [[], [codecs.BloscCodec()], [codecs.ZstdCodec(checksum=True)], [codecs.GzipCodec()]])
    options = {
        "dtype": dtype,
        "compressors": compressors + pick(random, [[], [codecs.Crc32cCodec()]]),
        "filters": pick(random, [[], [codecs.TransposeCodec(order=random.permutation(len(chunks)).tolist())]]),
        "serializer": codecs.BytesCodec(endian=pick(random, ["little", "big"])),
        "chunk_key_encoding": {"name": pick(random, ["default", "v2"]), "separator": pick(random, "./")},
    }
    if chunks and random.random() < 0.5:
        shape = tuple(length * int(random.integers(1, 4)) for length in chunks)
        options["shards"] = {"shape": shape, "index_location": pick(random, ["start", "end"])}
    return options


@given(st.integers(0, 2**32), st.sampled_from([2, 3]), st.booleans())
def test_the_direct_reader_equals_zarr_python(seed, version, has_c_functions):
    random = np.random.default_rng(seed)
    shape = tuple(random.integers(1, 30, random.integers(4)).tolist())
    chunks = tuple(int(random.integers(size // 3 + 1, size + 3)) for size in shape)
    dtype = np.dtype(pick(random, TYPES))
    fill = pick(random, [0, 7, np.nan if dtype.kind == "f" else np.iinfo(dtype).max])
    options = (version_2_options if version == 2 else version_3_options)(random, dtype, chunks)
    expected, box = np.full(shape, fill, dtype), random_box(random, shape) if random.random() < 0.4 else ...
    expected[box] = random_values(random, expected[box].shape, dtype)
    with tempfile.TemporaryDirectory() as folder:
        group = zarr.open_group(folder, mode="w", zarr_format=version)
        group.create_array("v", shape=shape, chunks=chunks, fill_value=fill, **options)[...] = expected
        expected = np.asarray(group["v"][...])
        direct = open_source(folder).arrays["v"]
        assert isinstance(direct, DirectArray)
        with patch.object(compressors, "c_function", compressors.c_function if has_c_functions else lambda name: None):
            assert_reads(direct, expected, random)
        with patch.object(zarr_store, "layout_of", lambda document: None):
            general = open_source(folder).arrays["v"]
        assert_same(general.read(), expected)
        np.testing.assert_equal((general.chunks, general.fill_marker), (direct.chunks, direct.fill_marker))


def write(path, values, version=2, **options):
    options = {"chunks": values.shape, "config": {"write_empty_chunks": True}, "dtype": values.dtype, **options}
    zarr.open_group(path, zarr_format=version).create_array("v", shape=values.shape, **options)[...] = values
    return path


def test_a_constant_chunk_is_decoded_once_and_told_by_content(tmp_path):
    values = np.zeros((5, 4096), "u2")
    values[1], values[3, 2049] = 257, 1
    store = write(tmp_path, values, chunks=(1, 4096), compressors=numcodecs.Blosc("lz4"))
    array, buffer = open_source(store).arrays["v"], np.empty((1, 4096), "u2")
    with patch.object(compressors, "blosc_decode", wraps=compressors.blosc_decode) as decode:
        found = [array.read_chunk((at, 0), buffer).tolist() for at in range(5)]
    assert found == [0, 257, 0, [values[3].tolist()], 0]
    assert decode.call_count == 3


def test_zeros_of_two_signs_are_not_one_value(tmp_path):
    values = np.zeros(4096)
    values[7] = -0.0
    assert_same(open_source(write(tmp_path, values)).arrays["v"].read_chunk((0,), np.empty(4096)), values)


@pytest.mark.parametrize(("fill", "marker", "held"), [(None, None, 0), (0, None, 0), (-99, -99, -99)])
def test_absent_chunks_hold_the_fill_value(tmp_path, fill, marker, held):
    (write(tmp_path, np.arange(4), chunks=(2,), fill_value=fill) / "v/1").unlink()
    array = open_source(tmp_path).arrays["v"]
    assert (array.fill_marker, array.from_netcdf) == (marker, False)
    assert array.read_chunk((1,), np.empty(2, int)).tolist() == held


def test_xarrays_fill_value_in_format_3(tmp_path):
    data = xr.Dataset({"v": ("x", np.array([1, np.nan], "f4"))})
    data.to_zarr(tmp_path / "a", zarr_format=3, encoding={"v": {"_FillValue": -9.5}})
    array = open_source(tmp_path / "a").arrays["v"]
    assert (array.attrs["_FillValue"], array.fill_marker, array.dims) == (-9.5, None, ("x",))
    assert array.read().tolist() == [1, -9.5]


@pytest.mark.parametrize("version", [2, 3])
@pytest.mark.parametrize(
    ("values", "expected"),
    [
        (np.array([True, False]), np.array([1, 0], "u1")),
        (np.array([0.5, 3], "f2"), np.array([0.5, 3], "f4")),
        (np.array(["ab", "é"]), np.array(["ab", "é"], object)),
        (np.array(["ab", "é"], "T"), np.array(["ab", "é"], object)),
        (np.array([b"ab", b"c"]), np.array(["ab", "c"], object)),
        (np.array(["1970-01-03", "NaT"], "M8[h]"), np.array([48, -(2**63)])),
    ],
)
def test_types_that_netcdf_lacks(tmp_path, version, values, expected):
    array = open_source(write(tmp_path, values, version)).arrays["v"]
    assert array.dtype == expected.dtype
    assert_same(array.read(), expected)
    assert array.attrs.get("units") == ("hours since 1970-01-01" if values.dtype.kind == "M" else None)


def test_unusual_codecs_go_through_zarr_python(tmp_path):
    values = np.arange(100, dtype="i4")
    write(tmp_path, values, chunks=(30,), filters=[numcodecs.Delta("i4")], compressors=numcodecs.BZ2())
    assert_reads(open_source(tmp_path).arrays["v"], values, np.random.default_rng(0))


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        ({"dtype": "<c8", "fill_value": None}, "complex64"),
        ({"compressor": {"id": "no-such-codec"}}, "no-such-codec"),
        ({"dtype": "|O", "filters": [{"id": "pickle"}]}, "pickled"),
    ],
)
def test_an_array_of_no_use_is_named_and_blocks_nothing(tmp_path, change, reason):
    shutil.copytree(write(tmp_path, np.arange(3)) / "v", tmp_path / "odd")
    document = tmp_path / "odd/.zarray"
    document.write_text(json.dumps(json.loads(document.read_text()) | change))
    source = open_source(tmp_path)
    assert list(source.arrays) == ["v"]
    assert reason in source.unreadable["odd"]


def test_chunks_in_folders_that_the_metadata_does_not_mention(tmp_path):
    values = np.arange(1, 7).reshape(2, 3)
    write(tmp_path, values, chunks=(1, 2), chunk_key_encoding={"name": "v2", "separator": "/"})
    document = json.loads((tmp_path / "v/.zarray").read_text())
    del document["dimension_separator"]
    (tmp_path / "v/.zarray").write_text(json.dumps(document))
    assert_same(open_source(tmp_path).arrays["v"].read(), values)


@pytest.mark.parametrize("version", [2, 3])
def test_stale_consolidated_metadata_is_not_believed(tmp_path, version):
    group = zarr.open_group(write(tmp_path, np.arange(3), version))
    group.create_array("gone", shape=(1,), dtype="i4")
    zarr.consolidate_metadata(tmp_path)
    shutil.rmtree(tmp_path / "gone")
    group["v"].append(np.arange(3, 6))
    source = open_source(tmp_path)
    assert source.arrays["v"].read().tolist() == list(range(6))
    assert list(source.unreadable) == ["gone"]


def test_chunks_without_their_metadata_are_named(tmp_path):
    for hidden in (write(tmp_path, np.arange(3)) / "v").glob(".z*"):
        hidden.unlink()
    assert open_source(tmp_path).unreadable == {"v": "its folder has no Zarr metadata"}


def test_a_store_that_is_one_array_without_dimension_names(tmp_path):
    zarr.create_array(tmp_path / "counts.zarr", data=np.ones((2, 3)))
    assert {k: v.dims for k, v in open_source(tmp_path / "counts.zarr").arrays.items()} == {
        "counts": ("dim_0", "dim_1")
    }


def test_usual_stores_need_no_heavy_import(tmp_path):
    write(tmp_path, np.arange(5000), compressors=numcodecs.Blosc())
    script = (
        "import sys; from cubetally.io.opening import open_source;"
        f"print(open_source({os.fspath(tmp_path)!r}).arrays['v'].read().sum(),"
        " *{'zarr', 'numcodecs', 'netCDF4', 'h5py'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True).split() == [str(4999 * 2500)]


@given(st.integers(0, 2**32))
def test_blosc_chunks_that_are_decoded_whole_or_in_part(seed):
    random = np.random.default_rng(seed)
    values = np.zeros(random.integers(2**19, 2**20), pick(random, ["u2", "u4"]))
    for _ in range(random.integers(4)):
        values[slice(*sorted(random.integers(len(values), size=2)))] = random.integers(2**16)
    values[random.integers(len(values), size=random.integers(4))] = 9
    blosc = numcodecs.Blosc(pick(random, ["lz4", "zstd"]), 1, int(random.integers(3)), blocksize=2**16)
    payload, expected = blosc.encode(values), values.view("u1")
    for wanted in (None, *random_box(random, expected.shape)):
        compressors.blosc_decode(payload, out := np.full(expected.size, 255, "u1"), wanted)
        assert np.array_equal(out[wanted or ...], expected[wanted or ...])


@pytest.mark.parametrize("lost", ["blosc_decompress_ctx", "blosc_getitem"])
def test_sparse_counts_are_read_without_any_one_c_function(tmp_path, lost):
    values = np.zeros(2**21 + 5, "u2")
    values[[3, -1]] = 7
    array = open_source(write(tmp_path, values, compressors=numcodecs.Blosc("lz4"))).arrays["v"]
    find = compressors.c_function
    with patch.object(compressors, "c_function", lambda name: None if name == lost else find(name)):
        assert np.array_equal(array.read_chunk((0,), np.empty_like(values)), values)
        assert np.array_equal(array.read(), values)
        assert array.read((slice(2, 5),)).tolist() == [0, 7, 0]


def test_a_large_shuffled_chunk(tmp_path):
    values = np.random.default_rng(0).random(100_001)
    write(tmp_path, values, filters=[numcodecs.Shuffle(8)], compressors=None)
    assert_same(open_source(tmp_path).arrays["v"].read(), values)

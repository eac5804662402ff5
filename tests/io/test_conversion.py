"""Converted stores: what xarray makes of them, their bytes, their size and the memory that they take to write."""

import os
import tracemalloc
from unittest.mock import patch

import netCDF4
import numpy as np
import pytest
import xarray as xr
import zarr

from cubetally import limits
from cubetally.config.specs import StoreOptions
from cubetally.errors import BadFile, UserError
from cubetally.io import compressors
from cubetally.io.opening import open_source
from cubetally.io.zarr import conversion, store_layout
from support.stored import assert_same, converted, write_netcdf

pytestmark = pytest.mark.filterwarnings("ignore:The data type", "ignore:Consolidated metadata")


def contents(store):
    return {path.relative_to(store): path.read_bytes() for path in store.rglob("*") if path.is_file()}


def weather(shape):
    waves = 280 + 10 * np.sin(np.arange(np.prod(shape)) / 300).reshape(shape)
    return (waves + np.random.default_rng(0).normal(0, 0.3, shape)).astype("f4")


@pytest.mark.parametrize("version", [2, 3])
def test_xarray_reads_the_store_as_it_reads_the_source(tmp_path, version):
    data = xr.Dataset(
        {
            "gappy": ("time", np.array([1.5, np.nan, 0], "f4"), {"units": "K"}),
            "zeros": ("time", [0, 1, 0]),
            "zero_is_a_gap": ("time", [np.nan, 1, 2]),
            "packed": ("time", [10.5, np.nan, 12]),
            "chars": ("time", np.array([b"a", b"bc", b""])),
            "words": ("time", ["x", "", "é"]),
            "scalar": 4.0,
            "nothing": ("none", np.empty(0)),
        },
        {"time": xr.date_range("2001-01-01", periods=3)},
        {"title": "é"},
    )
    encoding = {
        "gappy": {"_FillValue": 1e20},
        "zero_is_a_gap": {"_FillValue": 0, "dtype": "u1"},
        "packed": {"dtype": "i2", "scale_factor": 0.5, "add_offset": 10.0, "_FillValue": -1},
    }
    data.to_netcdf(path := tmp_path / "a.nc", encoding=encoding)
    data.to_netcdf(path, "a", group="inner/most", encoding=encoding)
    with netCDF4.Dataset(path, "a") as file:
        file["scalar"].missing_value = np.nan
        file.createVariable("marked", "f4", "time")[:] = [1, -9, 2]
        file["marked"].missing_value = np.array([np.nan, -9], "f4")
    store = converted(path, version)
    for group in (None, "inner/most"):
        xr.testing.assert_identical(xr.open_zarr(store, group=group, chunks=None), xr.load_dataset(path, group=group))


def test_a_fill_value_that_the_type_cannot_hold(tmp_path):
    path = write_netcdf(tmp_path / "a.nc", np.arange(3, dtype="i2"), "NETCDF3_CLASSIC", {"_FillValuX": 1e20})
    path.write_bytes(path.read_bytes().replace(b"_FillValuX", b"_FillValue"))
    assert xr.open_zarr(store := converted(path), chunks=None).v.values.tolist() == [0, 1, 2]
    assert open_source(store).arrays["v"].attrs == {"_FillValue": 1e20}


def test_attributes_that_were_changed_in_the_store_count(tmp_path):
    attrs = {"scale_factor": np.float32(0.1), "add_offset": np.float32(1), "valid_min": np.int16(0)}
    store = converted(write_netcdf(tmp_path / "a.nc", np.arange(3), attrs=attrs))
    edited = zarr.open_array(store / "v").attrs
    edited["scale_factor"] = 2
    del edited["valid_min"]
    found = open_source(store).arrays["v"].attrs
    assert found == {"scale_factor": 2, "add_offset": 1}
    assert found["add_offset"].dtype == "f4"


@pytest.mark.parametrize("chunks", [{}, {"t": 50, "y": 7}])
def test_many_shards_hold_the_same_bytes_whatever_the_threads(tmp_path, chunks):
    values = weather((50, 200, 300))
    path = write_netcdf(tmp_path / "a.nc", values, chunksizes=(1, 200, 300))
    with patch.object(store_layout, "SHARD_BYTES", 2**23):
        one, three = (converted(path, chunks=chunks, threads=n, name=f"{n}.zarr") for n in (1, 3))
    assert contents(one) == contents(three)
    stored = zarr.open_array(one / "v", mode="r")
    assert (stored.chunks, stored.nchunks_initialized > 1) == ((50, 7, 300) if chunks else (17, 200, 300), True)
    assert len(list((one / "v").glob("c.*"))) == 2
    assert_same(stored[...], values)


def test_rechunking_stays_within_the_memory(tmp_path):
    values = np.arange(64 * 512 * 512, dtype="i4").reshape(64, 512, 512)
    path = write_netcdf(tmp_path / "a.nc", values, chunksizes=(1, 512, 512))
    tracemalloc.start()
    store = converted(path, chunks={"t": 64, "y": 8}, threads=4, memory_mb=150)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 30 * 2**20 < values.nbytes / 2
    assert np.array_equal(open_source(store).arrays["v"].read(), values)


@pytest.mark.parametrize("kind", ["measured", "rounded", "mostly zero", "packed"])
def test_stores_are_about_as_small_as_xarrays(tmp_path, kind):
    values = weather((8, 200, 300))
    values = {
        "measured": values,
        "rounded": values.astype("f8").round(1),
        "mostly zero": np.maximum(values - 288, 0),
        "packed": (values * 100).astype("i2"),
    }[kind]
    path = write_netcdf(tmp_path / "a.nc", values)
    xr.load_dataset(path).to_zarr(tmp_path / "peer.zarr")
    ours, peer = (sum(map(len, contents(store).values())) for store in (converted(path), tmp_path / "peer.zarr"))
    assert ours < 1.1 * peer


@pytest.mark.parametrize("version", [2, 3])
def test_the_estimate_holds(tmp_path, version):
    path = write_netcdf(tmp_path / "a.nc", weather((8, 200, 300)), zlib=True)
    with open_source(path) as source:
        size, inodes = conversion.estimate(source, StoreOptions(version, {"t": 3}))
    store = converted(path, version, {"t": 3})
    assert inodes == 1 + len(list(store.rglob("*")))
    assert size / 2 < sum(map(len, contents(store).values())) <= size


def test_chunks_beyond_the_limit_are_refused(tmp_path):
    path = write_netcdf(tmp_path / "a.nc", np.arange(1000), chunksizes=[10])
    with patch.object(limits, "CHUNK_BYTES", 4000), pytest.raises(UserError, match=r"zarr\.chunks: a chunk of v"):
        converted(path, chunks={"t": 1000})


def test_a_name_that_zarr_keeps_for_itself(tmp_path):
    with netCDF4.Dataset(path := tmp_path / "a.nc", "w") as file:
        file.createVariable("zarr.json", "i4")
    with pytest.raises(BadFile, match="convert: false"):
        converted(path)


def test_a_source_that_changes_while_it_is_read_leaves_the_old_store(tmp_path):
    before = contents(store := converted(path := write_netcdf(tmp_path / "a.nc", np.arange(3))))
    with (
        patch.object(conversion, "write_manifest", lambda *_: os.utime(path, (1, 1))),
        pytest.raises(UserError, match="changed while it was read"),
    ):
        converted(path)
    assert contents(store) == before
    assert sorted(tmp_path.iterdir()) == [path, store]


def test_large_source_chunks_are_divided_and_inflated_once(tmp_path):
    values = np.arange(2 * 21 * 300 * 350, dtype="i4").reshape(42, 300, 350)
    path = write_netcdf(tmp_path / "a.nc", values, zlib=True, complevel=1, chunksizes=(21, 300, 350))
    with patch.object(compressors, "inflate", wraps=compressors.inflate) as inflate:
        array = open_source(converted(path, threads=2)).arrays["v"]
    assert (array.chunks, inflate.call_count) == ((7, 300, 350), 2)
    assert np.array_equal(array.read(), values)


def test_the_compression_is_not_chosen_by_the_same_rows_of_each_map():
    maps = np.random.default_rng(0).normal(280, 1, (8, 256, 512)).astype("f4")
    assert store_layout.choose_compression(maps) == store_layout.FAST
    maps[:, :16] = np.random.default_rng(1).choice(maps[0, -1, :20], (8, 16, 512))  # which shuffling harms
    assert store_layout.choose_compression(maps[:, :16].copy()) == store_layout.UNSHUFFLED
    assert store_layout.choose_compression(maps) == store_layout.FAST
